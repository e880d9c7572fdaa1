"""Assignment through arrays of integers. No kernel scatters, so each form becomes a slice, a formula or a sum."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.functions.segments import segment_sum
from ckcupy.fusion.tracing.arrays import Traced
from ckcupy.fusion.tracing.indexing import (
    along,
    as_indices,
    check_indices,
    is_basic,
    key_as_tuple,
    view_key,
    without_ellipsis,
    wrapped,
)
from ckcupy.fusion.tracing.library import record_call
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number
from ckcupy.fusion.tracing.writes import assigned
from ckcupy.ops.axes import axis_number
from ckcupy.runtime.dtypes import is_float, promote
from ckcupy.runtime.host import asnumpy


def _refuse() -> NoReturn:
    raise TraceError(
        "the function assigns through an array of indices that may name an element twice; x[np.arange(n), labels] "
        "and np.add.at can be traced, and so can np.where with a comparison"
    )


def _setitem(tape: Recorder, x: Any, key: Any, value: Any) -> None:
    tape.count_operation()
    parts = key_as_tuple(key)
    if all(map(is_basic, parts)):
        return tape.apply("assign", (x[view_key(parts)], value), {})  # type: ignore[no-any-return]
    if any(part is None for part in parts):
        _refuse()
    parts = without_ellipsis(parts, x.ndim + 1 - len(parts))
    axes = [axis for axis, part in enumerate(parts) if not isinstance(part, slice)]
    if axes[-1] - axes[0] < len(axes) and any(map(is_number, parts)):  # such integers only drop their axes
        view = x[view_key([part if is_number(part) else slice(None) for part in parts])]
        return _setitem(tape, view, tuple(part for part in parts if not is_number(part)), value)
    view = x[tuple(slice(None) if axis in axes else part for axis, part in enumerate(parts))]
    if len(axes) == 1:
        return _assign_along(tape, view, parts[axes[0]], value, axes[0])
    if axes == [0, 1] and (rows := _as_slice(parts[0], len(x))):
        return _assign_in_each_row(tape, view[rows], parts[1], value)
    _refuse()


def _as_slice(indices: Any, length: int) -> slice | None:
    """Returns the slice that equals indices which the host knows, if they are evenly spaced and in range."""
    if isinstance(indices, Traced) or (isinstance(indices, list) and any(isinstance(x, Traced) for x in indices)):
        return None
    known = asnumpy(indices)
    if known.shape == (0,):
        return slice(0)
    if known.ndim != 1 or known.dtype.kind not in "iu":
        return None
    if known.min() < -length or known.max() >= length:
        raise IndexError(f"indices from {known.min()} to {known.max()} are out of bounds for a length of {length}")
    positions = known.astype(np.int64) % length
    step, *others = np.unique(np.diff(positions)).tolist() or [1]
    end = int(positions[-1]) + step
    return slice(int(positions[0]), end if end >= 0 else None, step) if step and not others else None


def _assign_along(tape: Recorder, x: Any, indices: Any, value: Any, axis: int) -> None:
    """Records `x[:, indices] = value`, for evenly spaced indices or for a single one that the device knows."""
    if evenly_spaced := _as_slice(indices, x.shape[axis]):
        x[along(axis, evenly_spaced)] = value
    elif (index := tape.as_array(indices)).ndim == 0:
        values = assigned(x, x.shape[:axis] + x.shape[axis + 1 :], value)
        _put_along_axis(tape, x, index.reshape((1,) * x.ndim), np.expand_dims(values, axis), axis)
    else:
        _refuse()


def _assign_in_each_row(tape: Recorder, x: Any, columns: Any, value: Any) -> None:
    """Records `x[np.arange(len(x)), columns] = value`."""
    if (index := as_indices(tape, columns)).shape not in ((), (1,), x.shape[:1]):
        _refuse()
    values = assigned(x, x.shape[:1] + x.shape[2:], value)
    _put_along_axis(tape, x, index.reshape(index.size, *[1] * (x.ndim - 1)), values[:, None], 1)


def _put_along_axis(tape: Recorder, arr: Any, indices: Any, values: Any, axis: int) -> None:
    """Records a write of one element of each row along the axis, as a formula of the whole array."""
    index, axis = tape.as_array(indices), axis_number(axis, arr.ndim)
    if index.ndim != arr.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    if index.shape[axis] != 1:
        _refuse()
    check_indices(index, arr.shape[axis], arr.shape[:axis] + arr.shape[axis + 1 :])
    is_chosen = tape.positions(arr.shape, axis) == wrapped(tape, index, arr.shape[axis])
    arr[...] = np.where(is_chosen, assigned(arr, (*arr.shape[:axis], 1, *arr.shape[axis + 1 :]), values), arr)


def _add_at(tape: Recorder, a: Any, indices: Any, b: Any) -> None:
    if isinstance(indices, tuple | slice):
        raise TraceError("the function gives np.add.at a slice or several indices; index a.reshape(-1) by one array")
    index, terms = as_indices(tape, indices), np.full_like(a, b, shape=()) if is_number(b) else tape.as_array(b)
    check_indices(index, len(a), index.shape)
    rows = np.broadcast_to(terms, index.shape + a.shape[1:]).reshape(index.size, *a.shape[1:])
    dtype = promote(a.dtype, terms.dtype) if is_float(terms.dtype) else None
    sums = record_call(tape, segment_sum, rows, wrapped(tape, index, len(a)).ravel(), len(a), dtype=dtype)
    np.add(a, sums.astype(a.dtype) if dtype is None else sums, out=a)


FUNCTIONS: dict[str, Callable[..., Any]] = {"setitem": _setitem, "put_along_axis": _put_along_axis, "add.at": _add_at}

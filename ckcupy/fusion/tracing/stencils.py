"""NumPy's functions that combine neighbouring elements along an axis."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.tracing.indexing import along, gathered_along
from ckcupy.fusion.tracing.products import sum_of_products
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import rank_of
from ckcupy.ops.axes import axis_number, axis_numbers
from ckcupy.runtime.dtypes import F64


def _neighbours(x: Any, axis: int) -> tuple[Any, Any]:
    """Returns the later and the earlier element of each pair of neighbours."""
    axis = axis_number(axis, x.ndim)
    return x[along(axis, slice(1, None))], x[along(axis, slice(-1))]


def _diff(tape: Recorder, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x = tape.as_array(a)
    if n < 0:
        raise ValueError(f"n is {n}; the order of a difference must not be negative")
    if n and (prepend is not None or append is not None):
        end = [1 if each == axis_number(axis, x.ndim) else length for each, length in enumerate(x.shape)]
        parts = (tape.as_array(part) for part in (prepend, x, append) if part is not None)
        x = np.concatenate([part if part.ndim else np.broadcast_to(part, end) for part in parts], axis)
    for _ in range(n):
        x = (np.not_equal if x.dtype.kind == "b" else np.subtract)(*_neighbours(x, axis))
    return x


def _gradient(tape: Recorder, f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Records central differences. An element at an end is its own missing neighbour, so one formula covers all."""
    x = tape.as_array(f)
    x = x.astype(F64) if x.dtype.kind in "iu" else x
    axes = [axis_number(each, x.ndim) for each in (range(x.ndim) if axis is None else axis_numbers(axis))]
    if edge_order != 1 or any(map(rank_of, spacings)):
        raise TraceError("the function takes a gradient with edge_order=2 or uneven spacing; write it with slices")
    if len(spacings) not in (0, 1, len(axes)):
        raise TypeError(f"np.gradient is given {len(spacings)} spacings for {len(axes)} axes")
    if any(x.shape[each] < 2 for each in axes):
        raise ValueError(f"an array of shape {x.shape} is too small for a gradient, which needs two elements")

    def derivative(axis: int, spacing: Any) -> Any:
        positions = tape.positions(x.shape, axis)
        after, before = np.minimum(positions + 1, x.shape[axis] - 1), np.maximum(positions - 1, 0)
        rise = gathered_along(tape, x, {axis: after}) - gathered_along(tape, x, {axis: before})
        return (rise / (after - before).astype(x.real.dtype) / spacing).astype(x.dtype, copy=False)

    derivatives = tuple(map(derivative, axes, (spacings or (1,)) * len(axes)))
    return derivatives[0] if len(axes) == 1 else derivatives


def _trapezoid(tape: Recorder, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = tape.as_array(y)
    if x is not None:
        x, later_axes = tape.as_array(x), y.ndim - 1 - axis_number(axis, y.ndim)
        dx = _diff(tape, x, axis=axis) if x.ndim > 1 else _diff(tape, x)[(..., *[None] * later_axes)]
    return (dx * np.add(*_neighbours(y, axis)) / 2.0).sum(axis)


def _vectors(tape: Recorder, a: Any, v: Any) -> tuple[Any, Any]:
    a, v = (np.atleast_1d(tape.as_array(x)) for x in (a, v))
    if any(x.ndim > 1 or not x.size for x in (a, v)):
        raise ValueError(f"a is {a.shape} and v is {v.shape}; each must have one dimension, and must not be empty")
    return a, v


def _correlate(tape: Recorder, a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _vectors(tape, a, v)
    if len(v) > len(a):
        return _correlate(tape, v, a, mode)[::-1].conj()
    widths: dict[str, Any] = {"valid": 0, "same": (len(v) // 2, (len(v) - 1) // 2), "full": len(v) - 1}
    if mode not in widths:
        raise ValueError(f"mode is {mode!r}; it must be 'valid', 'same' or 'full'")
    padded = a if mode == "valid" else np.pad(a, widths[mode])
    return sum_of_products([sliding_window_view(padded, len(v)), v.conj()], -1)


def _convolve(tape: Recorder, a: Any, v: Any, mode: str = "full") -> Any:
    longer, shorter = sorted(_vectors(tape, a, v), key=lambda x: -x.size)
    return _correlate(tape, longer, shorter[::-1].conj(), mode)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "diff": _diff,
    "gradient": _gradient,
    **dict.fromkeys(("trapezoid", "trapz"), _trapezoid),
    "correlate": _correlate,
    "convolve": _convolve,
}

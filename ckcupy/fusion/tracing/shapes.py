"""NumPy's functions that make views, that make new arrays, and that join arrays."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import TracedArray, TracedComplex
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number, plain
from ckcupy.ops.axes import axis_numbers, normalised_axes
from ckcupy.runtime.dtypes import DType, can_cast, promote
from ckcupy.runtime.tensors import Shape

_VIEWS = {
    *("transpose", "swapaxes", "moveaxis", "rollaxis", "squeeze", "flip", "fliplr", "flipud", "rot90", "split"),
    *("array_split", "hsplit", "vsplit"),
}


def _view(function: Callable[..., Any], *, is_writable: bool = True) -> Callable[..., Any]:
    def view(tape: Recorder, x: Any, *more: Any, **options: Any) -> Any:
        x, options = tape.as_array(x), {name: plain(value) for name, value in options.items()}
        layouts = x.layout.viewed(lambda array: function(array, *plain(more), **options))
        if isinstance(layouts, list):
            return [x.at(layout) for layout in layouts]
        return x.at(layouts, is_writable=is_writable)

    return view


def _broadcast_to(tape: Recorder, array: Any, shape: Any) -> Any:
    x = tape.as_array(array)
    return x.at(x.layout.broadcast_to(axis_numbers(shape)), is_writable=False)


def _reshape(tape: Recorder, a: Any, shape: Any, order: str = "C") -> Any:
    x, shape = tape.as_array(a), axis_numbers(shape)
    if order != "C":
        return _reshape(tape, x.T, shape[::-1], _only_f(order)).T
    shape = np.empty(x.shape, "V0").reshape(shape).shape
    if layout := x.layout.reshaped(shape):
        return x.at(layout)
    return x.copy().at(Layout.packed(shape))


def _only_f(order: str) -> str:
    if order != "F":
        raise TraceError(f"the function reshapes in the order {order!r}; name the order, as 'C' or 'F'")
    return "C"


def _ravel(tape: Recorder, a: Any, order: str = "C") -> Any:
    flat = _reshape(tape, a, -1, order)
    return flat if flat.flags.c_contiguous else flat.copy()


def _expand_dims(tape: Recorder, a: Any, axis: Any) -> Any:
    x = tape.as_array(a)
    return x.reshape(np.expand_dims(np.empty(x.shape, "V0"), plain(axis)).shape)


def _layout_like(x: Any, order: str, shape: Any = None) -> Layout:
    shape = x.shape if shape is None else axis_numbers(shape)
    if order in ("K", "A") and len(shape) == x.ndim:
        return Layout.packed(shape, x.real.layout.memory_order)
    return Layout.packed(shape, tuple(reversed(range(len(shape)))) if order == "F" else None)


def _copy(tape: Recorder, a: Any, order: str = "K") -> TracedArray:
    tape.count_operation()
    x = tape.as_array(a)
    copy = tape.copied(x.elements, _layout_like(x, order))
    copy.is_scalar = x.is_scalar
    return copy


def _astype(tape: Recorder, x: Any, dtype: Any, order: str = "K", casting: str = "unsafe", *, copy: bool = True) -> Any:
    x, dtype = tape.as_array(x), np.dtype(dtype)
    if not can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {x.dtype} to {dtype} according to the rule {casting!r}")
    if dtype.kind == "c":
        real = tape.convert(x, np.finfo(dtype).dtype)
        return TracedComplex(real, real.imag)
    if dtype == x.dtype and not copy:
        return x
    result = tape.convert(x, dtype)
    result.is_scalar = x.is_scalar
    return result if order == "K" else result.copy(order)


def _ascontiguousarray(tape: Recorder, a: Any, dtype: Any = None) -> Any:
    x = tape.as_array(a)
    x = x.astype(x.dtype if dtype is None else dtype, copy=False).reshape(x.shape or 1)
    return x if x.flags.c_contiguous else x.copy()


def _full_like(
    tape: Recorder, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> Any:
    x = tape.as_array(a)
    return full(tape, _layout_like(x, order, shape), x.dtype if dtype is None else np.dtype(dtype), fill_value)


def full(tape: Recorder, layout: Layout, dtype: DType, value: Any = None) -> Any:
    """Returns a new array that holds a value, or with None no contents yet."""
    if dtype.kind == "c":
        value = value if value is None or is_number(value) else tape.as_array(value)
        parts = (None, None) if value is None else (value.real, value.imag)
        return TracedComplex(*(full(tape, layout, np.finfo(dtype).dtype, part) for part in parts))
    if value is None:
        return tape.empty(layout, dtype)
    tape.count_operation()
    operand = tape.operand(value, dtype) if is_number(value) else tape.as_array(value).elements
    return tape.computed("astype", [operand], dtype, dtype, layout)


def _full(tape: Recorder, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    dtype = tape.as_array(fill_value).dtype if dtype is None else np.dtype(dtype)
    return full(tape, _layout_like(tape.range(Layout((), ())), order, shape), dtype, fill_value)


def _filled(value: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Returns a function such as `zeros`, and its form that takes an array for a model."""
    return (
        lambda tape, shape, dtype=None, order="C": _full(tape, shape, value, np.dtype(dtype), order),
        lambda tape, a, *more, **options: _full_like(tape, a, value, *more, **options),
    )


def _arange(tape: Recorder, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop, step = plain((0, start, step) if stop is None else (start, stop, step))
    count = max(0, int(np.ceil((stop - start) / step)))
    values = start + tape.range(Layout.packed((count,))) * step
    return values if dtype is None else values.astype(dtype)


def _concatenate(tape: Recorder, arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = [tape.as_array(x).ravel() if axis is None else tape.as_array(x) for x in arrays]
    shape = np.concatenate([np.empty(x.shape, "V0") for x in parts], plain(axis)).shape
    (axis,) = normalised_axes(plain(axis) or 0, len(shape), allows_no_axes=False)
    whole, start = full(tape, Layout.packed(shape), np.dtype(dtype or promote(*(x.dtype for x in parts)))), 0
    for x in parts:
        whole[(*[slice(None)] * axis, slice(start, start := start + x.shape[axis]))] = x
    return whole


def _stack(tape: Recorder, arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    return _concatenate(tape, [np.expand_dims(tape.as_array(x), axis) for x in arrays], axis, dtype=dtype)


def _with_rank(x: Any, rank: int) -> Any:
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def _hstack(tape: Recorder, tup: Sequence[Any]) -> Any:
    parts = [_with_rank(tape.as_array(x), 1) for x in tup]
    return _concatenate(tape, parts, min(1, parts[0].ndim - 1))


def _repeat(tape: Recorder, a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = tape.as_array(a).ravel() if axis is None else tape.as_array(a)
    (axis,) = normalised_axes(plain(axis) or 0, x.ndim, allows_no_axes=False)
    before, length, after, count = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :], operator.index(repeats)
    repeated = np.broadcast_to(np.expand_dims(x, axis + 1), (*before, length, count, *after))
    return repeated.copy().reshape(*before, length * count, *after)


def _tile(tape: Recorder, A: Any, reps: Any) -> Any:
    x = _with_rank(tape.as_array(A), len(counts := axis_numbers(reps)))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    tiles = np.broadcast_to(x[(None, slice(None)) * x.ndim], sum(pairs, ()))
    return tiles.copy().reshape([count * length for count, length in pairs])


def _pad(tape: Recorder, array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    x = tape.as_array(array)
    widths = np.broadcast_to(plain(pad_width), (x.ndim, 2)).tolist()
    shape: Shape = tuple(before + length + after for (before, after), length in zip(widths, x.shape, strict=True))
    if mode != "constant" or not is_number(constant_values):
        raise TraceError("the function pads with more than one value; assign to slices of np.empty_like(x, shape=...)")
    padded = full(tape, Layout.packed(shape), x.dtype, constant_values)
    padded[tuple(slice(before, before + length) for (before, _), length in zip(widths, x.shape, strict=True))] = x
    return padded


def _diff(tape: Recorder, a: Any, n: int = 1, axis: int = -1) -> Any:
    x = np.moveaxis(tape.as_array(a), axis, 0)
    for _ in range(n):
        x = x[1:] != x[:-1] if x.dtype.kind == "b" else x[1:] - x[:-1]
    return np.moveaxis(x, 0, axis)


def _triangle(keeps: Callable[[Any, Any], Any], tape: Recorder, m: Any, k: Any = 0) -> Any:
    x = tape.as_array(m)
    rows, columns = (tape.range(Layout.packed((length,))) for length in (x.shape * 2)[-2:])
    return np.where(keeps(columns, rows[:, None] + k), x, np.zeros_like(x, shape=()))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _view(getattr(np, name)) for name in _VIEWS},
    "permute_dims": _view(np.transpose),
    "matrix_transpose": _view(lambda x: x.swapaxes(-1, -2)),
    "diagonal": _view(np.diagonal, is_writable=False),
    "sliding_window_view": _view(sliding_window_view, is_writable=False),
    "broadcast_to": _broadcast_to,
    "reshape": _reshape,
    "ravel": _ravel,
    "expand_dims": _expand_dims,
    "atleast_1d": lambda tape, x: _with_rank(tape.as_array(x), 1),
    "atleast_2d": lambda tape, x: _with_rank(x, 2),
    "copy": _copy,
    "astype": _astype,
    "ascontiguousarray": _ascontiguousarray,
    "repeat": _repeat,
    "tile": _tile,
    "diff": _diff,
    "tril": functools.partial(_triangle, operator.le),
    "triu": functools.partial(_triangle, operator.ge),
}

# These take complex arrays as they are, and not part by part.
CREATION: dict[str, Callable[..., Any]] = {
    **dict(zip(("zeros", "zeros_like", "ones", "ones_like"), (*_filled(0), *_filled(1)), strict=True)),
    **dict(zip(("empty", "empty_like"), _filled(None), strict=True)),
    "full": _full,
    "full_like": _full_like,
    "arange": _arange,
    "concatenate": _concatenate,
    "stack": _stack,
    "hstack": _hstack,
    "vstack": lambda tape, tup: _concatenate(tape, [_with_rank(tape.as_array(x), 2) for x in tup]),
    "pad": _pad,
    "shape": lambda tape, a: a.shape,
    "ndim": lambda tape, a: a.ndim,
    "size": lambda tape, a, axis=None: a.size if axis is None else a.shape[axis],
    "real": lambda tape, val: val.real,
    "imag": lambda tape, val: val.imag,
    "iscomplexobj": lambda tape, x: x.dtype.kind == "c",
    "isrealobj": lambda tape, x: x.dtype.kind != "c",
}

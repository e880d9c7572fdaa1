"""NumPy's functions that make views and new arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import TracedArray, TracedComplex
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number, plain
from ckcupy.ops.axes import axis_numbers
from ckcupy.runtime.dtypes import DType, can_cast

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


def with_rank(x: Any, rank: int) -> Any:
    """Returns a view with axes of length 1 in front, if the array has fewer than `rank`."""
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def _broadcast_arrays(tape: Recorder, *args: Any) -> Any:
    arrays = list(map(tape.as_array, args))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays)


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
    "atleast_1d": lambda tape, x: with_rank(tape.as_array(x), 1),
    "atleast_2d": lambda tape, x: with_rank(x, 2),
    "copy": _copy,
    "astype": _astype,
    "ascontiguousarray": _ascontiguousarray,
}

# These take complex arrays as they are, and not part by part.
CREATION: dict[str, Callable[..., Any]] = {
    **dict(zip(("zeros", "zeros_like", "ones", "ones_like"), (*_filled(0), *_filled(1)), strict=True)),
    **dict(zip(("empty", "empty_like"), _filled(None), strict=True)),
    "full": _full,
    "full_like": _full_like,
    "arange": _arange,
    "broadcast_arrays": _broadcast_arrays,
    "unstack": lambda tape, x, *, axis=0: tuple(np.moveaxis(x, axis, 0)),
    "shape": lambda tape, a: a.shape,
    "ndim": lambda tape, a: a.ndim,
    "size": lambda tape, a, axis=None: a.size if axis is None else a.shape[axis],
    "real": lambda tape, val: val.real,
    "imag": lambda tape, val: val.imag,
    "iscomplexobj": lambda tape, x: x.dtype.kind == "c",
    "isrealobj": lambda tape, x: x.dtype.kind != "c",
}

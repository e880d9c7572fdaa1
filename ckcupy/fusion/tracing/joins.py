"""NumPy's functions that join arrays, repeat them or pad them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.indexing import along, gathered_along
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number, plain
from ckcupy.fusion.tracing.shapes import full, with_rank
from ckcupy.ops.axes import axis_number, axis_numbers
from ckcupy.runtime.dtypes import promote

# For each of `np.pad`'s modes, the element that a position outside an axis of length n repeats. An index wraps around.
_PADDING_SOURCES: dict[str, Callable[[Any, int], Any]] = {
    "edge": lambda i, n: np.clip(i, 0, n - 1),
    "wrap": lambda i, n: i,
    "reflect": lambda i, n: abs((i + n - 1) % max(2 * n - 2, 1) - (n - 1)),
    "symmetric": lambda i, n: np.minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


def _concatenate(tape: Recorder, arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts, axis = [tape.as_array(x).ravel() if axis is None else tape.as_array(x) for x in arrays], plain(axis) or 0
    shape = np.concatenate([np.empty(x.shape, "V0") for x in parts], axis).shape
    whole, start = full(tape, Layout.packed(shape), np.dtype(dtype or promote(*(x.dtype for x in parts)))), 0
    for x in parts:
        whole[along(axis % len(shape), slice(start, start := start + x.shape[axis]))] = x
    return whole


def _stack(tape: Recorder, arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    return _concatenate(tape, [np.expand_dims(tape.as_array(x), axis) for x in arrays], axis, dtype=dtype)


def _hstack(tape: Recorder, tup: Sequence[Any]) -> Any:
    parts = [with_rank(tape.as_array(x), 1) for x in tup]
    return _concatenate(tape, parts, min(1, parts[0].ndim - 1))


def _column_stack(tape: Recorder, tup: Sequence[Any]) -> Any:
    return _concatenate(tape, [x.reshape(x.size, 1) if x.ndim < 2 else x for x in map(tape.as_array, tup)], 1)


def _dstack(tape: Recorder, tup: Sequence[Any]) -> Any:
    return _concatenate(tape, [with_rank(x, 2)[..., None] if x.ndim < 3 else x for x in map(tape.as_array, tup)], 2)


def _block(tape: Recorder, arrays: Any) -> Any:
    def joined(blocks: Any) -> tuple[Any, int]:
        """Returns the array, and how deeply its lists were nested."""
        if not isinstance(blocks, list):
            return tape.as_array(blocks), 0
        parts, depths = zip(*map(joined, blocks), strict=True)
        if len(set(depths)) > 1:
            raise ValueError(f"np.block is given lists of mismatched depths {depths}; nest every block equally")
        depth = depths[0] + 1
        rank = max(depth, *(x.ndim for x in parts))
        return _concatenate(tape, [with_rank(x, rank) for x in parts], -depth), depth

    return joined(arrays if isinstance(arrays, list) else arrays.copy())[0]


def _repeat(tape: Recorder, a: Any, repeats: Any, axis: int | None = None) -> Any:
    x = tape.as_array(a).ravel() if axis is None else tape.as_array(a)
    axis = axis_number(axis or 0, x.ndim)
    before, length, after, count = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :], operator.index(repeats)
    repeated = np.broadcast_to(np.expand_dims(x, axis + 1), (*before, length, count, *after))
    return repeated.copy().reshape(*before, length * count, *after)


def _tile(tape: Recorder, A: Any, reps: Any) -> Any:
    x = with_rank(tape.as_array(A), len(counts := axis_numbers(reps)))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    tiles = np.broadcast_to(x[(None, slice(None)) * x.ndim], sum(pairs, ()))
    return tiles.copy().reshape([count * length for count, length in pairs])


def _meshgrid(tape: Recorder, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    vectors = [tape.as_array(x).ravel() for x in xi]
    models = np.meshgrid(*(np.empty(x.shape, "V0") for x in vectors), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [x.reshape(model.shape) for x, model in zip(vectors, models, strict=True)]
    return tuple(x.copy() if copy else x for x in (grids if sparse else np.broadcast_arrays(*grids)))


def _pad(tape: Recorder, array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    x = tape.as_array(array)
    widths = np.broadcast_to(plain(pad_width), (x.ndim, 2)).tolist()
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad_width is {widths}; it must have no negative values")
    shape = tuple(before + length + after for (before, after), length in zip(widths, x.shape, strict=True))
    if mode in _PADDING_SOURCES:
        source_of = _PADDING_SOURCES[mode]
        padded_axes = [axis for axis in range(x.ndim) if any(widths[axis])]
        sources = {n: source_of(tape.positions(shape, n) - widths[n][0], x.shape[n]) for n in padded_axes}
        return gathered_along(tape, x, sources)
    if mode != "constant" or not is_number(constant_values):
        raise TraceError(
            f"the function pads with neither one constant nor the mode {', '.join(map(repr, _PADDING_SOURCES))}; "
            "assign to slices of np.empty_like(x, shape=...)"
        )
    padded = full(tape, Layout.packed(shape), x.dtype, constant_values)
    padded[tuple(slice(before, before + length) for (before, _), length in zip(widths, x.shape, strict=True))] = x
    return padded


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "concatenate": _concatenate,
    "append": lambda tape, arr, values, axis=None: _concatenate(tape, (arr, values), axis),
    "stack": _stack,
    "hstack": _hstack,
    "vstack": lambda tape, tup: _concatenate(tape, [with_rank(tape.as_array(x), 2) for x in tup]),
    "column_stack": _column_stack,
    "dstack": _dstack,
    "block": _block,
    "repeat": _repeat,
    "tile": _tile,
    "meshgrid": _meshgrid,
    "pad": _pad,
}

"""Indexing by slices, which gives a view, and by arrays of integers, which gathers."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.graph import RANGE, Elementwise, Pointer, View
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import TracedArray
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number
from ckcupy.fusion.tracing.writes import write
from ckcupy.ops.axes import normalised_axes
from ckcupy.runtime.dtypes import I64
from ckcupy.runtime.tensors import Shape

SPARSE = 4  # a gather of at most one element in so many reads a formula's operands, and not its result
MAX_DEPTH = 4  # of that formula

Indices = Mapping[int, TracedArray]  # by the axis that each of them indexes


def _getitem(tape: Recorder, x: TracedArray, key: Any) -> TracedArray:
    parts = _parts(tape, key)
    if any(type(part) is TracedArray for part in parts):
        return _indexed_by_arrays(tape, x, parts)
    view = _sliced(x, parts)
    if view.shape or any(part is ... for part in parts):
        view.is_scalar = False
        return view
    element = view.copy()
    element.is_scalar = True
    return element  # type: ignore[no-any-return]


def _setitem(tape: Recorder, x: TracedArray, key: Any, value: Any) -> None:
    tape.count_operation()
    parts = _parts(tape, key)
    if not any(type(part) is TracedArray for part in parts):
        return write(tape, _sliced(x, parts), value)
    mask, *rest = parts
    if rest or mask.dtype.kind != "b" or not (is_number(value) or np.ndim(value) == 0):
        raise TraceError(
            "the function assigns through an array of indices, or assigns several values through a mask; use np.where "
            "with a comparison, such as np.where(labels[:, None] == np.arange(n), p - 1, p), or ck.segment_sum"
        )
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of shape {x.shape}")
    return write(tape, x, np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], np.full_like(x, value), x))


def _parts(tape: Recorder, key: Any) -> list[Any]:
    def read(part: Any) -> Any:
        if part is None or part is ... or isinstance(part, slice):
            return part
        if isinstance(part, bool | np.bool_ | float):
            raise IndexError("only integers, slices, ellipsis, None and arrays of integers can index a traced array")
        if is_number(part):
            return operator.index(part)
        return tape.as_array(np.zeros(0, I64) if isinstance(part, list) and not part else part)

    return list(map(read, key if isinstance(key, tuple) else (key,)))


def _sliced(x: TracedArray, parts: list[Any]) -> TracedArray:
    key = tuple(parts) if any(part is ... for part in parts) else (*parts, ...)
    return x.at(x.layout.viewed(lambda array: array[key]))


def _indexed_by_arrays(tape: Recorder, x: TracedArray, parts: list[Any]) -> TracedArray:
    """Applies NumPy's rules. The indices' axes take the place of those that they index, if those are neighbours."""
    places = [place for place, part in enumerate(parts) if type(part) in (TracedArray, int)]
    whole = [
        slice(part, part + 1 or None) if type(part) is int else slice(None) if place in places else part
        for place, part in enumerate(parts)
    ]
    _sliced(x, [slice(None) if type(part) is TracedArray else part for part in parts])  # which checks the integers
    x = _sliced(x, whole)
    ellipsis = next((place for place, part in enumerate(parts) if part is ...), len(parts))
    axes = [place if place < ellipsis else x.ndim - len(parts) + place for place in places]
    indices = {axis: parts[place] for axis, place in zip(axes, places, strict=True) if type(parts[place]) is not int}
    shape = np.broadcast_shapes(*(index.shape for index in indices.values()))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    first = axes[0] if places[-1] - places[0] == len(places) - 1 else 0
    trailing = (..., *[None] * (len(others) - first))
    result = (*(x.shape[axis] for axis in others[:first]), *shape, *(x.shape[axis] for axis in others[first:]))
    kept = {axis: place + (len(shape) if place >= first else 0) for place, axis in enumerate(others)}
    return gathered(tape, x.elements, {axis: index[trailing] for axis, index in indices.items()}, kept, result)


def gathered(
    tape: Recorder, source: View, indices: Indices, kept: Mapping[int, int], shape: Shape, depth: int = 0
) -> TracedArray:
    """Returns an array of that shape, whose elements are read from the source at the indices, which broadcast to it.

    `kept` says which of the result's axes each of the source's other axes becomes.
    """
    for axis, index in indices.items():
        if index.dtype.kind == "b":
            raise TraceError(
                "the function indexes by a mask, so only the device knows the result's size; use np.where, or the "
                "where= of a reduction"
            )
        if index.dtype.kind not in "iu" or (0 not in shape and not source.layout.shape[axis]):
            raise IndexError(f"indices of {index.dtype} cannot index an axis of length {source.layout.shape[axis]}")
    result, strides = Layout.packed(shape), [0] * len(shape)
    for axis, place in kept.items():
        strides[place] = source.layout.strides[axis]
    rest = Layout.of(shape, strides, source.layout.offset)
    moving = {axis: index for axis, index in indices.items() if source.layout.strides[axis]}
    if not moving or not result.size:
        return tape.copied(source.at(rest), result)
    node = tape.nodes[source.node]
    if isinstance(node, Elementwise) and depth < MAX_DEPTH and SPARSE * result.size <= node.layout.size:
        views = {x: source.layout.through(node.layout, x.layout) for x in node.arguments if type(x) is View}
        if all(layout and x.node not in tape.replaced for x, layout in views.items()) and node.operation != "gather":
            operands = [
                gathered(tape, x.at(views[x]), indices, kept, shape, depth + 1).elements if type(x) is View else x  # type: ignore[arg-type]
                for x in node.arguments
            ]
            return tape.computed(node.operation, operands, node.argument_type, node.dtype, result)
    offsets: Any = tape.range(rest)
    for axis, index in moving.items():
        position = tape.elementwise("wrap_index", [index, source.layout.shape[axis]], I64, I64)
        offsets = offsets + position * source.layout.strides[axis]
    if source.node == RANGE:
        return offsets  # type: ignore[no-any-return]
    return tape.computed("gather", [Pointer(source), offsets.elements], source.dtype, source.dtype, result)


def _take(tape: Recorder, a: Any, indices: Any, axis: int | None = None) -> Any:
    a = tape.as_array(a).ravel() if axis is None else np.atleast_1d(tape.as_array(a))
    return a[(*[slice(None)] * normalised_axes(axis or 0, a.ndim, allows_no_axes=False)[0], indices)]


def _take_along_axis(tape: Recorder, arr: Any, indices: Any, axis: int | None = -1) -> TracedArray:
    x, index = tape.as_array(arr).ravel() if axis is None else tape.as_array(arr), tape.as_array(indices)
    (axis,) = normalised_axes(axis or 0, x.ndim, allows_no_axes=False)
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    shape = np.broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), index.shape)
    return gathered(tape, x.elements, {axis: index}, {other: other for other in range(x.ndim) if other != axis}, shape)


def _roll(tape: Recorder, a: Any, shift: Any, axis: Any = None) -> Any:
    x = tape.as_array(a)
    if axis is None or not x.ndim:
        return _roll(tape, x.ravel(), shift, 0).reshape(x.shape)
    shifts, axes = (list(each) if isinstance(each, list | tuple) else [each] for each in (shift, axis))
    if len(shifts) != len(axes):
        shifts, axes = (shifts * len(axes), axes) if len(shifts) == 1 else (shifts, axes * len(shifts))
    indices: dict[int, Any] = {}
    for amount, each in zip(shifts, axes, strict=True):
        (each,) = normalised_axes(operator.index(each), x.ndim, allows_no_axes=False)
        along = Layout.packed((x.shape[each], *[1] * (x.ndim - 1 - each)))
        indices[each] = indices.get(each, tape.range(along)) - amount
    return gathered(tape, x.elements, indices, {each: each for each in range(x.ndim) if each not in indices}, x.shape)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": _getitem,
    "setitem": _setitem,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "roll": _roll,
}

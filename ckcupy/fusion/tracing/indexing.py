"""Indexing by slices, which gives a view, and by arrays of integers, which gathers."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.graph import RANGE, Elementwise, Pointer, View
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import TracedArray, TracedComplex
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.scalars import is_number
from ckcupy.ops.axes import axis_number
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


def key_as_tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def is_basic(part: Any) -> bool:
    """Tells whether a part of an index is one of those that give a view."""
    return part is None or part is ... or isinstance(part, slice) or is_number(part)


def without_ellipsis(parts: Sequence[Any], axes: int) -> tuple[Any, ...]:
    """Returns the parts of an index, with `...` replaced by a whole slice for each of that many axes."""
    return tuple(each for part in parts for each in ([slice(None)] * axes if part is ... else [part]))


def view_key(parts: Sequence[Any]) -> tuple[Any, ...]:
    """Returns the basic index that gives a view even of one element, where NumPy would give a scalar."""
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)


def _parts(tape: Recorder, key: Any) -> list[Any]:
    """Returns what stands between the commas of an index, with plain integers and traced arrays."""

    def read(part: Any) -> Any:
        if part is None or part is ... or isinstance(part, slice):
            return part
        if isinstance(part, bool | np.bool_ | float):
            raise IndexError("only integers, slices, ellipsis, None and arrays of integers can index a traced array")
        if is_number(part):
            return operator.index(part)
        return as_indices(tape, part)

    return list(map(read, key_as_tuple(key)))


def as_indices(tape: Recorder, indices: Any) -> Any:
    """Returns a stand-in for indices. An empty list holds integers here, where it would otherwise hold floats."""
    return tape.as_array(np.zeros(0, I64) if isinstance(indices, list) and not indices else indices)


def _sliced(x: TracedArray, parts: list[Any]) -> TracedArray:
    return x.at(x.layout.viewed(lambda array: array[view_key(parts)]))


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
        check_indices(index, source.layout.shape[axis], shape)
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
        offsets = offsets + wrapped(tape, index, source.layout.shape[axis]) * source.layout.strides[axis]
    if source.node == RANGE:
        return offsets  # type: ignore[no-any-return]
    return tape.computed("gather", [Pointer(source), offsets.elements], source.dtype, source.dtype, result)


def gathered_along(tape: Recorder, x: Any, indices: Indices) -> Any:
    """Returns the elements at some axes' indices, which broadcast against the array's other axes."""
    if is_complex(x):
        return TracedComplex(*(gathered_along(tape, part, indices) for part in x.parts))
    kept = {axis: axis for axis in range(x.ndim) if axis not in indices}
    lengths = tuple(length if axis in kept else 1 for axis, length in enumerate(x.shape))
    return gathered(tape, x.elements, indices, kept, np.broadcast_shapes(lengths, *(i.shape for i in indices.values())))


def check_indices(index: TracedArray, length: int, shape: Shape) -> None:
    """Refuses indices that cannot choose elements of that shape from an axis of that length."""
    if index.dtype.kind == "b":
        raise TraceError("the function indexes by a list of bools, or takes them as indices; index by an array of them")
    if index.dtype.kind not in "iu" or (0 not in shape and not length):
        raise IndexError(f"indices of {index.dtype} cannot index an axis of length {length}")


def wrapped(tape: Recorder, index: TracedArray, length: int) -> Any:
    """Returns indices that lie in an axis of that length. Those outside it wrap around, as in CuPy."""
    return tape.elementwise("wrap_index", [index, length], I64, I64)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """Returns the key that indexes one axis, which is not negative."""
    return *[slice(None)] * axis, part


def _take(tape: Recorder, a: Any, indices: Any, axis: int | None = None) -> Any:
    x: Any = tape.as_array(a).ravel() if axis is None else np.atleast_1d(tape.as_array(a))
    return _getitem(tape, x, along(axis_number(axis or 0, x.ndim), indices))


def _take_along_axis(tape: Recorder, arr: Any, indices: Any, axis: int | None = -1) -> Any:
    x, index = tape.as_array(arr).ravel() if axis is None else tape.as_array(arr), tape.as_array(indices)
    axis = axis_number(axis or 0, x.ndim)
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return gathered_along(tape, x, {axis: index})


def _roll(tape: Recorder, a: Any, shift: Any, axis: Any = None) -> Any:
    x = tape.as_array(a)
    if axis is None or not x.ndim:
        return _roll(tape, x.ravel(), shift, 0).reshape(x.shape)
    shifts, axes = (list(each) if isinstance(each, list | tuple) else [each] for each in (shift, axis))
    if len(shifts) != len(axes):
        shifts, axes = (shifts * len(axes), axes) if len(shifts) == 1 else (shifts, axes * len(shifts))
    indices: dict[int, Any] = {}
    for amount, each in zip(shifts, (axis_number(each, x.ndim) for each in axes), strict=True):
        indices[each] = indices.get(each, tape.positions(x.shape, each)) - amount
    return gathered_along(tape, x, indices)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": _getitem,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "roll": _roll,
}

"""Records assignments. A write happens in place, unless building the array anew in other memory moves fewer bytes."""

from typing import Any

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.graph import Node, View, Write
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import Storage, Traced, TracedArray
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number, sample
from ckcupy.runtime.dtypes import can_cast
from ckcupy.runtime.tensors import Shape


def write(tape: Recorder, destination: TracedArray, value: Any) -> None:
    """Records `destination[...] = value`."""
    storage, region, dtype = destination.storage, destination.layout, destination.dtype
    if not destination.is_writable:
        raise ValueError("assignment destination is read-only")
    if region.overlaps_itself:
        raise ValueError("the function writes to an array some of whose elements share memory; pass a copy of it")
    if is_number(value):
        value = tape.elementwise("astype", [value], dtype, dtype, dtype)
    source = _broadcast(tape.as_array(value).elements, region)
    if not region.size or source == destination.elements:
        return
    frame = storage.frame
    if frame and storage.home is None and region.size == frame.size:
        storage.node, storage.is_private, storage.spare = tape.copied(source, region, dtype).storage.node, False, None
        return
    border = frame.border(region) if frame and 2 * region.size > frame.size else None
    is_stencil = border is not None and _reads_shifted(tape, source, storage.node, region)
    source = tape.copied(source, Layout.packed(region.shape, region.memory_order), dtype).elements
    if frame and (is_stencil or not storage.is_private):
        _move(tape, destination, frame, [frame] if border is None else border)
    elif region != storage.changed:
        storage.changed = None
    _write_in_place(tape, storage, region, source)


def assigned(model: Any, shape: Shape, value: Any) -> Any:
    """Returns a new array of that shape and of the model's type, to all of which the value has been assigned."""
    array = np.empty_like(model, shape=shape)
    array[...] = value
    return array


def write_back(tape: Recorder, array: TracedArray) -> None:
    """Returns an argument's elements to the caller's memory, if a write has moved them elsewhere."""
    storage = array.storage
    if storage.home is not None and storage.frame and storage.node != storage.home:
        elements = _copy_of(tape, array.elements.at(storage.frame))
        storage.node = storage.home
        _write_in_place(tape, storage, storage.frame, elements)


def store(tape: Recorder, result: Any, out: Any, casting: str = "same_kind") -> Any:
    """Finishes a function that takes `out=`."""
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is None:
        return result
    if isinstance(out, tuple):
        return tuple(store(tape, each, place, casting) for each, place in zip(result, out, strict=True))
    if not isinstance(out, Traced):
        raise TraceError(
            "the function writes to an array that is not one of its arguments; pass that array in, make it with "
            "np.zeros_like(x, shape=...), or write `total = total + x` for `total += x`"
        )
    result = tape.as_array(result)
    if not can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"Cannot cast the result from {result.dtype} to {out.dtype} with casting rule {casting!r}")
    if np.broadcast_shapes(result.shape, out.shape) != out.shape:
        raise ValueError(f"an output of shape {out.shape} cannot hold a result of shape {result.shape}")
    tape.apply("assign", (out, result), {})
    return out


def update(tape: Recorder, array: Any, result: Any) -> Any:
    """Finishes an in-place operator."""
    return result if array.real.is_scalar else store(tape, result, array)


def copyto(tape: Recorder, dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if is_number(src) and isinstance(dst, Traced):
        np.copyto(np.empty((), dst.dtype), type(sample(src))(), casting)  # type: ignore[arg-type]
        src = np.full_like(dst, src)
    elif where is not True and can_cast((src := tape.as_array(src)).dtype, dst.dtype, casting):
        src = src.astype(dst.dtype)
    store(tape, src if where is True or where is None else np.where(where, src, dst), dst, casting)


def _broadcast(source: View, region: Layout) -> View:
    shape, strides, offset = source.layout
    extra = max(0, len(shape) - len(region.shape))
    layout = Layout(shape[extra:], strides[extra:], offset) if set(shape[:extra]) <= {1} else source.layout
    try:
        return source.at(layout.broadcast_to(region.shape))
    except ValueError:
        raise ValueError(f"could not broadcast input array from shape {shape} into shape {region.shape}") from None


def _copy_of(tape: Recorder, view: View) -> View:
    return tape.copied(view, Layout.packed(view.layout.shape, view.layout.memory_order)).elements


def _move(tape: Recorder, destination: TracedArray, frame: Layout, kept: list[Layout]) -> None:
    """Gives the destination's storage another buffer, which holds the parts that the coming write keeps.

    The steps of a stencil alternate between two buffers, so its border is copied only once.
    """
    storage, old, spare = destination.storage, destination.elements, destination.storage.spare
    has_border = spare is not None and storage.changed == destination.layout
    storage.spare, storage.changed = old.node if storage.is_private else None, destination.layout
    storage.node = tape.add(Node(old.dtype, frame), is_unique=True).node if spare is None else spare
    storage.is_private = True
    for part in [] if has_border else kept:
        _write_in_place(tape, storage, part, _copy_of(tape, old.at(part)))


def _write_in_place(tape: Recorder, storage: Storage, region: Layout, value: View) -> None:
    base = storage.node
    tape.replaced.add(base)
    storage.node = tape.add(Write(value.dtype, region, base, value)).node
    if storage.home == base:
        storage.home = storage.node


def _reads_shifted(tape: Recorder, value: View, node: int, region: Layout) -> bool:
    """Tells whether a value is a formula of other elements of the region than the one that it replaces."""
    return any(x.node == node and x.layout != region and x.layout.overlaps(region) for x in tape.views_within(value))

"""Indexing by a mask. Only the device knows how many elements `x[mask]` has, so formulas are recorded on all of x.

The mask takes effect where the selection ends: in an assignment through the same mask, or in a reduction.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ckcupy.formula.composites import COMPOSITES
from ckcupy.formula.operations import ALIASES, OPERATIONS
from ckcupy.fusion.arguments import is_array
from ckcupy.fusion.tracing.arrays import Traced, TracedSelection
from ckcupy.fusion.tracing.indexing import is_basic, key_as_tuple, view_key, without_ellipsis
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.reductions import reduced_axes
from ckcupy.fusion.tracing.scalars import is_number, rank_of
from ckcupy.fusion.tracing.writes import assigned
from ckcupy.runtime.dtypes import is_float

_ELEMENTWISE = {*OPERATIONS, *ALIASES, *COMPOSITES, "update", "conj", "angle", "real", "imag"}
_REDUCTIONS = "sum", "prod", "mean", "var", "std", "min", "amin", "max", "amax", "any", "all"


def is_masked_call(name: str, arguments: Sequence[Any], options: dict[str, Any]) -> bool:
    has_mask = name in ("getitem", "setitem") and any(map(_is_mask, key_as_tuple(arguments[1])))
    return has_mask or bool(_selections(arguments, options))


def apply(tape: Recorder, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Records a call that indexes by a mask, or that is given a selection."""
    first, *rest = arguments
    if type(first) is TracedSelection and name == "getitem":
        return _view(first, key_as_tuple(*rest))
    if type(first) is TracedSelection and name in _REDUCTIONS:
        return _reduce(tape, name, first, *rest, **options)
    if name == "getitem" and type(rest[0]) is not TracedSelection:
        selection, axis = _select(tape, first, *rest)
        return selection.refuse() if axis else selection.of(selection.values.copy("K"))
    if name == "setitem" and TracedSelection not in (type(first), type(rest[0])):
        return _assign(tape, first, *rest)
    model, *_ = _selections(arguments, options)
    if name not in _ELEMENTWISE or "shape" in options:
        model.refuse()
    options = {key: _unmasked(x, model) for key, x in options.items()}
    return _masked(tape.apply(name, [_unmasked(x, model) for x in arguments], options), model)


def _is_mask(x: Any) -> bool:
    return not is_number(x) and getattr(x, "dtype", None) == np.bool_


def _selections(arguments: Sequence[Any], options: dict[str, Any]) -> list[TracedSelection]:
    return [x for each in (*arguments, *options.values()) for x in key_as_tuple(each) if type(x) is TracedSelection]


def _select(tape: Recorder, x: Any, key: Any) -> tuple[TracedSelection, int]:
    """Returns a selection that shares the array's memory, and the axis of `x[key]` that the mask would make."""
    parts = key_as_tuple(key)
    indexed = sum(part.ndim if _is_mask(part) else part is not None and part is not ... for part in parts)
    parts = without_ellipsis(parts, x.ndim - indexed)
    axis = next((place for place, part in enumerate(parts) if _is_mask(part)), 0)
    before, mask, after = parts[:axis], tape.as_array(parts[axis]).copy("K"), parts[axis + 1 :]
    if not all(isinstance(part, slice) for part in before) or not all(map(is_basic, after)) or not _is_mask(mask):
        TracedSelection(x, mask).refuse()
    lengths = x.shape[axis : axis + mask.ndim]  # in NumPy, an empty axis of a mask matches any length
    if len(lengths) < mask.ndim or any(own not in (0, other) for own, other in zip(mask.shape, lengths, strict=True)):
        raise IndexError(f"a mask of shape {mask.shape} does not match an array of shape {x.shape} at axis {axis}")
    view = x[view_key([*before, *map(slice, mask.shape), *after])]
    return TracedSelection(np.moveaxis(view, range(axis, axis + mask.ndim), range(mask.ndim)), mask), axis


def _assign(tape: Recorder, x: Any, key: Any, value: Any) -> None:
    selection, axis = _select(tape, x, key)
    if axis and rank_of(value):
        selection.refuse()
    view = selection.values
    view[...] = np.where(selection.broadcast_mask, assigned(view, view.shape, _unmasked(value, selection)), view)


def _view(x: TracedSelection, parts: tuple[Any, ...]) -> Any:
    """Indexes the axes after the first, as in `x[mask][:, None]`."""
    if not parts or not all(map(is_basic, parts)):
        x.refuse()
    if parts[0] is ... and sum(part is not None for part in parts) <= x.ndim:
        return x.of(x.values[parts])
    return x.of(x.values[(*[slice(None)] * x.mask.ndim, *parts[1:])]) if parts[0] == slice(None) else x.refuse()


def _unmasked(x: Any, model: TracedSelection) -> Any:
    """Returns an operand as it broadcasts against all of a selection's values."""
    if isinstance(x, tuple):
        return tuple(_unmasked(each, model) for each in x)
    if type(x) is TracedSelection:
        is_same_mask = x.mask.elements == model.mask.elements if x.mask.size else x.mask.shape == model.mask.shape
        return x.values if is_same_mask and x.ndim == model.ndim else x.refuse()
    if not (isinstance(x, list | Traced) or is_array(x)):
        return x
    x = model.tape.as_array(x)
    return x if x.ndim < model.ndim else x[0, ...] if (x.ndim, len(x)) == (model.ndim, 1) else model.refuse()


def _masked(result: Any, model: TracedSelection) -> Any:
    if isinstance(result, tuple):
        return tuple(map(model.of, result))
    return model.of(result) if isinstance(result, Traced) else result


def _reduce(tape: Recorder, name: str, x: TracedSelection, axis: Any = None, /, *more: Any, **options: Any) -> Any:
    if more or {"where", "out"} & options.keys():
        x.refuse()
    axes = reduced_axes(x, options.pop("axis", axis))
    later_axes = tuple(each + x.mask.ndim - 1 for each in axes if each)
    if 0 not in axes:
        return x.of(tape.apply(name, (x.values, later_axes), options))
    if name.endswith(("min", "max")):
        options = {"initial": _limits(x.dtype)[name.endswith("min")], **options}
    result = tape.apply(name, (x.values, (*range(x.mask.ndim), *later_axes)), {**options, "where": x.broadcast_mask})
    return result.reshape(1, *result.shape[x.mask.ndim :]) if options.get("keepdims") else result


def _limits(dtype: Any) -> tuple[Any, Any]:
    """Returns a type's least value and its largest."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if is_float(dtype) else (False, True)

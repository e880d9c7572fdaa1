"""Runs a warm call straight from its arguments, with no lowering and no tracing.

One pass over the arguments gives a key and the run-time arguments. The key holds each array's layout, each formula's
guard, and every other value. If a plan is known for that key, all that is left is to allocate and to launch.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.binding import BoundFormula, BuiltIn
from ckcupy.formula.guards import NoGuardError, guard
from ckcupy.formula.index import Index
from ckcupy.ops.base import PLANS_KEPT, DeviceOperation
from ckcupy.ops.call import SCALAR_TYPES, Call, CompoundArgument
from ckcupy.ops.formulas import Traces
from ckcupy.ops.plan import Plan
from ckcupy.ops.problem import Hazards
from ckcupy.runtime import pytorch
from ckcupy.runtime.host import is_read_only
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import WIDEST_ACCESS

MISSED = object()  # what `Arguments.run` returns if the call must take the slow path
_PLAIN_OPTIONS = frozenset({type(None), bool, int, str})  # whose values are their own keys


class Prepared(NamedTuple):
    """A plan, and what else its calls share."""

    plan: Plan
    hazards: Hazards
    allocators: list[Callable[[], Array]]  # one for each result
    traces: Traces

    def run(self, target: Target, args: list[Any], outs: Sequence[Array]) -> Any:
        """Runs the plan, after allocating the outputs if the caller gave none."""
        if not outs:
            outs = []
            for allocate in self.allocators:
                outs.append(out := allocate())
                args.append(target.address(out))
        self.plan.run(args)
        return outs[0] if len(outs) == 1 else tuple(outs)


class _FastPath(NamedTuple):
    prepared: Prepared
    constants: list[Any]  # the scalars that follow from the key, such as `alpha`; they come after the caller's values
    places: list[int] | None  # of the plan's run-time arguments among those, unless they are the caller's in order
    out_places: list[int]
    returns_outs: bool


_fast_paths: dict[Hashable, _FastPath] = {}


def forget_fast_paths() -> None:
    _fast_paths.clear()


def evict_oldest(cache: dict[Hashable, Any], capacity: int) -> None:
    """Makes room for one more entry in a cache that is full."""
    if len(cache) >= capacity:
        with contextlib.suppress(KeyError, RuntimeError):  # another thread may be doing the same
            del cache[next(iter(cache))]


class Arguments:
    """The arguments of one call. Making this raises `NoGuardError` if one of them cannot be part of a key."""

    __slots__ = "_args", "_formulas", "_given", "_has_tensors", "_key", "_target", "_values"

    def __init__(self, target: Target, function: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._target, self._given, self._has_tensors = target, (function, args, kwargs), False
        self._values: list[Any] = []  # the arrays, and the formulas' other operands
        self._args: list[Any] = []  # the same, with each array's address in its place
        self._formulas: list[tuple[BoundFormula, int]] = []  # each with the place of its first operand
        key = [function, target, len(args), *kwargs]
        self._read((*args, *kwargs.values()) if kwargs else args, key)
        self._key = tuple(key)

    def run(self) -> Any:
        """Carries out the call, or returns `MISSED`."""
        if not (fast_path := _fast_paths.get(self._key)):
            return MISSED
        prepared, constants, places, out_places, returns_outs = fast_path
        args = self._args if places is None else list(map((self._args + constants).__getitem__, places))
        outs = out_places and list(map(self._values.__getitem__, out_places))
        if outs and (prepared.hazards.first(args) or any(map(is_read_only, outs))):
            return MISSED
        if self._has_tensors:
            results = pytorch.in_stream_order(self._target, prepared.run, self._target, args, outs)
        else:
            results = prepared.run(self._target, args, outs)
        return results if returns_outs else None

    def remember(self, call: Call, prepared: Prepared) -> None:
        """Lets later calls with this key skip the slow path, if the key says all that the plan depends on."""
        constants: list[Any] = []
        places = self._places(call, constants)
        if places is None or not self._is_fully_described(call, prepared.traces, places):
            return
        evict_oldest(_fast_paths, PLANS_KEPT)
        out_places = places[len(places) - len(call.outs) :]
        is_in_order = not constants and places == list(range(len(self._values)))
        _fast_paths[self._key] = _FastPath(
            prepared, constants, None if is_in_order else places, out_places, call.returns_outs
        )

    def _read(self, arguments: Iterable[Any], key: list[Any], are_operands: bool = False) -> None:
        """Adds arguments to the key. An array's part also says whether it starts where an earlier one does."""
        target, values, args = self._target, self._values, self._args
        array_type = target.xp.ndarray
        for x in arguments:
            kind = type(x)
            if kind is array_type:
                values.append(x)
                args.append(address := target.address(x))
                key += x.shape, x.strides, x.dtype, address < 0, address % WIDEST_ACCESS, args.index(address)
            elif kind is BoundFormula:
                self._formulas.append((x, len(values)))
                formula, _, operands, keywords, constants = x
                guarded = formula if isinstance(formula, BuiltIn) else guard(formula.__wrapped__)
                key += guarded, keywords, len(operands), constants and guard([*map(list, constants)])
                self._read(operands, key, are_operands=True)
            elif are_operands and kind in SCALAR_TYPES:
                values.append(x)
                args.append(x)
                key.append(kind)
            elif kind in _PLAIN_OPTIONS:
                key += kind, x
            elif kind is Index:
                values.append(x)
                args.append(0)
                key += kind, x.axis
            elif kind is tuple or kind is list:
                key += kind, len(x)
                self._read(x, key)
            elif layout := pytorch.layout_of(x):
                self._has_tensors = True
                values.append(x)
                args.append(address := x.data_ptr())
                key += layout, address % WIDEST_ACCESS, args.index(address)
            elif isinstance(x, CompoundArgument):
                key.append(kind)
                self._read(x.parts, key)
            else:
                key.append(x if isinstance(x, DeviceOperation) else guard(x))

    def _places(self, call: Call, constants: list[Any]) -> list[int] | None:
        """Returns where each of the call's values is among the caller's, or among the constants that this adds to."""
        arrays = {id(x): place for place, x in enumerate(self._values) if type(x) not in SCALAR_TYPES}
        starts = {id(formula): start for formula, start in self._formulas}

        def place_of(x: Any) -> int | None:
            if type(x) not in SCALAR_TYPES and (id(x) in arrays or type(x) is not Index):
                return arrays.get(id(x))
            constants.append(0 if type(x) is Index else x)
            return len(self._values) + len(constants) - 1

        places = list(map(place_of, call.inputs))
        for formula in filter(None, call.formulas):
            start, operands = starts.get(id(formula)), formula.operands
            places += map(place_of, operands) if start is None else range(start, start + len(operands))
        places += map(place_of, call.outs)
        return None if None in places or len(starts) < len(self._formulas) else places  # type: ignore[return-value]

    def _is_fully_described(self, call: Call, traces: Traces, places: list[int]) -> bool:
        """Tells whether the slow path looked at nothing that the key leaves out, such as an array's contents."""
        used = {id(self._values[place]) for place in places if place < len(self._values)}
        if any(id(x) not in used or (isinstance(x, np.ndarray) and not x.ndim) for x in self._values):
            return False
        if not traces:
            return True
        has_integer = any(isinstance(x, int | np.integer) for x in self._values)
        if has_integer and any(step.operation == "power" for trace in traces.values() for step in trace.steps):
            return False  # the tracer looks at the sign of an exponent
        try:
            return Arguments(self._target, *self._given)._key == self._key  # a formula may change what it reads
        except NoGuardError:
            return False

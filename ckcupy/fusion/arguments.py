"""Finds the arrays and the scalars in a fused function's arguments, which may be nested in containers and objects."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ckcupy.formula.binding import BoundFormula
from ckcupy.formula.guards import MAX_DEPTH, Decorator, NoGuardError, class_guard, guard
from ckcupy.fusion.tracing.scalars import NUMBER_TYPES
from ckcupy.ops.call import StandIn
from ckcupy.runtime.foreign import is_foreign
from ckcupy.runtime.host import is_cupy_array

MAX_OBJECT_DEPTH = 6  # of the attributes and containers that lead from an object to its arrays

SCALAR_TYPES = NUMBER_TYPES - {bool}  # a bool is nearly always a condition
_OPAQUE = type, ModuleType, FunctionType, MethodType, Decorator, StandIn
_array_types: set[type] = {np.ndarray}  # others join when they are first seen


class Arguments:
    """The parts of a call's arguments, each kind in order.

    Attributes:
        containers: The lists, dictionaries and objects, whose items the function may replace.
        key: All else that the function can see of its arguments, unless `is_guarded` is false.
        has_stand_ins: Whether the call is made while another fused function is being traced.
    """

    __slots__ = "arrays", "containers", "has_stand_ins", "is_guarded", "key", "scalars"

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.arrays: list[Any] = []
        self.scalars: list[Any] = []
        self.containers: dict[int, Any] = {}
        self.key: list[Any] = [len(args), *kwargs]
        self.is_guarded, self.has_stand_ins = True, False
        self._read((*args, *kwargs.values()) if kwargs else args)

    def _read(self, values: Iterable[Any]) -> None:
        for x in values:
            self.key.append(kind := type(x))
            if kind in _array_types:
                self.arrays.append(x)
            elif kind is tuple:
                self.key.append(len(x))
                self._read(x)
            elif kind in SCALAR_TYPES:
                self.scalars.append(x)
            elif id(x) in self.containers:
                self.key.append(list(self.containers).index(id(x)))
            elif kind is not list and is_array(x):
                _array_types.add(kind)
                self.arrays.append(x)
            elif (items := items_of(x)) is not None:
                if not isinstance(x, tuple):
                    self.containers[id(x)] = x
                self.key.append(len(items) if isinstance(x, tuple | list) else tuple(items))
                if kind not in (tuple, list, dict):
                    self._guard(class_guard, kind)
                self._read(items.values())
            else:
                self.has_stand_ins |= isinstance(x, StandIn)
                self._guard(_value_guard, x)

    def _guard(self, guard_of: Callable[[Any], Hashable], x: Any) -> None:
        try:
            self.key.append(guard_of(x))
        except NoGuardError:
            self.is_guarded = False


def is_array(x: Any) -> bool:
    return issubclass(type(x), np.ndarray) or is_cupy_array(x) or is_foreign(x)


def items_of(x: Any) -> dict[Any, Any] | None:
    """Returns the items of a tuple, a list or a dictionary, or the attributes of an object that holds arrays."""
    if type(x) is BoundFormula:
        return {0: x.operands, 1: _Static(x._replace(operands=()))}
    if isinstance(x, tuple | list):
        return dict(enumerate(x))
    return x if isinstance(x, dict) else vars(x) if _has_attributes(x) and _holds_arrays(x) else None


def mapped(x: Any, change: Callable[[Any], Any], copies: dict[int, Any]) -> Any:
    """Returns a copy of nested containers, with `change(leaf)` for each leaf. `copies` collects the mutable ones."""
    if id(x) in copies:
        return copies[id(x)]
    if is_array(x) or (items := items_of(x)) is None:
        return change(x)
    if type(x) is BoundFormula:
        return x._replace(operands=mapped(x.operands, change, copies))
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [mapped(each, change, copies) for each in x])
    copies[id(x)] = container = copy.copy(x)
    for key, value in items.items():
        put(container, key, mapped(value, change, copies))
    return container


def put(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, list):
        container[key : key + 1] = [value]
    else:
        (container if isinstance(container, dict) else vars(container))[key] = value


class _Static:
    """The part of a bound formula that is not its operands."""

    __slots__ = ("formula",)

    def __init__(self, formula: BoundFormula) -> None:
        self.formula = formula


def _has_attributes(x: Any) -> bool:
    return not isinstance(x, _OPAQUE) and not is_array(x) and hasattr(x, "__dict__")


def _holds_arrays(x: Any) -> bool:
    level, seen = [x], set()
    for _ in range(MAX_OBJECT_DEPTH):
        inner: list[Any] = []
        for each in level:
            if id(each) not in seen and not isinstance(each, StandIn):
                seen.add(id(each))
                items = vars(each) if _has_attributes(each) and not isinstance(each, dict | list | tuple) else each
                inner += items.values() if isinstance(items, dict) else items if isinstance(items, list | tuple) else ()
        if any(isinstance(each, StandIn) or is_array(each) for each in inner):
            return True
        level = inner
    return False


def _value_guard(x: Any, depth: int = 0) -> Hashable:
    """Returns the guard of an argument that holds no array. That of an object covers its attributes and its class."""
    if type(x) is _Static:
        return guard((x.formula.formula, x.formula.keywords, [*map(list, x.formula.constants)]))  # type: ignore[no-any-return]
    if depth == MAX_DEPTH or callable(x) or not _has_attributes(x):
        return guard(x)  # type: ignore[no-any-return]
    return class_guard(type(x)), *((name, _value_guard(value, depth + 1)) for name, value in vars(x).items())

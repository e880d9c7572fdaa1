"""A fused function's scalars. Arithmetic between them is recorded, and the host repeats it at each call.

Where the function needs a scalar's value, as a size, an index or a condition, the trace is valid for that value alone.
"""

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ckcupy.formula.promotion import type_of
from ckcupy.formula.tracer import cupy_name
from ckcupy.ops.call import SCALAR_TYPES, StandIn

if TYPE_CHECKING:
    from ckcupy.fusion.tracing.recorder import Recorder

NUMBER_TYPES = frozenset({*SCALAR_TYPES, complex, np.complex64, np.complex128})


class _Step(NamedTuple):
    place: int
    function: Callable[..., Any]
    arguments: tuple[int, ...]
    kind: type  # which the result must have again
    is_required: bool  # whether it must have the same value too


class ScalarProgram:
    """A list of values, which starts with the function's scalar arguments, and the steps that compute the others."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.values = list(arguments)
        self._steps: list[_Step] = []
        self._places: dict[Any, int] = {}

    def constant(self, value: Any) -> int:
        if (key := (type(value), repr(value))) not in self._places:
            self._places[key] = len(self.values)
            self.values.append(value)
        return self._places[key]

    def step(self, function: Callable[..., Any], *arguments: int, is_required: bool = False) -> int:
        if (key := (function, arguments, is_required)) not in self._places:
            value = function(*[self.values[place] for place in arguments])
            self._places[key] = len(self.values)
            self._steps.append(_Step(len(self.values), function, arguments, type(value), is_required))
            self.values.append(value)
        return self._places[key]

    def evaluate(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Returns all the values for other arguments, or None if the function would take another course with them."""
        values = self.values.copy()
        values[: len(arguments)] = arguments
        for place, function, places, kind, is_required in self._steps:
            value = function(*[values[each] for each in places])
            if type(value) is not kind or (is_required and value != values[place]):
                return None
            values[place] = value
        return values


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Returns a binary operator and its reflected form."""

    def apply(scalar: "TracedScalar", other: Any, order: int) -> Any:
        if is_number(other):
            return scalar.apply(function, *(scalar, other)[::order])
        if isinstance(other, StandIn):
            return NotImplemented
        if hasattr(other, "shape"):
            return function(*(scalar, scalar.tape.as_array(other))[::order])
        return function(*(scalar.required(), other)[::order])  # such as a list, which is repeated

    return lambda self, other: apply(self, other, 1), lambda self, other: apply(self, other, -1)


def _unary(function: Any) -> Callable[..., Any]:
    return lambda self, *more: self.apply(function, self, *more)


def _required(function: Any) -> Callable[..., Any]:
    """Returns a conversion to a plain value, on whose result the trace then depends."""
    return lambda self: self.tape.scalars.values[self.tape.scalars.step(function, self.place, is_required=True)]


class TracedScalar(StandIn):
    """Stands in for a number. `isinstance` takes it for one of that number's type."""

    def __init__(self, tape: "Recorder", place: int) -> None:
        self.tape, self.place = tape, place

    @property
    def value(self) -> Any:
        """Returns its value in this call, on which nothing that is recorded may depend."""
        return self.tape.scalars.values[self.place]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def type(self) -> Any:
        return type_of(self.value)

    def required(self) -> Any:
        """Returns its value, and makes the trace valid for that value alone."""
        self.tape.scalars.step(repr, self.place, is_required=True)
        return self.value

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.tape.count_operation()
        scalars = self.tape.scalars
        place = scalars.step(function, *map(self.tape.place_of, arguments))
        result = TracedScalar(self.tape, place)
        return result if type(result.value) in NUMBER_TYPES else result.required()

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __divmod__, __rdivmod__ = _operators(divmod)
    __pow__, __rpow__ = _operators(operator.pow)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _operators(getattr(operator, name))[0] for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )
    __neg__, __pos__, __invert__ = map(_unary, (operator.neg, operator.pos, operator.invert))
    __abs__, __round__ = map(_unary, (abs, round))
    __bool__, __int__, __index__ = map(_required, (bool, int, operator.index))
    real, imag = (property(_unary(operator.attrgetter(name))) for name in ("real", "imag"))

    def __float__(self) -> float:
        return float(self.required())

    def __complex__(self) -> complex:
        return complex(self.required())

    def __hash__(self) -> int:
        return hash(self.required())

    def __format__(self, specification: str) -> str:
        return format(self.required(), specification)

    def __repr__(self) -> str:
        return repr(self.required())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        attribute = getattr(self.value, name)
        return attribute if name in ("dtype", "ndim", "shape", "size") else getattr(self.required(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.required(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        arguments = tuple(x[()] if type(x) is np.ndarray and not x.ndim else x for x in arguments)
        if method == "__call__" and not options and all(map(is_number, arguments)):
            return self.apply(ufunc, *arguments)
        return self.tape.apply(ufunc.__name__ + f".{method}" * (method != "__call__"), arguments, options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *arguments: Any, **options: Any) -> Any:
        return self.tape.apply(cupy_name(kernel), arguments, options)


def is_number(x: Any) -> bool:
    return type(x) in NUMBER_TYPES or type(x) is TracedScalar


def rank_of(x: Any) -> int:
    """Does what `np.ndim` does, without making the trace depend on a scalar's value."""
    return 0 if is_number(x) else np.ndim(x)


def sample(x: Any) -> Any:
    """Returns a traced scalar's present value, of which only the type may be looked at, and anything else as it is."""
    return x.value if type(x) is TracedScalar else x


def plain(x: Any) -> Any:
    """Returns an option, such as an axis or a shape, with plain numbers in it, on which the trace then depends."""
    return type(x)(map(plain, x)) if type(x) in (tuple, list) else x.required() if type(x) is TracedScalar else x

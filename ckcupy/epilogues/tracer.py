"""Runs a formula on stand-ins for arrays, and records what it does to them.

The record has no types and is hashable, so it is cheap to make again at every call, and serves as a cache key. That
is why a global or closure value can change without giving a stale result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ckcupy.epilogues.operations import ALIASES, OPERATIONS
from ckcupy.runtime.dtypes import BF16, CPP_NAMES
from ckcupy.runtime.host import is_cupy_array

MAX_OPERATIONS = 1000

# A value is the number of an input or, counting on from those, of a step. A constant is its Python spelling.
Reference: TypeAlias = int | str
Step: TypeAlias = tuple[Any, ...]  # an operation's name, then its arguments

_EACH_ELEMENT = "a formula sees one element at a time"


class Trace(NamedTuple):
    inputs: int
    steps: tuple[Step, ...]
    result: Reference

    def then(self, other: "Trace") -> "Trace":
        """`other` of this one's result. The operands are this one's, then the other's."""

        def own(x: Any) -> Any:
            return x + other.inputs - 1 if isinstance(x, int) and x >= self.inputs else x

        def others(x: Any) -> Any:
            if not isinstance(x, int):
                return x
            return x + self.inputs - 1 + len(self.steps) * (x >= other.inputs) if x else own(self.result)

        steps = *(tuple(map(own, step)) for step in self.steps), *(tuple(map(others, step)) for step in other.steps)
        return Trace(self.inputs + other.inputs - 1, steps, others(other.result))


class TraceError(TypeError):
    """A formula did something that cannot be turned into a kernel."""


class _NoSuchAttributeError(TraceError, AttributeError):
    pass


def trace(function: Callable[..., Any], inputs: int) -> Trace:
    tape = _Tape(inputs)
    result = function(*[Value(tape, index) for index in range(inputs)])
    if result is None or isinstance(result, tuple):
        raise TraceError(f"the formula returned {'nothing' if result is None else 'a tuple'}; return one value")
    return Trace(tape.inputs, tuple(tape.steps), tape.refer(result))


def python_scalar(value: Any) -> bool | int | float | None:
    """The plain Python form of a real Python or NumPy scalar, or None for anything else."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    return float(value) if isinstance(value, float | np.floating | BF16.type) else None


class _Tape:
    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.steps: list[Step] = []

    def record(self, operation: str, *arguments: Any) -> "Value":
        return self.append((operation, *map(self.refer, arguments)))

    def append(self, step: Step) -> "Value":
        if len(self.steps) == MAX_OPERATIONS:
            raise ValueError(f"the formula has more than {MAX_OPERATIONS} operations; split it into several calls")
        self.steps.append(step)
        return Value(self, self.inputs + len(self.steps) - 1)

    def refer(self, value: Any) -> Reference:
        if isinstance(value, Value):
            if value.tape is not self:
                raise TraceError("the formula uses a value that it kept from another call; compute it afresh")
            return value.index
        # NumPy hands its scalars to a comparison as 0-d arrays.
        constant = python_scalar(value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value)
        if constant is not None:
            return repr(constant)
        if isinstance(value, np.ndarray | list) or is_cupy_array(value):
            raise TraceError(
                f"the formula captured an array of shape {np.shape(value)}; make it a parameter and pass it in, "
                "as in `epilogue=formula(array)`"
            )
        raise TraceError(f"the formula uses {value!r}, but it can only compute with real numbers")


class _TypeOf(NamedTuple):
    """`x.dtype`, which is good only for `astype`."""

    value: "Value"


def _operator(name: str) -> Callable[..., "Value"]:
    return lambda self, *other: self.tape.record(name, self, *other)


def _operators(name: str) -> tuple[Callable[..., "Value"], ...]:
    """The plain, reflected and in-place forms."""
    return (
        _operator(name),
        lambda self, other: self.tape.record(name, other, self),
        lambda self, other: self.become(self.tape.record(name, self, other)),
    )


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TraceError(message)

    return refuse


class Value:
    """Stands in for an array."""

    __slots__ = ("index", "tape")

    def __init__(self, tape: _Tape, index: int) -> None:
        self.tape = tape
        self.index = index

    def become(self, other: "Value") -> "Value":
        self.index = other.index
        return self

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operators("left_shift")
    __rshift__, __rrshift__, __irshift__ = _operators("right_shift")
    __neg__, __pos__, __abs__, __invert__ = map(_operator, ("negative", "positive", "absolute", "invert"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = map(_operator, ("equal", "not_equal"))  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    __bool__ = _refusal(
        "the formula asks whether a value is true (if, and, or, not, max, min), which differs from element to element; "
        "use np.where, &, |, ~, np.maximum or np.minimum"
    )
    __float__ = __int__ = __index__ = __complex__ = __array__ = _refusal(
        "the formula turns a value into a Python number or a plain array; use NumPy's functions on it "
        "(np.exp, not math.exp), and .astype to change its type"
    )
    __getitem__ = __iter__ = __len__ = __matmul__ = __rmatmul__ = _refusal(
        f"the formula indexes or multiplies whole arrays, but {_EACH_ELEMENT}; shape the operand before passing it in"
    )
    __setitem__ = _refusal(f"the formula assigns to part of an array, but {_EACH_ELEMENT}; use np.where")

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoSuchAttributeError(
            f"the formula uses .{name}, but {_EACH_ELEMENT}; compute that outside, and pass it in"
        )

    @property
    def dtype(self) -> _TypeOf:
        return _TypeOf(self)

    def astype(self, dtype: Any, copy: bool = True) -> "Value":
        if isinstance(dtype, _TypeOf):
            return self.tape.record("astype_of", self, dtype.value)
        if np.dtype(dtype) not in CPP_NAMES:
            raise TraceError(f"the formula converts to {np.dtype(dtype)}; use a float, integer or bool type")
        return self.tape.append(("astype", self.index, np.dtype(dtype)))

    def copy(self) -> "Value":
        return Value(self.tape, self.index)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> "Value":
        return _deliver(_clip(self.tape, self, min, max), out)

    def round(self, decimals: int = 0, out: Any = None) -> "Value":
        scale = 10.0**decimals
        rounded = self.tape.record("rint", self * scale) / scale if decimals else self.tape.record("rint", self)
        return _deliver(rounded, out)

    def __round__(self, decimals: int = 0) -> "Value":
        return self.round(decimals)

    def apply_activation(self, activation: Callable[[Any], Any]) -> "Value":
        return self.tape.record(activation.__name__, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> "Value":
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _apply(self.tape, name, arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Sequence[Any], options: dict[str, Any]) -> "Value":
        return _apply(self.tape, function.__name__, arguments, options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *arguments: Any, **options: Any) -> "Value":
        name = kernel.name.removeprefix("cupyx_scipy_special_").removeprefix("cupy_")
        return _apply(self.tape, name, arguments, options)


def _apply(tape: _Tape, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Value:
    name = ALIASES.get(name, name)
    out = options.pop("out", None)
    if name in _COMPOSITES:
        return _deliver(_COMPOSITES[name](tape, *arguments, **options), out)
    if name not in OPERATIONS:
        raise TraceError(
            f"the formula calls {name}, which cannot be traced: {_EACH_ELEMENT}, and may use operators, np.where, "
            "np.clip and the usual ufuncs; compute anything else outside, and pass it in"
        )
    if options:
        raise TraceError(f"the formula calls {name} with {', '.join(options)}=; use np.where or .astype instead")
    return _deliver(tape.record(name, *arguments), out)


def _deliver(result: Value, out: Any) -> Value:
    if out is None:
        return result
    place = out[0] if isinstance(out, tuple) else out
    if not isinstance(place, Value):
        raise TraceError("the formula writes to an array that it captured; return the value instead")
    return place.become(result)


def _where(tape: _Tape, condition: Any, *choices: Any) -> Value:
    if len(choices) != 2:
        raise TraceError(f"the formula asks np.where for positions, but {_EACH_ELEMENT}; give it both choices")
    return tape.record("where", condition, *choices)


def _clip(tape: _Tape, x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Value:
    for operation, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            x = x if bound is None else tape.record(operation, x, bound)
    return tape.record("positive", x)


def _full_like(tape: _Tape, like: Value, fill_value: Any, dtype: Any = None) -> Value:
    return tape.record("positive", fill_value).astype(like.dtype if dtype is None else dtype)


_COMPOSITES: dict[str, Callable[..., Value]] = {
    "where": _where,
    "clip": _clip,
    "round": lambda _, x, decimals=0: x.round(decimals),
    "around": lambda _, x, decimals=0: x.round(decimals),
    "astype": lambda _, x, dtype, copy=True: x.astype(dtype),
    "full_like": _full_like,
    "zeros_like": lambda tape, like, dtype=None: _full_like(tape, like, 0, dtype),
    "ones_like": lambda tape, like, dtype=None: _full_like(tape, like, 1, dtype),
    "float_power": lambda tape, x, y: tape.record("power", tape.record("multiply", x, 1.0), y),
    **dict.fromkeys(("deg2rad", "radians"), lambda _, x: x * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda _, x: x * (180 / np.pi)),
}

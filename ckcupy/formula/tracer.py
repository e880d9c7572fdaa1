"""Runs a formula on stand-ins for arrays, and records what it does to them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ckcupy.formula.composites import COMPOSITES
from ckcupy.formula.operations import ALIASES, OPERATIONS, TraceError
from ckcupy.formula.promotion import WEAK_TYPES, ValueType, argument_type, common_type
from ckcupy.formula.trace import Constant, Reference, Step, Trace
from ckcupy.runtime.dtypes import BOOL, CPP_NAMES, F64, I64, U64, DType, is_float, is_same_kind
from ckcupy.runtime.host import is_cupy_array

MAX_OPERATIONS = 1000
STEPS_KEPT = 4096  # with their types, since a formula with no guard is traced at every call

Term: TypeAlias = tuple[Reference, ValueType]

_EACH_ELEMENT = "a formula sees one element at a time"
_NO_PLAIN_VALUES = (
    "the formula turns a value into a Python number or a plain array; use NumPy's functions on it "
    "(np.exp, not math.exp), and .astype to change its type"
)


def trace(
    function: Callable[..., Any], inputs: tuple[ValueType, ...], default_float: DType, operands: Sequence[Any] = ()
) -> Trace:
    """Returns the trace of a function of values of these types.

    Args:
        default_float: The type in which integers meet floats, where NumPy would choose float64.
        operands: What the inputs after the first stand for, if that is known. Only exponents are looked at.
    """
    tape = Tape(len(inputs), default_float, operands)
    try:
        result = function(*[Value(tape, index, each) for index, each in enumerate(inputs)])
    except NoSuchAttributeError as error:
        raise TraceError(*error.args).with_traceback(error.__traceback__) from None
    if result is None or isinstance(result, tuple):
        raise TraceError(f"the formula returned {'nothing' if result is None else 'a tuple'}; return one value")
    reference, result_type = tape.refer(result)
    if tape.unused_casts:
        raise TraceError(_NO_PLAIN_VALUES)
    return Trace(inputs, tuple(tape.steps), reference, result_type)


class NoSuchAttributeError(TraceError, AttributeError):
    """This is an AttributeError, for `hasattr`. If it leaves the formula, it becomes a plain TraceError."""


class Tape:
    """The steps that a formula has taken so far."""

    def __init__(self, inputs: int, default_float: DType, operands: Sequence[Any]) -> None:
        self._inputs, self._default_float, self._operands = inputs, default_float, operands
        self.steps: list[Step] = []
        self.unused_casts: set[int] = set()  # see `_Cast`

    def record(self, operation: str, *arguments: Any, is_operator: bool = False) -> "Value":
        """Adds an operation. Between Python scalars an operator gives a Python scalar, and a ufunc a NumPy one."""
        terms = tuple(map(self.refer, arguments))
        step, result = typed_step(operation, terms, self._default_float, is_operator)
        if operation == "power" and not is_float(step.dtype) and self._is_negative(step.arguments[1]):
            if not step.is_weak:
                raise ValueError("the formula raises integers to a negative integer power; make one of them a float")
            step, result = step._replace(dtype=F64), WEAK_TYPES[float]
        return self._append(step, result)

    def where(self, condition: Any, *choices: Any) -> "Value":
        if len(choices) != 2:
            raise TraceError(f"the formula asks np.where for positions, but {_EACH_ELEMENT}; give it both choices")
        return self._append(*_where_step(tuple(map(self.refer, (condition, *choices))), self._default_float))

    def convert(self, value: "Value", dtype: Any) -> "Value":
        wanted = np.dtype(dtype)
        if wanted not in CPP_NAMES:
            raise TraceError(f"the formula converts to {wanted}; use a float, integer or bool type")
        reference, _ = self.refer(value)
        if wanted.metadata and wanted.metadata.get("tape") == id(self):
            step = Step("astype_of", (reference, wanted.metadata["index"]), np.dtype(wanted.type))
        else:
            step = Step("astype", (reference,), np.dtype(wanted.type))
        return self._append(step, ValueType(step.dtype))

    def refer(self, value: Any) -> Term:
        """Returns how a step names a value or a constant, and its type."""
        if type(value) is float or type(value) is int:
            return _python_number(value, repr(value))
        if not isinstance(value, Value):
            if self.unused_casts and isinstance(value, np.ndarray) and value.shape == (1,):
                raise TraceError(_NO_PLAIN_VALUES)
            constant = constant_of(value)
            return constant, constant.type
        if value.tape is not self:
            raise TraceError("the formula uses a value that it kept from another call; compute it afresh")
        if self.unused_casts:
            self.unused_casts.discard(value.index)
        return value.index, value.type

    def _append(self, step: Step, result: ValueType) -> "Value":
        if len(self.steps) == MAX_OPERATIONS:
            raise ValueError(f"the formula has more than {MAX_OPERATIONS} operations; split it into several calls")
        self.steps.append(step)
        return Value(self, self._inputs + len(self.steps) - 1, result)

    def _is_negative(self, reference: Reference) -> bool:
        """Tells whether the host can see that an integer is negative, as it can if no array goes into it."""
        known: list[Any] = [None, *(x if np.isscalar(x) else None for x in self._operands)]
        known += [None] * (self._inputs - len(known))

        def look_up(x: Reference) -> Any:
            return known[x] if isinstance(x, int) else int(x.text) if x.type.dtype.kind in "iu" else None

        with np.errstate(all="ignore"):
            for step in self.steps if isinstance(reference, int) else ():
                ufunc, values = getattr(np, step.operation, None), list(map(look_up, step.arguments))
                is_known = isinstance(ufunc, np.ufunc) and step.dtype.kind == "i" and None not in values
                known.append(ufunc(*values) if is_known else None)  # type: ignore[misc]
        return bool((look_up(reference) or 0) < 0)


@functools.lru_cache(STEPS_KEPT)
def typed_step(
    operation: str, terms: tuple[Term, ...], default_float: DType, is_operator: bool
) -> tuple[Step, ValueType]:
    """Returns the step that applies an operation to these terms, and the type of its result."""
    references, types = zip(*terms, strict=True)
    is_weak = is_operator and all(each.is_weak for each in types)
    dtype = argument_type(operation, types, F64 if is_weak else default_float)
    if is_weak and dtype.kind == "i":
        dtype = I64
    result = BOOL if OPERATIONS[operation].is_test else dtype
    return Step(operation, references, dtype, is_weak), ValueType(result, is_weak)


@functools.lru_cache(STEPS_KEPT)
def _where_step(terms: tuple[Term, ...], default_float: DType) -> tuple[Step, ValueType]:
    references, types = zip(*terms, strict=True)
    dtype = common_type(types[1:], default_float)
    return Step("where", references, dtype), ValueType(dtype)


@functools.lru_cache(STEPS_KEPT)
def _python_number(value: float, _text: str) -> Term:
    """Returns a number's term. Its text is part of the cache's key, because 0, 0.0 and -0.0 are equal."""
    constant = constant_of(value)
    return constant, constant.type


def constant_of(value: Any) -> Constant:
    if isinstance(value, np.ndarray) and value.ndim == 0:  # NumPy hands its scalars to a comparison in this form
        value = value[()]
    if isinstance(value, np.generic) and value.dtype in CPP_NAMES:
        return Constant(repr(float(value) if is_float(value.dtype) else value.item()), ValueType(value.dtype))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return Constant(str(value), ValueType(U64) if 0 < value < 2**64 else WEAK_TYPES[float])
    for kind, weak in WEAK_TYPES.items():
        if isinstance(value, kind):
            return Constant(repr(kind(value)), weak)
    if isinstance(value, np.ndarray | list) or is_cupy_array(value):
        raise TraceError(
            f"the formula captured an array of shape {np.shape(value)}; make it a parameter and pass it in, "
            "as in `epilogue=formula(array)`"
        )
    raise TraceError(f"the formula uses {value!r}, but it can only compute with real numbers")


def cupy_name(ufunc: Any) -> str:
    """Returns NumPy's or SciPy's name for one of CuPy's ufuncs."""
    return str(ufunc.name).removeprefix("cupyx_scipy_special_").removeprefix("cupy_")


def _operator(name: str) -> Callable[..., "Value"]:
    return lambda self, *other: self.tape.record(name, self, *other, is_operator=True)


def _operators(name: str) -> tuple[Callable[..., "Value"], ...]:
    """Returns a binary operator's plain, reflected and in-place forms."""
    plain = _operator(name)
    return (
        plain,
        lambda self, other: self.tape.record(name, other, self, is_operator=True),
        lambda self, other: plain(self, other) if self.type.is_weak else self.become(plain(self, other)),
    )


def refusal(message: str) -> Callable[..., NoReturn]:
    """Returns a method that raises a TraceError."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TraceError(message)

    return refuse


class Value:
    """Stands in for an array, or for a scalar that is known only at run time."""

    def __init__(self, tape: Tape, index: int, type: ValueType) -> None:
        self.tape, self.index, self.type = tape, index, type

    def become(self, other: "Value") -> "Value":
        """Takes another value in place. As an array would, it keeps its dtype if the two are of one kind."""
        self.index = other.index
        if not is_same_kind(other.type.dtype, self.type.dtype):
            self.type = other.type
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

    def __divmod__(self, other: Any) -> tuple["Value", "Value"]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple["Value", "Value"]:
        return other // self, other % self

    __bool__ = refusal(
        "the formula asks whether a value is true (if, and, or, not, max, min), which differs from element to element; "
        "use np.where, &, |, ~, np.maximum or np.minimum"
    )
    __float__ = __int__ = __index__ = __complex__ = refusal(_NO_PLAIN_VALUES)
    __getitem__ = __iter__ = __len__ = __matmul__ = __rmatmul__ = refusal(
        f"the formula indexes or multiplies whole arrays, but {_EACH_ELEMENT}; shape the operand before passing it in"
    )
    __setitem__ = refusal(f"the formula assigns to part of an array, but {_EACH_ELEMENT}; use np.where")

    def __getattr__(self, name: str) -> NoReturn:
        raise NoSuchAttributeError(
            f"the formula uses .{name}, but {_EACH_ELEMENT}; compute that outside, and pass it in"
        )

    @property
    def dtype(self) -> DType:
        """Returns a real dtype, which remembers its value, because a stored winner's fingerprint depends on that."""
        return np.dtype(self.type.dtype, metadata={"tape": id(self.tape), "index": self.index})

    def astype(self, dtype: Any, copy: bool = True) -> "Value":
        return self.tape.convert(self, dtype)

    def copy(self) -> "Value":
        return Value(self.tape, *self.tape.refer(self))  # type: ignore[arg-type]

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> "Value":
        return self._apply("clip", (self, min, max), {"out": out})

    def round(self, decimals: int = 0, out: Any = None) -> "Value":
        return self._apply("round", (self, decimals), {"out": out})

    def __round__(self, decimals: int = 0) -> "Value":
        return self.round(decimals)

    def apply_activation(self, activation: Callable[[Any], Any]) -> "Value":
        return self.tape.record(activation.__name__, self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> "_Cast":
        if dtype is None:
            raise TraceError(_NO_PLAIN_VALUES)
        return _Cast.of(self.astype(dtype))

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> "Value":
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._apply(name, arguments, options)

    def __array_function__(self, function: Any, _: Any, arguments: Sequence[Any], options: dict[str, Any]) -> "Value":
        return self._apply(function.__name__, arguments, options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *arguments: Any, **options: Any) -> "Value":
        return self._apply(cupy_name(kernel), arguments, options)

    def _apply(self, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> "Value":
        name, out = ALIASES.get(name, name), options.pop("out", None)
        result: Value
        if name in COMPOSITES:
            result = COMPOSITES[name](self.tape, *arguments, **options)
        elif name not in OPERATIONS:
            raise TraceError(
                f"the formula calls {name}, which cannot be traced: {_EACH_ELEMENT}, and may use operators, np.where, "
                "np.clip and the usual ufuncs; compute anything else outside, and pass it in"
            )
        elif options:
            raise TraceError(f"the formula calls {name} with {', '.join(options)}=; use np.where or .astype instead")
        else:
            result = self.tape.record(name, *arguments)
        if out is None:
            return result
        place = out[0] if isinstance(out, tuple) else out
        if not isinstance(place, Value) or not isinstance(result, Value):
            raise TraceError(f"the formula has {name} write to arrays with out=; use the value that it returns instead")
        return place.become(result)


class _Cast(Value, np.ndarray[Any, Any]):  # type: ignore[misc]
    """What `np.float16(x)` gives. NumPy has no hook for that call, but it passes on an array subclass from `__array__`.

    `np.asarray(x, dtype)` asks in the same way and strips the subclass, which would leave the formula computing with
    a dummy element. So a cast that no step uses is an error.
    """

    @classmethod
    def of(cls, value: Value) -> "_Cast":
        cast: _Cast = np.zeros(1, value.type.dtype).view(cls)
        Value.__init__(cast, value.tape, value.index, value.type)
        value.tape.unused_casts.add(value.index)
        return cast

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("__") and hasattr(np.ndarray, name) and not hasattr(Value, name):
            raise AttributeError(name)  # for `__getattr__` to explain
        return super().__getattribute__(name)

"""A call's formulas on their way to C++. Only the operation knows the type of a formula's first parameter."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ckcupy.epilogues.codegen import TypedFormula, identity, specialise
from ckcupy.epilogues.formula import BoundFormula
from ckcupy.epilogues.promotion import ValueType
from ckcupy.epilogues.trace import Trace
from ckcupy.epilogues.tracer import trace
from ckcupy.runtime.dtypes import F32, F64, I32, DType, is_float
from ckcupy.runtime.tensors import Scalar, Tensor

Traces = dict[tuple[int, ValueType, DType], Trace]  # by the arguments of `CallTracer.trace`


class CallTracer:
    """Traces the formulas of one call, each at most once for the same types."""

    def __init__(self, formulas: Sequence[BoundFormula | None]) -> None:
        self._formulas: Any = formulas
        self._traces: Traces = {}

    def trace(self, index: int, first: ValueType, default_float: DType) -> Trace:
        key = index, first, default_float
        if key not in self._traces:
            self._traces[key] = self._formulas[index].trace(first, default_float)
        return self._traces[key]

    def agrees_with(self, traces: Traces) -> bool:
        """Tells whether this call's formulas do what those of an earlier call did."""
        return all(self.trace(*key) == earlier for key, earlier in traces.items())

    @property
    def traces(self) -> Traces:
        """All that it has been asked for."""
        return self._traces


class UntypedFormula(NamedTuple):
    trace: Callable[[ValueType, DType], Trace]  # given the type of the first parameter, and the default float
    operands: tuple[Tensor | Scalar, ...] = ()

    def as_term(self, element: DType, real: DType) -> TypedFormula:
        """Returns it as the formula of an input's elements, whose value goes on to be reduced."""
        return specialise(self.trace(ValueType(element), F64), element, real)


def chained(*formulas: UntypedFormula | Callable[[Any], Any] | None) -> UntypedFormula | None:
    """Returns one formula that applies each in turn. A plain function has no operands, and None does nothing."""
    parts = [x if isinstance(x, UntypedFormula) else _of_function(x) for x in formulas if x]

    def trace_in_turn(first: ValueType, default_float: DType) -> Trace:
        whole = parts[0].trace(first, default_float)
        for part in parts[1:]:
            whole = whole.then(part.trace(whole.result_type, default_float))
        return whole

    return UntypedFormula(trace_in_turn, sum((x.operands for x in parts), ())) if parts else None


def _of_function(function: Callable[[Any], Any]) -> UntypedFormula:
    return UntypedFormula(lambda first, default_float: trace(function, (first,), default_float))


class Accumulator(NamedTuple):
    """The value that an operation hands to its epilogue."""

    dtype: DType
    element: DType | None = None  # if the value is an element of the input, the dtype that the formula sees instead
    real: DType | None = None  # the narrowest float type to compute in, if that does not follow from `dtype`
    is_product: bool = False


class Epilogue(NamedTuple):
    """What becomes of each accumulator: the formula, and its operands broadcast to the result's shape."""

    formula: TypedFormula
    operands: tuple[Tensor | Scalar, ...]

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self.operands if isinstance(x, Tensor))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Epilogue":
        return Epilogue(self.formula, tuple(change(x) if isinstance(x, Tensor) else x for x in self.operands))

    @classmethod
    def of(
        cls, untyped: UntypedFormula | None, accumulator: Accumulator, result: Tensor, *, is_type_given: bool
    ) -> "Epilogue":
        if untyped is None:
            if is_float(accumulator.dtype) and not is_float(result.dtype):
                raise TypeError(
                    f"{result.name} would be {result.dtype}, but the sums are {accumulator.dtype}; choose a type of "
                    "the same kind, or pass an epilogue, whose value is rounded and saturated: "
                    "`epilogue=lambda acc: acc`"
                )
            return cls(identity(accumulator.dtype), ())
        formula = _typed(untyped, accumulator, result.dtype)
        if formula.is_float and not is_float(result.dtype) and not is_type_given:
            raise TypeError(
                f"the operands are {result.dtype}, but the epilogue's value is a float; "
                "say what the result should be with dtype= or out="
            )
        return cls(formula, untyped.operands).map(lambda x: x.broadcast_to(result.shape))


def _typed(untyped: UntypedFormula, accumulator: Accumulator, output: DType) -> TypedFormula:
    """For speed, an int32 product meets floats in float32, unless the call has a float64 array."""
    dtype, element, real, is_product = accumulator
    arrays = output, *(x.dtype for x in untyped.operands if isinstance(x, Tensor))
    default_float = F32 if is_product and dtype == I32 and F64 not in arrays else F64
    if real is None:
        real = F64 if dtype.itemsize == F64.itemsize or output == F64 else F32
    first = ValueType(dtype if element is None else element)
    return specialise(untyped.trace(first, default_float), dtype, real, output)

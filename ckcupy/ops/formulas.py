"""Traces a call's formulas on demand, because only the operation knows the type of their first parameter."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ckcupy.formula.binding import BoundFormula
from ckcupy.formula.codegen import TypedFormula, specialise
from ckcupy.formula.index import Index
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Trace
from ckcupy.formula.tracer import trace
from ckcupy.runtime.dtypes import F64, I64, INDEX, DType, require_kernel_type
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Scalar, Shape, Tensor

Traces = dict[tuple[int, ValueType, DType], Trace]  # by the arguments of `CallTracer.trace`


@record
class IndexOperand(Tensor):
    """A `ck.index`, until it is broadcast. It then becomes a tensor at address 0 that steps along its one axis.

    A kernel that loads an element of that type gets the element's offset instead.
    """

    index: Index = Index(0)

    @classmethod
    def of(cls, name: str, arg_index: int, index: Index) -> "IndexOperand":
        return cls(name, arg_index, INDEX, (), (), INDEX.itemsize, index=index)

    def broadcast_to(self, shape: Shape) -> Tensor:
        own = self.index.axis_of(len(shape), self.name)
        strides = tuple(int(axis == own and length > 1) for axis, length in enumerate(shape))
        return Tensor(self.name, self.buffer, self.dtype, shape, strides, self.alignment)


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
        """Returns all the traces that have been asked for."""
        return self._traces


class UntypedFormula(NamedTuple):
    trace: Callable[[ValueType, DType], Trace]  # given the type of the first parameter, and the default float
    operands: tuple[Tensor | Scalar, ...] = ()

    def traced(self, first: ValueType, default_float: DType) -> Trace:
        """Returns its trace, after checking that a kernel can read its operands."""
        for x in self.operands:
            if x.dtype != INDEX:
                require_kernel_type(x.name, x.dtype)
        return self.trace(first, default_float)

    def as_term(self, element: DType, real: DType) -> TypedFormula:
        """Returns it as the formula of an input's elements, whose value goes on to be reduced."""
        return specialise(self.traced(ValueType(element), F64), element, real)


def chained(*formulas: UntypedFormula | Callable[[Any], Any] | None) -> UntypedFormula | None:
    """Returns one formula that applies each in turn. A plain function has no operands, and None does nothing."""
    parts = [x if isinstance(x, UntypedFormula) else formula_of(x) for x in formulas if x]

    def trace_in_turn(first: ValueType, default_float: DType) -> Trace:
        whole = parts[0].trace(first, default_float)
        for part in parts[1:]:
            whole = whole.then(part.trace(whole.result_type, default_float))
        return whole

    return UntypedFormula(trace_in_turn, sum((x.operands for x in parts), ())) if parts else None


def formula_of(function: Callable[..., Any], *operands: Tensor | Scalar) -> UntypedFormula:
    """Returns a plain function as a formula, with operands that an operation has chosen for itself."""
    types = [ValueType(I64 if x.dtype == INDEX else x.dtype) for x in operands]
    return UntypedFormula(lambda first, default_float: trace(function, (first, *types), default_float), operands)

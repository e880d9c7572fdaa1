"""The formula of the scores, as the fused kernels compute it: between two products, where each instruction counts."""

from ckcupy.formula.codegen import Term, TypedFormula, Writer
from ckcupy.formula.operations import COMPARISONS, OPERATIONS
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Constant, Reference, Step, Trace
from ckcupy.ops.strided import TensorOrScalar
from ckcupy.runtime.dtypes import BOOL, F32, I32, I64, DType, is_float
from ckcupy.runtime.records import cached_property, record

INDEX_BOUND = 2**29  # which no position reaches, not even that of a key past the edge of a tile
_BOUNDED_BY_SUM = {"add", "subtract", "negative", "absolute", "maximum", "minimum", *COMPARISONS}


@record
class Score:
    """The user's formula, followed by the mask.

    Attributes:
        is_quick: Whether the weights have 16 bits, which cannot show the error of an approximate function.
    """

    trace: Trace
    operands: tuple[TensorOrScalar, ...]
    is_quick: bool

    @cached_property
    def fused(self) -> TypedFormula:
        return _ScoreWriter(F32, quick=self.is_quick).write(self.trace, F32)


class _ScoreWriter(Writer):
    """Computes all floats in float32, and sums and comparisons of indices in 32 bits where they cannot overflow."""

    def __init__(self, real: DType, *, quick: bool) -> None:
        super().__init__(real, quick=quick)
        self._bounds: dict[Reference, int] = {}  # on the size of the integers that are held in 32 bits

    def enter(self, value: ValueType) -> DType:
        if not value.is_index:
            return super().enter(value)
        self._bounds[len(self._values)] = INDEX_BOUND
        self._values.append(Term(f"x{len(self._values)}", I32))
        return I32

    def _operation(self, step: Step, terms: list[Term]) -> tuple[Term, int]:
        operation = OPERATIONS[step.operation]
        if step.operation in _BOUNDED_BY_SUM and (bound := sum(map(self._bound, step.arguments))) < 2**31:
            if not operation.is_test:
                self._bounds[len(self._values)] = bound
            code = operation.code.format(*(term.to(I32).code for term in terms))
            return Term(code, BOOL if operation.is_test else I32), operation.cost
        if self._quick and not terms[0].is_scalar:
            first = terms[0].to(F32).code
            if step.operation == "tanh":
                return Term(f"fast_tanh({first})", F32), 4
            if step.operation == "divide" and terms[1].is_scalar:
                return Term(f"{first} * fast_reciprocal({terms[1].to(F32).code})", F32), 1
        is_widened = not is_float(step.dtype) or step.operation in COMPARISONS or operation.integer_code
        return super()._operation(step, [x.to(I64) if x.dtype == I32 and is_widened else x for x in terms])

    def _bound(self, reference: Reference) -> int:
        if isinstance(reference, Constant) and reference.type.dtype.kind == "i":
            return abs(int(reference.text))
        return self._bounds.get(reference, 2**31)

    def _widened(self, dtype: DType) -> DType:
        return F32 if is_float(dtype) else super()._widened(dtype)

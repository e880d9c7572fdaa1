"""A reduction as the kernel sees it: results = epilogue(reduce_op(term(inputs)))."""

import math

from ckcupy.formula.codegen import TypedFormula, identity
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.strided import TensorOrScalar
from ckcupy.runtime.dtypes import I64, INDEX, DType
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes


@record
class ReduceProblem(Problem):
    """All the arrays have the problem's shape. The epilogue's have no stride along the reduced axes.

    If the result is an array of the operator's states, they are stored as they are, for a later reduction.

    Attributes:
        axes: The axes that are reduced.
        inputs: The arguments of `term`, the formula that gives each element to be reduced. They may instead be one
            array of the operator's states, whose positions have 32 bits, and which is reduced along one axis.
        divisor: What a mean or a variance is divided by.
        is_linear: Whether the results of parts add up to the result of the whole.
        mask: If given, only the terms at which it is true count.
        plainest_form: The problem under which the winner is stored, if that is another one.
    """

    shape: Shape
    axes: tuple[int, ...]
    inputs: tuple[TensorOrScalar, ...]
    term: TypedFormula
    reduce_op: ReduceOp
    epilogue: Epilogue
    divisor: float = 1.0
    is_linear: bool = False
    mask: Tensor | None = None
    plainest_form: "ReduceProblem | None" = None

    @classmethod
    def over_last_axes(
        cls,
        inputs: tuple[TensorOrScalar, ...],
        count: int,
        term: TypedFormula,
        reduce_op: ReduceOp,
        epilogue: Epilogue,
        divisor: float = 1.0,
    ) -> "ReduceProblem":
        """Returns the reduction over so many of the inputs' last axes. The epilogue's arrays may lack those axes."""
        shape = next(x.shape for x in inputs if isinstance(x, Tensor))
        axes = tuple(range(len(shape) - count, len(shape)))
        return cls(shape, axes, inputs, term, reduce_op, epilogue.broadcast_over_terms(shape), divisor)

    @classmethod
    def sum_of_last_axes(cls, terms: Tensor, count: int, acc_dtype: DType, epilogue: Epilogue) -> "ReduceProblem":
        return cls.over_last_axes((terms,), count, identity(acc_dtype), ReduceOp("Sum", acc_dtype), epilogue)

    @property
    def stored_as(self) -> "ReduceProblem":
        return self.plainest_form or self

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(x for x in (*self.inputs, self.mask) if isinstance(x, Tensor))

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return tuple(map(self._kept, self.epilogue.arrays))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(map(self._kept, self.epilogue.outputs))

    @property
    def summary(self) -> str:
        dtype = next((x.dtype for x in self.reads if x.dtype != INDEX), I64)
        return f"{dtype} reduce {self.reduce_op.stored_name} {format_sizes(self.shape)} over {list(self.axes)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.epilogue.formula

    @property
    def work(self) -> int:
        return max(math.prod(self.shape), self.writes[0].size)

    def _kept(self, x: Tensor) -> Tensor:
        return replace(x, shape=tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape)))

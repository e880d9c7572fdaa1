"""A top-k as the kernels see it: the best terms along the last axis, in order, with their positions."""

import math

from ckcupy.formula.codegen import TypedFormula, identity
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.strided import TensorOrScalar
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes

MAX_LENGTH = 2**32 - 1  # positions have 32 bits, and the highest marks an empty entry


@record
class TopKProblem(Problem):
    """The epilogue's arrays have the inputs' shape, but with a last axis of length k.

    Attributes:
        inputs: The arguments of `term`. They may instead be one array of entries, which are the operator's states.
    """

    inputs: tuple[TensorOrScalar, ...]
    term: TypedFormula
    reduce_op: ReduceOp
    epilogue: Epilogue

    @classmethod
    def of_entries(cls, entries: Tensor, reduce_op: ReduceOp, epilogue: Epilogue) -> "TopKProblem":
        return cls((entries,), identity(reduce_op.term), reduce_op, epilogue)

    @property
    def shape(self) -> Shape:
        return self.reads[0].shape

    @property
    def k(self) -> int:
        return self.writes[0].shape[-1]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self.inputs if isinstance(x, Tensor))

    @property
    def summary(self) -> str:
        return f"{self.inputs[0].dtype} {self.k} {self.reduce_op.stored_name} of {format_sizes(self.shape)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.epilogue.formula

    @property
    def work(self) -> int:
        return math.prod(self.shape)


def ranking(term: DType, *, largest: bool) -> ReduceOp:
    """Returns the operator that orders terms from the best, where NaN is the largest value."""
    return ReduceOp("Max" if largest else "Min", term, propagate_nan=largest, has_index=True)

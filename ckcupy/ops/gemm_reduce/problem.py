"""A reduced product as the kernels see it: results = epilogue(reduce_op(term(A Bᵀ, operands))), along each row."""

import math

from ckcupy.formula.codegen import TypedFormula, identity
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.strided import TensorOrScalar
from ckcupy.ops.topk.problem import TopKProblem
from ckcupy.runtime.dtypes import I8, DType
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes

MAX_COLUMNS = 2**31 - 2**10  # so that a column's number has 31 bits, even in the last tile


@record
class GemmReduceProblem(Problem):
    """A is (..., M, K) and B is (..., N, K). The operands are (..., M, N), and the epilogue's arrays (..., M, k).

    Attributes:
        is_top_k: Whether each row's k best terms are wanted. If not, k is 1.
        divisor: What a mean is divided by.
    """

    a: Tensor
    b: Tensor
    ab_dtype: DType
    acc_dtype: DType
    operands: tuple[TensorOrScalar, ...]
    term: TypedFormula
    reduce_op: ReduceOp
    epilogue: Epilogue
    is_top_k: bool = False
    divisor: float = 1.0

    @property
    def shape(self) -> Shape:
        """Returns the product's shape."""
        return *self.a.shape[:-1], self.b.shape[-2]

    @property
    def k(self) -> int:
        return self.writes[0].shape[-1]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.a, self.b, *(x for x in self.operands if isinstance(x, Tensor))

    @property
    def summary(self) -> str:
        sizes, wanted = format_sizes((*self.shape, self.a.shape[-1])), f"{self.k} " * self.is_top_k
        return f"{self.ab_dtype} gemm {sizes} reduced to {wanted}{self.reduce_op.stored_name}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.epilogue.formula

    @property
    def work(self) -> int:
        return math.prod(self.shape) * max(self.a.shape[-1], 1)

    @cached_property
    def product(self) -> GemmProblem:
        """Returns the GEMM that the main loops run. Its result only lends it a shape, and lies in no memory."""
        unwritten = Epilogue(self.term, self.operands, Tensor.packed("the product", "nowhere", I8, self.shape))
        return GemmProblem.as_given(self.a, self.b, self.ab_dtype, self.acc_dtype, unwritten).generic

    def states(self, count: int) -> Tensor:
        """Returns the array in the workspace that has so many of the operator's states for each row."""
        name = "the states of a product's rows"
        return Tensor.packed(name, name, self.reduce_op.state_type(), (*self.shape[:-1], count))

    def finishing(self, states: Tensor) -> Problem:
        """Returns the problem that combines each row's states, and runs the epilogue."""
        if self.is_top_k:
            return TopKProblem.of_entries(states, self.reduce_op, self.epilogue)
        term = identity(self.reduce_op.term)
        return ReduceProblem.over_last_axes((states,), 1, term, self.reduce_op, self.epilogue, self.divisor)

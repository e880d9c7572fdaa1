"""A scan as the kernel sees it: along the last axis, each result combines the terms up to its own."""

from ckcupy.formula.codegen import TypedFormula, identity
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor, format_sizes


@record
class ScanProblem(Problem):
    """This is a running sum or product of `x`. Its epilogue only converts each result to the output's type.

    Attributes:
        flattening: The copy that leaves `x` in the workspace, if the caller's array cannot be viewed as one line.
    """

    x: Tensor
    term: TypedFormula
    reduce_op: ReduceOp
    epilogue: Epilogue
    flattening: CopyProblem | None = None

    @property
    def reads(self) -> tuple[Tensor, ...]:
        """Leaves out `x`, so that `out` may be the input: a thread writes only elements that it has read."""
        return (self.flattening.source,) if self.flattening else ()

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return () if self.flattening else (self.x,)

    @property
    def summary(self) -> str:
        return f"{self.x.dtype} scan {self.reduce_op.stored_name} {format_sizes(self.x.shape)}"

    @property
    def work(self) -> int:
        return self.x.size

    def carries(self, splits: int, length: int) -> tuple[ReduceProblem, "ScanProblem"]:
        """Returns the problems that total each split but the last, and that scan those totals in place."""
        x, dtype = self.x, self.reduce_op.term
        name = f"the totals of {splits} splits"
        totals = Tensor.packed_in_order(name, name, dtype, (*x.shape[:-1], splits - 1), x.memory_order)
        terms, plain = x.split(x.ndim - 1, splits - 1, length), Epilogue.plain(dtype, totals)
        spread = plain.broadcast_over_terms(terms.shape)
        totalling = ReduceProblem(terms.shape, (x.ndim,), (terms,), self.term, self.reduce_op, spread)
        return totalling, ScanProblem(totals, identity(dtype), self.reduce_op, plain)

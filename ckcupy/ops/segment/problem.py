"""A segmented sum as the kernels see it: results[l] = epilogue(the sum of the rows of x whose label is l)."""

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor, format_sizes

MAX_COUNT = 2**31 - 1  # of rows, and of labels


@record
class SegmentSumProblem(Problem):
    x: Tensor
    labels: Tensor
    reduce_op: ReduceOp
    epilogue: Epilogue

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.x, self.labels

    @property
    def summary(self) -> str:
        return f"{self.x.dtype} segment sum {format_sizes(self.x.shape)} into {self.writes[0].shape[0]}"

    @property
    def work(self) -> int:
        return max(self.x.size, self.writes[0].size)

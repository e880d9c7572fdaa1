"""A pooling as the kernel sees it. Every tensor's axes are (image, two or three spatial axes, channel)."""

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.windows import WindowDims, tap_count, window_summary
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor, format_sizes


@record
class PoolProblem(Problem):
    x: Tensor
    window_dims: WindowDims
    counts_padding: bool
    divisor: int | None  # of a mean, in place of the number of pixels that count
    reduce_op: ReduceOp
    epilogue: Epilogue

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.x,)

    @property
    def summary(self) -> str:
        sizes, window = format_sizes(self.x.shape), window_summary(self.window_dims)
        return f"{self.x.dtype} pool {self.reduce_op.stored_name} {sizes}, {window}"

    @property
    def work(self) -> int:
        return self.writes[0].size * tap_count(self.window_dims)

"""A pooling as the kernel sees it, with every tensor's axes in the order N, H, W, C."""

from dataclasses import dataclass

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.windows import WindowDim, described
from ckcupy.runtime.tensors import Tensor, spelled


@dataclass(frozen=True)
class PoolProblem(Problem):
    x: Tensor
    window_dims: tuple[WindowDim, WindowDim]
    counts_padding: bool
    reduce_op: ReduceOp
    epilogue: Epilogue

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.x,)

    @property
    def summary(self) -> str:
        return (
            f"{self.x.dtype} pool {self.reduce_op.stored_name} {spelled(self.x.shape)}, {described(self.window_dims)}"
        )

    @property
    def work(self) -> int:
        return self.writes[0].size * self.window_dims[0].taps * self.window_dims[1].taps

"""A convolution as the kernels see it. Images have the axes (group, image, row, column, channel)."""

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.windows import WindowDim, window_summary
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import Tensor, format_sizes


@record
class ConvProblem(Problem):
    images: Tensor  # the input, or for the backward direction the gradient of the output
    taps: Tensor  # (group, tap row, tap column, the result's channel, the images' channel)
    window_dims: tuple[WindowDim, WindowDim]  # of the forward convolution
    is_backward: bool
    ab_dtype: DType
    acc_dtype: DType
    epilogue: Epilogue
    accumulates: bool  # if so, the epilogue's last input is the result

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.images, self.taps

    @property
    def summary(self) -> str:
        groups, direction = self.taps.shape[0], "backward" if self.is_backward else "forward"
        sizes = f"{format_sizes(self.images.shape[1:])} to {format_sizes(self.writes[0].shape[1:])}"
        return f"{self.ab_dtype} conv {direction} {sizes}, {window_summary(self.window_dims)}, groups {groups}"

    @property
    def work(self) -> int:
        h, w = self.window_dims
        return max(self.images.shape[1] * h.outputs * w.outputs * self.taps.size, self.writes[0].size)

    @cached_property
    def bytes(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in (*self.reads, *self.writes))

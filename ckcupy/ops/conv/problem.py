"""A convolution as the kernels see it. Images have the axes (group, image, two or three spatial axes, channel)."""

import math

from ckcupy.ops.conv.operands import Im2colOperand
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.windows import WindowDims, outputs_of, window_summary
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import Tensor, format_sizes, round_up

IMAGE, ROW = 1, 2  # the planes of a volume count as its rows here
BUCKET_BITS = 5  # the significant bits of a length in a bucket


@record
class ConvProblem(Problem):
    images: Tensor  # the input, or for the backward direction the gradient of the output
    taps: Tensor  # (group, the taps along each spatial axis, the result's channel, the images' channel)
    window_dims: WindowDims  # of the forward convolution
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
        pixels = self.images.shape[IMAGE] * math.prod(outputs_of(self.window_dims))
        return max(pixels * self.taps.size, self.writes[0].size)

    @property
    def bucket(self) -> "ConvProblem":
        """Returns it with a few more images and rows. It keeps its rows where their number affects any alignment."""
        (h, *others), arrays = self.window_dims, (self.images, *self.writes, *self.epilogue.arrays)
        has_whole_lines = all(x.strides[ROW] * x.dtype.itemsize % LINE_BYTES == 0 for x in arrays)
        count, outputs = _rounded(self.images.shape[IMAGE]), _rounded(h.outputs) if has_whole_lines else h.outputs
        if (count, outputs) == (self.images.shape[IMAGE], h.outputs):
            return self
        h = h._replace(length=h.length + (outputs - h.outputs) * h.stride, outputs=outputs)
        given_rows, result_rows = (h.outputs, h.length) if self.is_backward else (h.length, h.outputs)
        images = _enlarged(self.images, count, given_rows)
        epilogue = self.epilogue.map(lambda x: _enlarged(x, count, result_rows))
        return replace(self, images=images, window_dims=(h, *others), epilogue=epilogue)

    @cached_property
    def bytes(self) -> int:
        return _bytes_of(self)


@record
class WeightGradientProblem(Problem):
    """The result has the axes (group, filter, the taps along each spatial axis, channel)."""

    images: Tensor
    dy: Tensor
    window_dims: WindowDims
    ab_dtype: DType
    acc_dtype: DType
    epilogue: Epilogue

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.images, self.dy

    @property
    def summary(self) -> str:
        sizes, window = " and ".join(format_sizes(x.shape[1:]) for x in self.reads), window_summary(self.window_dims)
        return f"{self.ab_dtype} conv weights from {sizes}, {window}, groups {self.dy.shape[0]}"

    @cached_property
    def patches(self) -> Im2colOperand:
        """Returns the images as the matrix of an implicit GEMM, with one row for each output."""
        return Im2colOperand.over(self.images, *self.window_dims)

    @property
    def pixels(self) -> int:
        """Returns the number of terms in each sum."""
        return math.prod(self.dy.shape[1:-1])

    @property
    def work(self) -> int:
        return self.writes[0].size * max(self.pixels, 1)

    @cached_property
    def bytes(self) -> int:
        return _bytes_of(self)


AnyConvProblem = ConvProblem | WeightGradientProblem


def _bytes_of(problem: Problem) -> int:
    return sum(x.size * x.dtype.itemsize for x in (*problem.reads, *problem.writes))


def _rounded(length: int) -> int:
    return round_up(length, 1 << max(0, length.bit_length() - BUCKET_BITS))


def _enlarged(x: Tensor, images: int, rows: int) -> Tensor:
    """Returns so many images of so many rows. Those that followed each other in memory still do."""
    strides = list(x.strides)
    if x.shape[ROW] and strides[IMAGE] % x.shape[ROW] == 0:
        strides[IMAGE] = strides[IMAGE] // x.shape[ROW] * rows
    return replace(x, shape=(x.shape[0], images, rows, *x.shape[ROW + 1 :]), strides=tuple(strides))

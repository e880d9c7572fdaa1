"""The two factors of a convolution's product. K runs over the filter's rows, then its columns, then the channels."""

from dataclasses import dataclass

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.tensors import Shape, Tensor


@dataclass(frozen=True)
class Im2colOperand(Matrix):
    """A: for each output, what lies under the filter. In memory it is images: (group, image, row, column, channel)."""

    window_dims: tuple[WindowDim, ...] = ()

    is_row_major = True

    @classmethod
    def over(cls, images: Tensor, h: WindowDim, w: WindowDim) -> "Im2colOperand":
        x = Matrix.of(images)
        return cls(x.name, x.arg_index, x.dtype, x.shape, x.strides, x.alignment, x.offset, 3, (h, w))

    @property
    def k(self) -> int:
        return self.window_dims[0].taps * self.window_dims[1].taps * self.columns

    @property
    def outputs(self) -> Shape:
        return self.shape[1], self.window_dims[0].outputs, self.window_dims[1].outputs


@dataclass(frozen=True)
class FilterOperand(Matrix):
    """B: a matrix for each tap, as (group, tap row, tap column, output channel, input channel)."""

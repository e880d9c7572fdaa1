"""The two factors of a convolution's product. K runs over the filter's rows, then its columns, then the channels."""

from dataclasses import dataclass

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.windows import Sweep
from ckcupy.runtime.tensors import Shape, Tensor


@dataclass(frozen=True)
class Patches(Matrix):
    """A: for each output, what lies under the filter. In memory it is images: (group, image, row, column, channel)."""

    sweeps: tuple[Sweep, ...] = ()

    is_row_major = True

    @classmethod
    def over(cls, images: Tensor, down: Sweep, across: Sweep) -> "Patches":
        x = Matrix.of(images)
        return cls(x.name, x.slot, x.dtype, x.shape, x.strides, x.alignment, x.offset, 3, (down, across))

    @property
    def depth(self) -> int:
        return self.sweeps[0].taps * self.sweeps[1].taps * self.columns

    @property
    def outputs(self) -> Shape:
        return self.shape[1], self.sweeps[0].outputs, self.sweeps[1].outputs


@dataclass(frozen=True)
class Taps(Matrix):
    """B: a matrix for each tap, as (group, tap row, tap column, output channel, input channel)."""

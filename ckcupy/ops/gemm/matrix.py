"""A batch of matrices in memory."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor

Self = TypeVar("Self", bound="Matrix")


@dataclass(frozen=True)
class Matrix(Tensor):
    """Its axes are the batch's, then the rows', then the columns'. The stride of an axis of length 1 is 0.

    There is at least one batch axis. Rows have one axis, unless they are the pixels of images.
    """

    row_rank: int = 1

    @classmethod
    def of(cls: type[Self], tensor: Tensor, row_rank: int = 1) -> Self:
        x = tensor.broadcast_to(tensor.shape)
        return cls(x.name, x.buffer, x.dtype, x.shape, x.strides, x.alignment, x.offset, row_rank)

    @property
    def batches(self) -> Shape:
        return self.shape[: -1 - self.row_rank]

    @property
    def batch_strides(self) -> Shape:
        return self.strides[: -1 - self.row_rank]

    @property
    def row_lengths(self) -> Shape:
        return self.shape[-1 - self.row_rank : -1]

    @property
    def row_strides(self) -> Shape:
        return self.strides[-1 - self.row_rank : -1]

    @cached_property
    def rows(self) -> int:
        return math.prod(self.row_lengths)

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @cached_property
    def transposed(self: Self) -> Self:
        return replace(self, shape=_swapped(self.shape), strides=_swapped(self.strides))

    @cached_property
    def is_row_major(self) -> bool:
        """Returns whether the elements of a row lie closer together in memory than those of a column."""
        row_stride, column_stride = map(abs, self.strides[-2:])
        return column_stride == 1 or row_stride == 0 or 0 < column_stride <= row_stride

    @property
    def in_memory_order(self: Self) -> Self:
        return self if self.is_row_major else self.transposed

    def has_aligned_rows(self, elements: int) -> bool:
        """Returns whether each row is contiguous, and aligned for loads of that many elements."""
        alignment = min(elements * self.dtype.itemsize, WIDEST_ACCESS)
        return (
            (self.strides[-1] == 1 or self.columns == 1)
            and self.alignment >= alignment
            and all(stride * self.dtype.itemsize % alignment == 0 for stride in self.strides[:-1])
        )

    def vector_width(self, most: int) -> int:
        """Returns the widest load that its rows are aligned for, in elements: a power of two up to `most`."""
        return most if most == 1 or self.has_aligned_rows(most) else self.vector_width(most // 2)


def _swapped(values: Shape) -> Shape:
    return *values[:-2], values[-1], values[-2]

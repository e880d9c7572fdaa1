"""A batch of matrices in memory."""

import math
from typing import TypeVar

from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor, round_up

Self = TypeVar("Self", bound="Matrix")


@record
class Matrix(Tensor):
    """Its axes are the batch's, then the rows', then the columns'. The stride of an axis of length 1 is 0.

    There is at least one batch axis. Rows have one axis, unless they are the pixels of images.
    """

    row_rank: int = 1

    @classmethod
    def of(cls: type[Self], x: Tensor, row_rank: int = 1) -> Self:
        """Returns a tensor as matrices. One of only two axes becomes a batch of one."""
        shape, strides = ((1, *x.shape), (0, *x.moving_strides)) if len(x.shape) == 2 else (x.shape, x.moving_strides)
        return cls(x.name, x.buffer, x.dtype, shape, strides, x.alignment, x.offset, row_rank)

    @property
    def batches(self) -> Shape:
        return self.shape[: -1 - self.row_rank]

    @property
    def batch_strides(self) -> Shape:
        return self.strides[: -1 - self.row_rank]

    @cached_property
    def batch_axis(self) -> tuple[int, int]:
        """Returns the stride and the length of one axis on which every matrix lies, by the batch strides' GCD."""
        if not (stride := math.gcd(*self.batch_strides)):
            return 0, 1
        return stride, 1 + sum(
            (n - 1) * step for n, step in zip(self.batches, self.batch_strides, strict=True)
        ) // stride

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

    def enlarged(self: Self, rows: int, columns: int) -> Self:
        """Returns it with more rows and columns. A stride that must grow keeps its alignment, up to a cache line."""
        shape, strides, line = (*self.shape[:-2], rows, columns), list(self.strides), LINE_BYTES // self.dtype.itemsize
        extent, has_grown = 1, False
        for stride, axis in sorted((abs(stride), axis) for axis, stride in enumerate(strides) if stride):
            if has_grown:
                strides[axis] = stride = round_up(extent, line) + math.gcd(stride, line) % line
            extent, has_grown = stride * shape[axis], has_grown or shape[axis] != self.shape[axis]
        return replace(self, shape=shape, strides=tuple(strides))

    @cached_property
    def line_alignment(self) -> int:
        """Returns the bytes, up to a cache line, of which the strides between its contiguous lines are multiples."""
        return math.gcd(LINE_BYTES, math.gcd(*self.in_memory_order.row_strides) * self.dtype.itemsize)

    @property
    def is_ragged(self) -> bool:
        """Tells whether the length of its contiguous lines is no whole number of sectors."""
        return self.in_memory_order.columns * self.dtype.itemsize % SECTOR_BYTES > 0

    def has_aligned_rows(self, elements: int) -> bool:
        """Returns whether each row is contiguous, and aligned for loads of that many elements."""
        return self._row_alignment >= min(elements * self.dtype.itemsize, WIDEST_ACCESS)

    @cached_property
    def _row_alignment(self) -> int:
        """Returns the bytes on whose multiples all rows start, or 0 if the rows are not contiguous."""
        if self.strides[-1] != 1 and self.shape[-1] != 1:
            return 0
        return math.gcd(self.alignment, math.gcd(*self.strides[:-1]) * self.dtype.itemsize)

    def vector_width(self, most: int) -> int:
        """Returns the widest load that its rows are aligned for, in elements: a power of two up to `most`."""
        return most if most == 1 or self.has_aligned_rows(most) else self.vector_width(most // 2)


def _swapped(values: Shape) -> Shape:
    return *values[:-2], values[-1], values[-2]

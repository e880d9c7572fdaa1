"""Arrays and scalars as a plan sees them: everything but the address or the value, which each call supplies.

A call's addresses and scalar values form one list, its run-time arguments.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ckcupy.runtime.dtypes import BOOL, I64, DType
from ckcupy.runtime.records import cached_property, record, replace

WIDEST_ACCESS = 16  # bytes; no kernel cares for more alignment than this

Shape = tuple[int, ...]
Self = TypeVar("Self", bound="Tensor")
Buffer = int | str  # an array's index among the run-time arguments, or the name of a part of the workspace


@record
class Scalar:
    name: str
    arg_index: int
    dtype: DType  # bool, int64, uint64 or float64

    @property
    def stored_type(self) -> DType:
        """Returns its type in a kernel's parameters, where every field is 8 bytes wide."""
        return I64 if self.dtype == BOOL else self.dtype


@record
class Tensor:
    name: str
    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape  # in elements
    alignment: int = WIDEST_ACCESS  # of the first element, in bytes
    offset: int = 0  # bytes from the buffer's start to the first element; it is 0 unless this is part of an array

    @classmethod
    def packed(cls, name: str, buffer: Buffer, dtype: DType, shape: Shape) -> "Tensor":
        """Returns the description of a C-contiguous array."""
        return cls(name, buffer, dtype, shape, packed_strides(shape))

    @classmethod
    def packed_in_order(cls, name: str, buffer: Buffer, dtype: DType, shape: Shape, order: Shape) -> "Tensor":
        """Returns a new array whose axes lie in memory in that order, the outermost first."""
        return cls(name, buffer, dtype, shape, packed_strides(shape, order))

    @property
    def memory_order(self) -> Shape:
        """Returns its axes, the outermost in memory first. A broadcast axis keeps its position."""
        moving = [axis for axis in range(self.ndim) if self.shape[axis] > 1 and self.strides[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if axis in moving else axis for axis in range(self.ndim))

    @property
    def moving_strides(self) -> Shape:
        """Returns its strides, with 0 for each axis of length 1."""
        if 1 not in self.shape:
            return self.strides
        return tuple([0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True)])

    @property
    def is_in_workspace(self) -> bool:
        return isinstance(self.buffer, str)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def span(self) -> tuple[int, int]:
        """Returns the byte offsets of its lowest element and of the end of its highest, from its first element."""
        if 0 in self.shape:
            return 0, 0
        ends = [1, 0]  # the highest and the lowest
        for length, stride in zip(self.shape, self.strides, strict=True):
            ends[stride < 0] += (length - 1) * stride
        return ends[1] * self.dtype.itemsize, ends[0] * self.dtype.itemsize

    @cached_property
    def distinct_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(itertools.compress(self.shape, self.strides))

    def broadcast_to(self, shape: Shape) -> "Tensor":
        """Stretches it by NumPy's rules. Every axis of length 1 gets stride 0."""
        added = len(shape) - len(self.shape)
        fits = self.shape == shape[added:] or all(x in (1, y) for x, y in zip(self.shape, shape[added:], strict=False))
        if added < 0 or not fits:
            raise ValueError(
                f"{self.name} has shape {self.shape}, which does not broadcast to {shape}; "
                "its last axes must match those, or have length 1"
            )
        return replace(self, shape=shape, strides=(0,) * added + self.moving_strides)

    def without_partial_alignment(self: Self) -> Self:
        """Returns it as aligned to its elements alone, unless all its lines start on multiples of 16 bytes."""
        line_strides = (stride * self.dtype.itemsize for stride in self.moving_strides if abs(stride) > 1)
        is_aligned = math.gcd(self.alignment, *line_strides) == WIDEST_ACCESS
        return self if is_aligned else replace(self, alignment=self.dtype.itemsize)

    def with_new_axis(self, axis: int) -> "Tensor":
        shape, strides = self.shape, self.strides
        return replace(self, shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:]))

    def permuted(self, order: Shape) -> "Tensor":
        return replace(self, shape=_picked(self.shape, order), strides=_picked(self.strides, order))

    def with_last_axis(self, axis: int) -> "Tensor":
        """Moves one axis to the end."""
        return self.permuted((*range(axis), *range(axis + 1, self.ndim), axis))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "Tensor":
        moved = start * self.strides[axis] * self.dtype.itemsize
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, step * strides[axis]
        alignment = math.gcd(self.alignment, moved)
        return replace(
            self, shape=tuple(shape), strides=tuple(strides), alignment=alignment, offset=self.offset + moved
        )

    def split(self, axis: int, outer: int, inner: int, step: int | None = None) -> "Tensor":
        """Splits one axis in two. The outer axis steps by `step` elements, or by default by `inner`."""
        shape, strides, stride = list(self.shape), list(self.strides), self.strides[axis]
        shape[axis : axis + 1], strides[axis : axis + 1] = (outer, inner), ((step or inner) * stride, stride)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def unflattened(self, axis: int, lengths: Sequence[int]) -> "Tensor":
        """Splits one axis into several of those lengths, in C order."""
        steps = [self.strides[axis] * math.prod(lengths[place + 1 :]) for place in range(len(lengths))]
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1], strides[axis : axis + 1] = lengths, steps
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def overlaps_itself(self) -> bool:
        """Returns whether steps along one axis, or along two, lead back to the same element."""
        axes = [(length, abs(stride)) for length, stride in zip(self.shape, self.strides, strict=True) if length > 1]
        return self.size > 0 and (
            any(stride == 0 for _, stride in axes)
            or any(
                math.lcm(stride, other_stride) < min(length * stride, other_length * other_stride)
                for (length, stride), (other_length, other_stride) in itertools.combinations(axes, 2)
            )
        )


def _picked(values: Shape, order: Shape) -> Shape:
    return tuple(map(values.__getitem__, order))


def format_sizes(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def packed_strides(shape: Shape, order: Shape | None = None) -> Shape:
    """Returns the strides of a new array, whose axes lie in memory in C's order, or in another, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)


def next_power_of_two(number: int) -> int:
    """Returns the least power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()

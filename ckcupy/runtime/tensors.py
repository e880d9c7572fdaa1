"""Arrays and scalars as a plan sees them: everything but the address or the value, which each call supplies.

A call's addresses and scalar values form one list, its run-time arguments.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ckcupy.runtime.dtypes import BOOL, I64, DType

WIDEST_ACCESS = 16  # bytes; no kernel cares for more alignment than this

Shape = tuple[int, ...]
Buffer = int | str  # an array's index among the run-time arguments, or the name of a part of the workspace


@dataclass(frozen=True)
class Scalar:
    name: str
    arg_index: int
    dtype: DType  # bool, int64, uint64 or float64

    @property
    def stored_type(self) -> DType:
        """Returns its type in a kernel's parameters, where every field is 8 bytes wide."""
        return I64 if self.dtype == BOOL else self.dtype


@dataclass(frozen=True)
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
        return cls(name, buffer, dtype, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @classmethod
    def packed_in_order(cls, name: str, buffer: Buffer, dtype: DType, shape: Shape, order: Shape) -> "Tensor":
        """Returns a new array whose axes lie in memory in that order, the outermost first."""
        packed = cls.packed(name, buffer, dtype, tuple(shape[axis] for axis in order))
        return packed.permuted(tuple(map(order.index, range(len(order)))))

    @property
    def memory_order(self) -> Shape:
        """Returns its axes, the outermost in memory first. A broadcast axis keeps its position."""
        moving = [axis for axis in range(self.ndim) if self.shape[axis] > 1 and self.strides[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(by_stride) if axis in moving else axis for axis in range(self.ndim))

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
        if self.size == 0:
            return 0, 0
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return below * self.dtype.itemsize, (above + 1) * self.dtype.itemsize

    @cached_property
    def distinct_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    def broadcast_to(self, shape: Shape) -> "Tensor":
        """Stretches it by NumPy's rules. Every axis of length 1 gets stride 0."""
        added = len(shape) - self.ndim
        if added < 0 or any(own not in (1, wanted) for own, wanted in zip(self.shape, shape[added:], strict=True)):
            raise ValueError(
                f"{self.name} has shape {self.shape}, which does not broadcast to {shape}; "
                "its last axes must match those, or have length 1"
            )
        strides = (0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*[0] * added, *strides))

    def with_new_axis(self, axis: int) -> "Tensor":
        shape, strides = self.shape, self.strides
        return replace(self, shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:]))

    def permuted(self, order: Shape) -> "Tensor":
        return replace(self, shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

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


def format_sizes(sizes: Iterable[int]) -> str:
    return "x".join(map(str, sizes))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size


def largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)


def next_power_of_two(number: int) -> int:
    """Returns the least power of two that is at least `number`."""
    return 1 << (number - 1).bit_length()

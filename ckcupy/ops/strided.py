"""Prepares tensors for the memory-bound kernels, which address them through kernels/core/strided.h."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from ckcupy.runtime.dtypes import I64
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition, template
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, Shape, Tensor

TensorOrScalar: TypeAlias = Tensor | Scalar

MAX_SHORT_INDEX = 2**31 - 1
MAX_GRID_THREADS = 2**32 - 1  # AMD's limit


@record
class AddressOf(Scalar):
    """A scalar operand whose value is an array's address, so that a formula can read any element of that array."""

    array: Tensor


class Axis(NamedTuple):
    length: int
    strides: Shape  # in elements, for each of a kernel's tensors

    def split(self, inner: int) -> tuple["Axis", "Axis"]:
        """Returns an axis of length `inner`, and the outer axis that counts such pieces. The last may overhang."""
        return Axis(inner, self.strides), Axis(-(-self.length // inner), tuple(inner * x for x in self.strides))

    def continues_as(self, outer: "Axis") -> bool:
        return outer.strides == tuple(self.length * stride for stride in self.strides)


def axes_of(shape: Shape, tensors: Sequence[TensorOrScalar | None]) -> list[Axis]:
    """Returns each axis with the strides of all the tensors, which must have that shape. A scalar's strides are 0."""
    columns = [x.strides if isinstance(x, Tensor) else (0,) * len(shape) for x in tensors]
    return [Axis(length, strides) for length, strides in zip(shape, zip(*columns, strict=True), strict=True)]


def merged(axes: Iterable[Axis], primary_input: int, tensors: int) -> list[Axis]:
    """Returns the axes in the memory order of one tensor, innermost first, joined wherever all tensors allow it."""
    last_first = list(axes)[::-1]  # which settles ties
    return joined(sorted(last_first, key=lambda axis: abs(axis.strides[primary_input]) or math.inf), tensors)


def joined(axes: Iterable[Axis], tensors: int) -> list[Axis]:
    """Joins neighbouring axes wherever all tensors allow it. The axes are innermost first, and at least one remains."""
    result: list[Axis] = []
    for axis in axes:
        if result and result[-1].continues_as(axis):
            result[-1] = Axis(result[-1].length * axis.length, result[-1].strides)
        elif axis.length != 1:
            result.append(axis)
    return result or [Axis(1, (0,) * tensors)]


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


@record
class Access:
    """A kernel addresses a tensor in vectors: their elements lie `step` apart, and the vectors `strides` apart."""

    tensor: TensorOrScalar
    vector: int
    step: int
    strides: Shape
    is_aligned_by_kernel: bool = False

    @classmethod
    def of(
        cls, tensor: TensorOrScalar, number: int, vector: Axis, axes: Iterable[Axis], is_aligned: bool = False
    ) -> "Access":
        strides = tuple(axis.strides[number] if axis.length > 1 else 0 for axis in axes)
        return cls(tensor, vector.length, vector.strides[number], strides, is_aligned)

    @property
    def width(self) -> int:
        """Returns the number of elements that one load or store can move."""
        if isinstance(self.tensor, Scalar) or self.step != 1:
            return 1
        aligned = max(1, self.tensor.alignment // self.tensor.dtype.itemsize)
        widest = math.gcd(self.vector, max(1, WIDEST_ACCESS // self.tensor.dtype.itemsize))
        return widest if self.is_aligned_by_kernel else math.gcd(widest, aligned, *self.strides)

    def accessor(self, index: int, value: Definition, stored: Definition | None = None) -> str:
        if isinstance(self.tensor, Scalar):
            return template("Accessor", index, self.tensor.stored_type, value, "SCALAR")
        width = "REPEATED" if self.step == 0 and self.vector > 1 else self.width
        return template("Accessor", index, stored or self.tensor.dtype, value, width)

    def fields(self) -> Struct:
        """Returns its `Strided`, whose strides are in bytes."""
        size = self.tensor.dtype.itemsize
        return {"data": origin(self.tensor), "step": size * self.step, "strides": [size * x for x in self.strides]}


def vector_length(tensor: Tensor, number: int, along: Axis, others: Iterable[Axis], most: int = WIDEST_ACCESS) -> int:
    """Returns the length of the widest vector that one load can move, and that divides both the axis and `most`.

    `number` is the tensor's place among each axis's strides.
    """
    widest = math.gcd(along.length, most, max(1, WIDEST_ACCESS // tensor.dtype.itemsize))
    return Access.of(tensor, number, along.split(widest)[0], others).width


def origin(x: TensorOrScalar) -> Address | Scalar:
    """Returns the `data` of an `Origin` in kernels/core/axes.h: an array's address, or a scalar's value."""
    return Address.of(x.array) if isinstance(x, AddressOf) else x if isinstance(x, Scalar) else Address.of(x)


def counter(number: int, vector: Axis, axes: Iterable[Axis]) -> Struct:
    """Returns a `Strided` with no data, whose offsets count positions."""
    return {"data": 0, "step": vector.strides[number], "strides": [axis.strides[number] for axis in axes]}


def unused_tensor(rank: int) -> Struct:
    return {"data": 0, "step": 0, "strides": [0] * rank}


def positions(shape: Shape, counted: Sequence[int]) -> Tensor:
    """Returns a tensor whose offsets are each element's row-major position within the `counted` axes."""
    packed = Tensor.packed("positions", 0, I64, tuple(n if axis in counted else 1 for axis, n in enumerate(shape)))
    return packed.broadcast_to(shape)


@functools.lru_cache(256)
def divisor(value: int) -> Struct:
    """Returns a `Divisor`. Its multiplier is Granlund and Montgomery's, for dividends under 2^31."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    return {"value": value, "multiplier": (2**shift - value << 32) // value + 1, "shift": shift}


def divisors(lengths: Iterable[int]) -> Struct:
    """Returns the `Axes` of these lengths, which are listed innermost first."""
    return {"lengths": list(map(divisor, lengths))}


def index_type(count: int) -> str:
    """Returns the C++ type in which a kernel counts that many things."""
    return "u32" if count <= MAX_SHORT_INDEX else "u64"


def have_short_offsets(tensors: Iterable[TensorOrScalar | None]) -> bool:
    return all(x.span[1] - x.span[0] <= MAX_SHORT_INDEX for x in tensors if isinstance(x, Tensor))


class Grid(NamedTuple):
    blocks: int
    index_type: str

    @classmethod
    def of(cls, blocks: int, threads: int, *counts: int) -> "Grid":
        """Returns the grid for that many blocks. The kernel's `Index` type must reach each of the `counts`."""
        most = MAX_GRID_THREADS // threads
        return cls(min(blocks, most), index_type(max(counts)) if blocks <= most else "u64")

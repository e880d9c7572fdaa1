"""The arithmetic of strided views: how they compose, and whether they overlap."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ckcupy.ops.strided import Axis, joined
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.tensors import Shape, Tensor, packed_strides

MAX_OVERLAP_WORK = 1000  # the candidates that NumPy may try, after which two views are assumed to overlap

_NO_BYTES = np.empty((), "V0")  # a view of this may have any strides, since reading it touches no memory
_ONE_BYTE = np.empty((), BYTE)


class Layout(NamedTuple):
    """Says where an array's elements lie in a buffer. Strides count elements, and are 0 along an axis of length 1."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, shape: Sequence[int], strides: Iterable[int], offset: int = 0) -> "Layout":
        if 0 in shape:
            return cls(tuple(shape), (0,) * len(shape))
        return cls(tuple(shape), tuple([x if n > 1 else 0 for n, x in zip(shape, strides, strict=True)]), offset)

    @classmethod
    def packed(cls, shape: Shape, order: Shape | None = None) -> "Layout":
        """Returns the layout of a new array, whose axes lie in memory in that order, the outermost first."""
        return cls.of(shape, packed_strides(shape, order))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """Returns the number of elements, not counting the repetitions along a broadcast axis."""
        return math.prod([n for n, stride in zip(self.shape, self.strides, strict=True) if stride or not n])

    @property
    def span(self) -> tuple[int, int]:
        """Returns the offset of its lowest element, and that of the end of its highest."""
        low, high = self._tensor.span
        return self.offset + low, self.offset + high

    @property
    def memory_order(self) -> Shape:
        return self._tensor.memory_order

    @property
    def overlaps_itself(self) -> bool:
        return self._tensor.overlaps_itself()

    @property
    def is_dense(self) -> bool:
        """Tells whether its elements fill their span, each once."""
        low, high = self.span
        return high - low == self.size and not self.overlaps_itself

    @property
    def _tensor(self) -> Tensor:
        return Tensor("an array", 0, BYTE, self.shape, self.strides)

    def broadcast_to(self, shape: Shape) -> "Layout":
        if shape == self.shape:
            return self
        return Layout.of(shape, self._tensor.broadcast_to(shape).strides, self.offset)

    def viewed(self, view: Callable[[Any], Any]) -> Any:
        """Returns the layout of the view, or the list of views, that a NumPy function makes of such an array."""
        array = as_strided(_NO_BYTES, self.shape, self.strides)

        def layout_of(x: Any) -> Layout:
            moved = _address(x) - _address(array) if isinstance(x, np.ndarray) else 0
            return Layout.of(x.shape, x.strides, self.offset + moved)

        views = view(array)
        return list(map(layout_of, views)) if isinstance(views, list | tuple) else layout_of(views)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """Returns the same elements in another shape, or None if that takes a copy."""
        return Layout.packed(shape).through(Layout.packed(self.shape), self)

    def through(self, frame: "Layout", other: "Layout") -> "Layout | None":
        """Returns the same view of `other` as this is of `frame`. Those two have one shape.

        It returns None if this has elements that `frame` lacks, or if no strides describe that view of `other`.
        """
        if self == frame:
            return other
        if not self.size or not frame.size:
            return None if self.size else Layout.of(self.shape, self.strides)
        frame, other = _ascending(frame, other)
        pairs = sorted(zip(frame.strides, other.strides, frame.shape, strict=True))
        axes = joined((Axis(length, (own, others)) for own, others, length in pairs), 2)[::-1]
        first = _coordinates(self.offset - frame.offset, axes)
        seconds = [_coordinates(self.offset + stride - frame.offset, axes) for stride in self.strides]
        if first is None or None in seconds:
            return None
        steps = [[y - x for x, y in zip(first, second or (), strict=True)] for second in seconds]
        for number, axis in enumerate(axes):
            moves = [step[number] * (length - 1) for step, length in zip(steps, self.shape, strict=True)]
            lowest, highest = (first[number] + sum(end(move, 0) for move in moves) for end in (min, max))
            if lowest < 0 or highest >= axis.length:
                return None

        def in_other(coordinates: Sequence[int]) -> int:
            return sum(x * axis.strides[1] for x, axis in zip(coordinates, axes, strict=True))

        return Layout.of(self.shape, map(in_other, steps), other.offset + in_other(first))

    def overlaps(self, other: "Layout") -> bool:
        (low, high), (other_low, other_high) = self.span, other.span
        if high <= other_low or other_high <= low:
            return False
        try:
            return bool(np.shares_memory(self._as_bytes(), other._as_bytes(), MAX_OVERLAP_WORK))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def border(self, inside: "Layout") -> "list[Layout] | None":
        """Returns views of all its elements around a box, or None if `inside` is no box of it.

        Two opposite sides of the same thickness form one view.
        """
        rest, sides = _ascending(self, self)[0], []
        order = sorted(range(len(rest.shape)), key=lambda axis: -rest.strides[axis])
        axes = [Axis(rest.shape[axis], (rest.strides[axis],)) for axis in order]
        low, high = inside.span
        first, last = (_coordinates(corner - rest.offset, axes) for corner in (low, high - 1))
        if first is None or last is None or any(map(int.__gt__, first, last)):
            return None
        for axis, start, end in zip(order, first, (x + 1 for x in last), strict=True):
            before, after = rest.sliced(axis, 0, start), rest.sliced(axis, end, rest.shape[axis])
            both = Layout.of((2, *before.shape), (after.offset - before.offset, *before.strides), before.offset)
            sides += [both] if before.shape == after.shape else [before, after]
            rest = rest.sliced(axis, start, end)
        is_box = rest.size == inside.size and inside.through(rest, rest) is not None
        return [side for side in sides if side.size] if is_box else None

    def sliced(self, axis: int, start: int, end: int) -> "Layout":
        shape = (*self.shape[:axis], end - start, *self.shape[axis + 1 :])
        return Layout.of(shape, self.strides, self.offset + start * self.strides[axis])

    def _as_bytes(self) -> Any:
        """Returns an array that has these addresses, and that must never be read."""
        return as_strided(_ONE_BYTE, (2, *self.shape), (self.offset, *self.strides))[1, ...]


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _ascending(frame: Layout, other: Layout) -> tuple[Layout, Layout]:
    """Reverses two layouts of one shape along each axis on which the first one's stride is negative."""
    signs = [-1 if stride < 0 else 1 for stride in frame.strides]

    def reversed_(x: Layout) -> Layout:
        moved = sum(stride * (n - 1) for stride, n, sign in zip(x.strides, x.shape, signs, strict=True) if sign < 0)
        return Layout(x.shape, tuple(map(int.__mul__, x.strides, signs)), x.offset + moved)

    return (reversed_(frame), reversed_(other)) if -1 in signs else (frame, other)


def _coordinates(offset: int, axes: Sequence[Axis]) -> list[int] | None:
    """Returns the place of the element at that offset, by each axis's first stride. The outermost axis comes first."""
    coordinates = []
    for length, (stride, *_) in axes:
        coordinate, offset = divmod(offset, stride) if stride else (0, offset)
        if not 0 <= coordinate < length:
            return None
        coordinates.append(coordinate)
    return None if offset else coordinates

"""Cuts a copy into patches or tiles. The destination is contiguous along the columns, and the source along the rows."""

import functools
import math
from collections.abc import Sequence
from typing import cast

from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.strided import Access, Axis, TensorOrScalar, axes_of, merged
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.program import Definition, Part, template
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, next_power_of_two

DESTINATION = 0
ROW, COLUMN = -2, -1  # two strides are added to each axis, which count an item's place
MAX_SHORT_SIDE = 8  # elements; a patch spans such a side whole
BROADCAST_ROWS = 4  # of a patch, which share one load of each operand that is broadcast down them
MAX_PATCH_BYTES, MAX_VECTOR_BYTES = 256, 64
WAVE_PATCHES = 4, 8  # across and down; then waves follow the destination (H200, 16384² in f16: 8% over the source)
TILE_BYTES, TILE_SIDE = 16384, 64
LEAST_TILE_ELEMENTS, MAX_TILE_ELEMENTS = 1024, 4096


@record
class Tiling:
    """Each item is `down` x `across` elements of a matrix that has `rows` x `columns`. `axes` number the items."""

    down: Axis
    across: Axis
    rows: int
    columns: int
    axes: list[Axis]
    lead: int = 0  # the columns, at the start of each row, that lie before the arrays


class Sides:
    """Sorts a copy's axes into `columns`, the destination's innermost; `rows`, the next best; and the `rest`."""

    def __init__(self, tensors: Sequence[TensorOrScalar], source: int) -> None:
        """Takes the destination and then the other tensors, and the number of the one whose reads matter most."""
        self.tensors, self.source = tensors, source
        self.sizes = tensors[DESTINATION].dtype.itemsize, tensors[source].dtype.itemsize
        padded = [*self.tensors, None, None]
        columns, *rest = merged(axes_of(cast(Tensor, tensors[DESTINATION]).shape, padded), DESTINATION, len(padded))

        def in_source(axis: Axis) -> float:
            return abs(axis.strides[self.source]) or math.inf

        self.is_transposing = any(in_source(axis) < in_source(columns) < math.inf for axis in rest)
        # If both run the same way but not for long, the rows are the destination's next axis, and the source's follows.
        self._is_shuffling = bool(rest) and not self.is_transposing and columns.length * min(self.sizes) < LINE_BYTES
        rows = min(rest, key=in_source) if self.is_transposing else rest[0] if self._is_shuffling else None
        self.rest = sorted((axis for axis in rest if axis is not rows), key=in_source if rows else lambda _: 0)
        self.columns = counting(columns, COLUMN)
        self._uncounted_rows = rows or Axis(1, (0,) * len(padded))
        self.rows = counting(self._uncounted_rows, ROW)

    def in_vectors(self) -> Tiling:
        """Cuts the copy into vectors. A thread takes several rows, if its vectors are narrow or share operands."""
        destination, source = self.sizes
        widest = min(WIDEST_ACCESS // destination, MAX_VECTOR_BYTES // source)
        others = [self.rows, *self.rest]
        is_long = self.columns.length * destination >= LINE_BYTES
        candidate = self.columns.split(widest if is_long else math.gcd(widest, self.columns.length))[0]
        across, vectors = self.columns.split(Access.of(self.tensors[DESTINATION], DESTINATION, candidate, others).width)
        rows, rest, height = self.rows, self.rest, min(widest // across.length, MAX_SHORT_SIDE)
        if self.is_transposing:
            return self._in_gathered_vectors(across, vectors, height)
        if height == 1 and rows.length == 1 and rest and self._has_wide_broadcasts(rest[0]):
            rows, rest, height = counting(rest[0], ROW), rest[1:], BROADCAST_ROWS
        if height > 1 and rows.length == 1 and rest:
            first_long = max(rest, key=lambda axis: min(axis.length, height))
            rows, rest = counting(first_long, ROW), [axis for axis in rest if axis is not first_long]
            height = min(height, rows.length)
        down, patches = rows.split(height if rows.length >= height else 1)
        axes = [vectors, *([patches] if rows.length > 1 else []), *rest]
        if self._is_shuffling and rest:
            near_rows = 2 * LINE_BYTES // (self.columns.length * destination * down.length)
            near, far = patches.split(max(1, min(patches.length, near_rows)))
            axes = [vectors, near, rest[0], far, *rest[1:]]
        return Tiling(down, across, rows.length, self.columns.length, axes)

    def _has_wide_broadcasts(self, rows: Axis) -> bool:
        """Tells whether the operands that all rows share are more to load than the source and the destination."""
        strides = zip(self.tensors, self.columns.strides, rows.strides, strict=False)
        shared = sum(x.dtype.itemsize for x, across, down in strides if across and not down)
        return shared > sum(self.sizes) and rows.length >= BROADCAST_ROWS**2

    def _in_gathered_vectors(self, across: Axis, vectors: Axis, height: int) -> Tiling:
        """Gives a thread the same vector of several matrices, in such a way that the lanes' stores are neighbours."""
        line_bytes = self.columns.length * self.sizes[0]
        following = min([self._uncounted_rows, *self.rest], key=lambda axis: abs(axis.strides[DESTINATION]))
        is_interleaved = following is not self._uncounted_rows and line_bytes < LINE_BYTES
        matrices = following if is_interleaved else max(self.rest, key=lambda axis: axis.length, default=None)
        if not matrices or not (is_interleaved or 1 < height <= matrices.length):
            down, rows = self.rows.split(1)
            return Tiling(down, across, rows.length, self.columns.length, [vectors, rows, *self.rest])
        down, patches = counting(matrices, ROW).split(height if height <= matrices.length else 1)
        axes = [vectors]
        if is_interleaved:  # the destination's short lines are continued by the next matrix, and not by the next row
            near, patches = _cut(patches, max(1, LINE_BYTES // (line_bytes * down.length)))
            axes.append(near)
        axes += [self._uncounted_rows, *(patches if axis is matrices else axis for axis in self.rest)]
        return Tiling(down, across, matrices.length, self.columns.length, axes)

    def in_patches(self, most_bytes: int = MAX_PATCH_BYTES) -> Tiling:
        """Cuts the copy into patches that a thread transposes in registers. A wave takes a rectangle of them."""
        destination, source = self.sizes
        width, height = (
            side.length if side.length <= MAX_SHORT_SIDE else min(WIDEST_ACCESS // size, MAX_SHORT_SIDE)
            for side, size in ((self.columns, destination), (self.rows, source))
        )
        if self.rows.length <= MAX_SHORT_SIDE < self.columns.length:  # narrow stores coalesce only between lanes
            across, others = self.columns.split(width)[0], [self.rows, *self.rest]
            width = Access.of(self.tensors[DESTINATION], DESTINATION, across, others).width
        while width * height * max(self.sizes) > most_bytes:
            width, height = (width, -(-height // 2)) if height >= width else (-(-width // 2), height)
        (across, columns), (down, rows) = self.columns.split(width), self.rows.split(height)
        (near_columns, columns), (near_rows, rows) = (
            _cut(*pair) for pair in zip((columns, rows), WAVE_PATCHES, strict=True)
        )
        axes = [axis for axis in (near_columns, near_rows, columns, rows) if axis.length > 1] + self.rest or [rows]
        return Tiling(down, across, self.rows.length, self.columns.length, axes)

    def in_tiles(self) -> Tiling:
        """Cuts the copy into tiles for shared memory. A small matrix gets a smaller tile."""
        width, height = (next_power_of_two(side.length) for side in (self.columns, self.rows))
        area = max(LEAST_TILE_ELEMENTS, width * height)
        area = min(area, MAX_TILE_ELEMENTS, TILE_BYTES // self.tensors[1].dtype.itemsize)
        width, height = min(TILE_SIDE, width), min(TILE_SIDE, height)
        width, height = (width, area // width) if width <= height else (area // height, height)
        (across, columns), (down, rows) = self.columns.split(width), self.rows.split(height)
        return Tiling(down, across, self.rows.length, self.columns.length, [rows, columns, *self.rest])


@functools.lru_cache(16)
def sides_of(problem: CopyProblem) -> Sides:
    source = max(problem.elementwise_reads, key=lambda x: x.span[1] - x.span[0])
    return Sides([problem.destination, *problem.inputs], 1 + problem.inputs.index(source))


@record
class PatchAccess:
    """This describes a `PatchAccessor` and its `PatchTensor`, of kernels/copy/patch.h."""

    vectors: Access
    line_step: int
    is_down: bool
    is_joined: bool

    @classmethod
    def of(cls, tensor: TensorOrScalar, number: int, tiling: Tiling) -> "PatchAccess":
        down, across = (abs(axis.strides[number]) for axis in (tiling.down, tiling.across))
        is_down = number != DESTINATION and tiling.down.length > 1 and 0 < down < across
        vector, lines = (tiling.down, tiling.across) if is_down else (tiling.across, tiling.down)
        vectors = Access.of(tensor, number, vector, tiling.axes)
        is_joined = vectors.step == 1 and lines.strides[number] == vector.length
        return cls(
            replace(vectors, vector=vector.length * lines.length) if is_joined else vectors,
            lines.strides[number] if lines.length > 1 else 0,
            is_down,
            is_joined,
        )

    @property
    def _aligned(self) -> Access:
        return (
            self.vectors if self.is_joined else replace(self.vectors, strides=(*self.vectors.strides, self.line_step))
        )

    @property
    def bytes_at_once(self) -> int:
        return self._aligned.width * self.vectors.tensor.dtype.itemsize

    def part(self, index: int, value: Definition, tiling: Tiling) -> Part:
        sizes, vectors = (tiling.down.length, tiling.across.length), self._aligned.accessor(index, value)
        fields = {**self.vectors.fields(), "line_step": self.line_step * self.vectors.tensor.dtype.itemsize}
        kind = self.is_down, self.is_joined, tiling.down.length > 1 and not self.line_step
        return Part(template("PatchAccessor", vectors, *sizes, *kind), fields, "copy/patch.h")


def _cut(axis: Axis, most: int) -> tuple[Axis, Axis]:
    """Splits an axis into nearly equal pieces of at most that length."""
    return axis.split(ceil_div(axis.length, ceil_div(axis.length, most)))


def counting(axis: Axis, counter: int) -> Axis:
    """Returns the axis as one whose steps count in `ROW` or in `COLUMN`."""
    strides = list(axis.strides)
    strides[counter] = 1
    return Axis(axis.length, tuple(strides))

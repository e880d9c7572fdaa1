"""Cuts a stencil into patches that are aligned in its first output, and finds the views that can share their loads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckcupy.fusion.operations.problems import ElementwiseProblem
from ckcupy.ops.copy.tiling import COLUMN, ROW, PatchAccess, Tiling, counting
from ckcupy.ops.strided import Axis, TensorOrScalar, axes_of, merged
from ckcupy.runtime.dtypes import INDEX, DType
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor

LEAST_COLUMNS = 16
MAX_WIDTH = 8  # elements of a patch's row
MAX_SHIFT = 8  # rows or columns between views that share their loads


class Shift(NamedTuple):
    """A view lies `down` rows and `across` columns from element `anchor` of its buffer, which is aligned to `width`."""

    group: int  # the number of the first view with that anchor
    anchor: int
    width: int
    down: int
    across: int


class Stencil:
    """An elementwise problem with its axes merged. Each has the strides of the outputs, and then of the inputs."""

    def __init__(self, problem: ElementwiseProblem) -> None:
        self._problem, self._tensors = problem, [*problem.outputs, *problem.inputs]
        first, padded = problem.outputs[0], [*self._tensors, None, None]
        self._columns, *self._others = merged(axes_of(first.shape, padded), 0, len(padded))
        self._rows = self._others[0] if self._others else Axis(1, (0,) * len(padded))
        self.width = self._widest(0, first, MAX_WIDTH)
        self.lead = first.offset // first.dtype.itemsize % self.width
        if any(
            isinstance(x, Tensor) and x.dtype == INDEX and self._start(n, x) < 0 for n, x in enumerate(self._tensors)
        ):
            self.width, self.lead = 1, 0  # a range has no elements before its first
        self._shifts: dict[int, Shift] = {}
        for number, x in enumerate(problem.inputs, len(problem.outputs)):
            if isinstance(x, Tensor) and x.dtype != INDEX and self._columns.strides[number] == 1:
                self._shifts[number] = self._shift(number, x)

    @property
    def has_shifts(self) -> bool:
        """Tells whether its rows are long and contiguous, and some of its views are unaligned or share a buffer."""
        is_shifted = self.lead or any(x.across or x.group != number for number, x in self._shifts.items())
        return bool(is_shifted) and self._columns.strides[0] == 1 and self._columns.length >= LEAST_COLUMNS

    def loaded_lines(self, rows: int) -> int:
        """Returns the number of rows of all its views that a thread loads for a patch of so many."""
        return len({(x.group, x.down + row) for x in self._shifts.values() for row in range(rows)})

    def tiling(self, rows: int) -> Tiling:
        columns = counting(self._columns._replace(length=self._columns.length + self.lead), COLUMN)
        across, vectors = columns.split(self.width)
        down, patches = counting(self._rows, ROW).split(rows if rows <= self._rows.length else 1)
        axes = [vectors, *([patches] if self._others else []), *self._others[1:]]
        return Tiling(down, across, self._rows.length, columns.length, axes, self.lead)

    def parts(self, tiling: Tiling) -> tuple[list[Part], list[Part]]:
        """Returns the patch accessors of the outputs, and those of the inputs."""
        formula, first_input = self._problem.formula, len(self._problem.outputs)
        outputs = [self._plain(number, number, value, tiling) for number, value in enumerate(formula.results)]
        inputs = [
            (self._shifted if number in self._shifts else self._plain)(number, number - first_input, value, tiling)
            for number, value in enumerate(formula.inputs, first_input)
        ]
        return outputs, inputs

    def _widest(self, number: int, x: Tensor, most: int) -> int:
        return math.gcd(most, WIDEST_ACCESS // x.dtype.itemsize, *(axis.strides[number] for axis in self._others))

    def _start(self, number: int, x: Tensor) -> int:
        """Returns the element of its buffer at which a tensor's first patch starts."""
        return x.offset // x.dtype.itemsize - self.lead * self._columns.strides[number]

    def _shift(self, number: int, x: Tensor) -> Shift:
        start, pitch = self._start(number, x), self._rows.strides[number]
        for other, (group, anchor, width, _, _) in self._shifts.items():
            first: TensorOrScalar = self._tensors[other]
            if group == other and isinstance(first, Tensor) and (first.buffer, first.strides) == (x.buffer, x.strides):
                down = round((start - anchor) / pitch) if pitch else 0
                if abs(down) <= MAX_SHIFT and abs(across := start - anchor - down * pitch) <= MAX_SHIFT + width:
                    return Shift(group, anchor, width, down, across)
        width = self._widest(number, x, self.width)
        return Shift(number, start - start % width, width, 0, start % width)

    def _plain(self, number: int, index: int, value: DType, tiling: Tiling) -> Part:
        x = self._tensors[number]
        if isinstance(x, Tensor):
            offset = self._start(number, x) * x.dtype.itemsize
            x = replace(
                x, offset=offset, alignment=x.alignment if x.dtype == INDEX else math.gcd(offset, WIDEST_ACCESS)
            )
        return PatchAccess.of(x, number, tiling).part(index, value, tiling)

    def _shifted(self, number: int, index: int, value: DType, tiling: Tiling) -> Part:
        x, (group, anchor, width, down, across) = self._tensors[number], self._shifts[number]
        assert isinstance(x, Tensor)
        size, first_input = x.dtype.itemsize, number - index
        same_row: Sequence[int] = [
            each.across for each in self._shifts.values() if (each.group, each.down) == (group, down)
        ]
        sizes, window = (tiling.down.length, self.width), (min(same_row), max(same_row) + self.width)
        fields: Struct = {
            "data": Address(x.buffer, anchor * size),
            "step": size,
            "strides": [axis.strides[number] * size for axis in tiling.axes],
            "line_step": self._rows.strides[number] * size,
        }
        accessor = template(
            "ShiftedAccessor", group - first_input, x.dtype, value, *sizes, width, down, across, *window
        )
        return Part(accessor, fields, "copy/shifted.h")

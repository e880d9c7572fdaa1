"""A convolution as the kernels see it. Images have the axes (group, image, row, column, channel)."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from ckcupy.epilogues.codegen import TypedFormula, identity
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand
from ckcupy.ops.conv.phases import Phase, Places, holes, phases
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.repack import SUMS_SLOT, free_slot
from ckcupy.ops.reduce.operators import ReduceOp
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.windows import WindowDim, described
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up, spelled

ROW, COLUMN = 2, 3
TAP_ROW, TAP_COLUMN = 1, 2
MAX_THIN_COLUMNS = 64


class Decomposition(NamedTuple):
    """Dense convolutions, and then sums, which between them write every result."""

    gemms: tuple[ImplicitGemm, ...]
    reductions: tuple[ReduceProblem, ...] = ()
    workspace: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class ConvProblem:
    images: Tensor  # the input; or going backward, the gradient of the output
    taps: Tensor  # (group, tap row, tap column, the result's channel, the images' channel)
    window_dims: tuple[WindowDim, WindowDim]  # of the forward convolution
    is_backward: bool
    ab_dtype: DType
    acc_dtype: DType
    results: Results
    accumulates: bool  # so that the epilogue's last operand is the result

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.images, self.taps

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.results.epilogue.arrays

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return self.results.outputs

    @property
    def summary(self) -> str:
        groups, direction = self.taps.shape[0], "backward" if self.is_backward else "forward"
        sizes = f"{spelled(self.images.shape[1:])} to {spelled(self.writes[0].shape[1:])}"
        return f"{self.ab_dtype} conv {direction} {sizes}, {described(self.window_dims)}, groups {groups}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return (self.results.epilogue.formula,)

    @property
    def work(self) -> int:
        down, across = self.window_dims
        return max(self.images.shape[1] * down.outputs * across.outputs * self.taps.size, self.writes[0].size)

    @cached_property
    def bytes(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in (*self.reads, *self.writes))

    @cached_property
    def decompositions(self) -> list[Decomposition]:
        if not self.taps.size or not self.writes[0].size:
            return [Decomposition((), (self._sum_of_nothing(lambda x: x),))]
        if not self.is_backward:
            return [Decomposition((self._gemm(self.taps, self.window_dims, self.results),))]
        in_phases = self._in_phases()
        return [in_phases, *([] if in_phases.reductions else self._across_then_down())]

    def _in_phases(self) -> Decomposition:
        down, across = self.window_dims
        gemms = tuple(
            self._gemm(
                column.taps(row.taps(self.taps, TAP_ROW), TAP_COLUMN),
                (row.dim, column.dim),
                self.results.map(partial(row.places, axis=ROW)).map(partial(column.places, axis=COLUMN)),
            )
            for row, column in itertools.product(phases(down), phases(across))
        )
        reached = (Places(row.first, row.dim.outputs, row.period) for row in phases(down))
        unreached = [
            *itertools.product(holes(down), [Places(0, across.length, 1)]),
            *itertools.product(reached, holes(across)),
        ]
        return Decomposition(gemms, tuple(self._sum_of_nothing(partial(_rectangle, *places)) for places in unreached))

    def _across_then_down(self) -> list[Decomposition]:
        """For a result with few channels, where each pixel that is loaded would feed too few sums.

        The filter's rows become more channels of a convolution along the images' rows alone. Its wide sums go to a
        workspace, from which each result adds up those of its taps.
        """
        groups, tap_rows, _, channels, _ = self.taps.shape
        rows = phases(self.window_dims[0])
        top = min((row.dim.taps - 1) * row.dim.dilation - row.dim.before for row in rows)
        height = max(row.dim.outputs - row.dim.before for row in rows) - top
        pitch = round_up(tap_rows * channels, WIDEST_ACCESS // self.acc_dtype.itemsize)
        shape = groups, self.images.shape[1], height, self.window_dims[1].length, pitch
        partials = Tensor.packed("the workspace", SUMS_SLOT, self.acc_dtype, shape)
        if tap_rows == 1 or pitch > MAX_THIN_COLUMNS or partials.span[1] > 1.75 * self.bytes:
            return []

        def filters(tap_columns: int) -> Tensor:
            """They are as many as the workspace has channels. Those past the last give sums that nobody reads."""
            shape = groups, 1, tap_columns, pitch, self.taps.shape[4]
            return Tensor.packed(self.taps.name, free_slot(()), self.ab_dtype, shape)

        def across(column: Phase) -> ImplicitGemm:
            taps = column.taps(self.taps, TAP_COLUMN).permuted((0, 2, 1, 3, 4))
            lines = filters(taps.shape[1])
            by_group, _, *within_group = lines.split(3, tap_rows, channels).strides
            copy = replace(lines, shape=taps.shape, strides=(by_group, *within_group))
            window_dims = WindowDim(self.images.shape[ROW], 1, 1, 1, -top, 0, height), column.dim
            results = Results(column.places(partials, COLUMN), None, Epilogue(identity(self.acc_dtype), ()))
            return replace(self._gemm(lines, window_dims, results), copies=(lower_copy(taps, copy, None),))

        def down(row: Phase) -> ReduceProblem:
            terms = partials.sliced(ROW, -row.dim.before - top, row.dim.outputs).split(4, tap_rows, channels)
            terms = row.taps(terms, 4).permuted((0, 1, 2, 3, 5, 4))
            slant = terms.strides[-1] + row.dim.dilation * partials.strides[ROW]
            terms = replace(terms, strides=(*terms.strides[:-1], slant))
            return self._sum(terms, self.results.map(partial(row.places, axis=ROW)))

        columns = phases(self.window_dims[1])
        workspace = partials, filters(max(column.dim.taps for column in columns))
        return [Decomposition(tuple(map(across, columns)), tuple(map(down, rows)), workspace)]

    def _gemm(self, taps: Tensor, window_dims: tuple[WindowDim, WindowDim], results: Results) -> ImplicitGemm:
        (e,), (formula, operands) = results.outputs, results.epilogue.map(lambda x: Matrix.of(x, 3))
        a, b = Im2colOperand.over(self.images, *window_dims), FilterOperand.of(taps)
        return ImplicitGemm(a, b, Matrix.of(e, 3), self.ab_dtype, self.acc_dtype, formula, operands)  # type: ignore[arg-type]

    def _sum_of_nothing(self, part: Callable[[Tensor], Tensor]) -> ReduceProblem:
        """The result stands in for the terms, which are never read, and so lends the kernel its layout."""
        results = self.results.map(part)
        (e,) = results.outputs
        return self._sum(replace(e, shape=(*e.shape, 0), strides=(*e.strides, 0)), results)

    def _sum(self, terms: Tensor, results: Results) -> ReduceProblem:
        """Over the last axis."""
        last, reduce_op = terms.ndim - 1, ReduceOp("Sum", self.acc_dtype)
        spread = results.map(lambda x: x.with_new_axis(last).broadcast_to(terms.shape))
        return ReduceProblem(
            terms.shape, (last,), (terms,), identity(self.acc_dtype), reduce_op, 1.0, spread, is_linear=False
        )


def _rectangle(rows: Places, columns: Places, x: Tensor) -> Tensor:
    return rows.of(columns.of(x, COLUMN), ROW)

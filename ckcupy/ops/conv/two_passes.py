"""Computes the gradient of images with few channels in two passes: along W, and then along the outer axes.

The filter's taps along H, and along a volume's D, become more output channels of a convolution along W alone. Its
accumulators go to the workspace, from which reductions along the outer axes add those of each result's taps.
"""

import itertools
import math
from functools import partial

from ckcupy.ops.conv.phases import FIRST_SPATIAL, FIRST_TAPS, Phase, phases
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.copy.problem import CopyProblem, lower_copy
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.windows import WindowDim, WindowDims
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

MAX_THIN_COLUMNS = 64  # the channels times the filter's rows
MAX_WORKSPACE_GROWTH = 1.75  # over the problem's bytes


class TwoPasses:
    """Makes the parts of both passes. The first writes zeros for the rows that the second reads outside the image."""

    def __init__(self, problem: ConvProblem) -> None:
        self._problem, self._outer = problem, len(problem.window_dims) - 1
        groups, *self._outer_taps, _, self._channels, _ = problem.taps.shape
        self._phases = list(map(phases, problem.window_dims[:-1]))
        self._dims = list(map(_reached, self._phases, problem.images.shape[FIRST_SPATIAL:]))
        self._columns = math.prod(self._outer_taps) * self._channels
        pitch = round_up(self._columns, WIDEST_ACCESS // problem.acc_dtype.itemsize)
        pixels = *(dim.outputs for dim in self._dims), problem.window_dims[-1].length
        shape = groups, problem.images.shape[1], *pixels, pitch
        self._sums = Tensor.packed("the workspace", "sums along W", problem.acc_dtype, shape)

    @property
    def may_pay(self) -> bool:
        """Tells whether the channels are few, the outer axes have several taps, and the workspace stays small."""
        problem = self._problem
        copied = [x for x in problem.writes if x.is_in_workspace]
        copied += [] if Matrix.of(problem.images).has_aligned_rows(WIDEST_ACCESS) else [problem.images]
        fits = sum(x.distinct_bytes for x in (self._sums, *copied)) <= MAX_WORKSPACE_GROWTH * problem.bytes
        return fits and self._columns > self._channels and self._outer_taps[-1] * self._channels <= MAX_THIN_COLUMNS

    def filters(self, column: Phase) -> tuple[Tensor, CopyProblem]:
        """Returns one filter for each channel of the workspace, padding included, and the copy that makes them."""
        problem, along_w = self._problem, FIRST_TAPS + self._outer
        taps = column.taps(problem.taps, along_w)
        taps = taps.permuted((0, along_w, *range(FIRST_TAPS, along_w), along_w + 1, along_w + 2))
        shape = taps.shape[0], *(1,) * self._outer, taps.shape[1], self._sums.shape[-1], taps.shape[-1]
        filters = Tensor.packed(taps.name, "filters along W", problem.ab_dtype, shape)
        strides = self._by_taps(filters, along_w + 1).strides
        return filters, lower_copy(taps, replace(filters, shape=taps.shape, strides=(strides[0], *strides[along_w:])))

    def window_dims(self, column: Phase) -> WindowDims:
        return *self._dims, column.dim

    def to_sums(self, column: Phase) -> Epilogue:
        """Returns the epilogue that stores one phase of the first pass in the workspace."""
        return Epilogue.plain(self._problem.acc_dtype, column.pixels(self._sums, FIRST_SPATIAL + self._outer))

    def reductions(self) -> list[ReduceProblem]:
        return list(map(self._reduction, itertools.product(*self._phases)))

    def _reduction(self, sides: tuple[Phase, ...]) -> ReduceProblem:
        """Returns the sum for one phase of each outer axis. Its terms lie on a diagonal of taps and pixels."""
        first_taps, epilogue = self._sums.ndim - 1, self._problem.epilogue
        terms = self._by_taps(self._sums, first_taps)
        for axis, (side, reached) in enumerate(zip(sides, self._dims, strict=True)):
            pixels, taps = FIRST_SPATIAL + axis, first_taps + axis
            terms = side.taps(terms.sliced(pixels, reached.before - side.dim.before, side.dim.outputs), taps)
            strides = list(terms.strides)
            strides[taps] += side.dim.dilation * self._sums.strides[pixels]
            terms, epilogue = replace(terms, strides=tuple(strides)), epilogue.map(partial(side.pixels, axis=pixels))
        terms = terms.permuted((*range(first_taps), terms.ndim - 1, *range(first_taps, terms.ndim - 1)))
        return ReduceProblem.sum_of_last_axes(terms, self._outer, self._problem.acc_dtype, epilogue)

    def _by_taps(self, x: Tensor, axis: int) -> Tensor:
        """Returns it with the outer taps and the result's channels in place of the workspace's channels."""
        return x.sliced(axis, 0, self._columns).unflattened(axis, (*self._outer_taps, self._channels))


def _reached(sides: list[Phase], length: int) -> WindowDim:
    """Returns a window of one tap, whose outputs are all the rows that some phase reads along one axis."""
    first = min((side.dim.taps - 1) * side.dim.dilation - side.dim.before for side in sides)
    end = max(side.dim.outputs - side.dim.before for side in sides)
    return WindowDim(length, 1, 1, 1, -first, 0, end - first)

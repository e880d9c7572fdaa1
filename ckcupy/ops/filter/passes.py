"""Cuts an image filter into passes over memory, and lays each over the tiles of kernels/filter/filter.hip."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.filter.problem import Correlation, FilterProblem
from ckcupy.ops.strided import Axis, axes_of
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import I64, DType
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import Shape, Tensor, ceil_div, round_up

THREADS, VEC = 256, 4  # in a block, and the neighbouring outputs of a thread
MAX_PIECE = 33  # taps along a row or a column; it is the window of a Gaussian whose sigma is 4
ROW_OVERHEAD = 16  # the pixels that it costs to start a row of the halo, so that wide tiles are preferred
IMAGE, WEIGHTS = 0, 1  # their places among each axis's strides


class FilterAxis(NamedTuple):
    """One of a kernel's axes. Its strides are the image's, the weights', and then the epilogue's."""

    axis: Axis
    taps: int
    before: int
    mode: str

    @property
    def piece(self) -> int:
        """Returns the taps of one piece, if this axis runs along the tile."""
        return ceil_div(self.taps, ceil_div(self.taps, MAX_PIECE))


class Tile(NamedTuple):
    row_threads: int  # the threads along a row
    outputs: int  # the rows of one thread

    @property
    def shape(self) -> tuple[int, int]:
        """Returns its columns and its rows."""
        return self.row_threads * VEC, THREADS // self.row_threads * self.outputs


@record
class Pass:
    """One launch: a correlation, or two separable ones, of which the first runs along the contiguous axis."""

    x: Tensor
    correlations: tuple[Correlation, ...]
    acc_dtype: DType
    epilogue: Epilogue

    @cached_property
    def weights(self) -> Tensor:
        """Returns the first correlation's weights. Those on the host are described as if they were an array."""
        weights, taps, *_ = self.correlations[0]
        return weights if isinstance(weights, Tensor) else Tensor.packed("weights", 0, self.acc_dtype, taps)

    @cached_property
    def axes(self) -> list[FilterAxis]:
        """Returns at least two axes: the columns, which are the most contiguous, then the rows, and then the others."""
        owners = {axis: each for each in self.correlations for axis in each.axes}
        tensors = self.x, self.weights, *self.epilogue.tensors
        found: list[FilterAxis] = []
        axes = axes_of(self.x.shape, tensors)
        for number in _innermost_first(self.x):
            axis = axes[number]
            if owner := owners.get(number):
                found.append(FilterAxis(axis, owner.taps[number], owner.before[number], owner.mode))
            elif axis.length > 1:
                plain = Axis(axis.length, (axis.strides[IMAGE], 0, *axis.strides[WEIGHTS + 1 :]))
                if found and found[-1].taps == 1 and found[-1].axis.continues_as(plain):
                    plain = Axis(found[-1].axis.length * plain.length, found.pop().axis.strides)
                found.append(FilterAxis(plain, 1, 0, "nearest"))
        found += [FilterAxis(Axis(1, (0,) * len(tensors)), 1, 0, "nearest")] * (2 - len(found))
        return [found[0], *sorted(found[1:], key=lambda each: each.taps == 1)]

    @property
    def pieces(self) -> list[int]:
        """Returns into how many pieces the window is cut along each axis."""
        return [ceil_div(each.taps, each.piece) if place < 2 else each.taps for place, each in enumerate(self.axes)]

    def tiles(self, tile: Tile) -> list[int]:
        sides = *tile.shape, *[1] * (len(self.axes) - 2)
        return [ceil_div(each.axis.length, side) for each, side in zip(self.axes, sides, strict=True)]

    def shared_bytes(self, tile: Tile) -> int:
        w, h = self.axes[:2]
        return (math.prod(self._halo(tile)) + (h.piece + 1) * round_up(w.piece, VEC)) * self.acc_dtype.itemsize

    def best_tile(self, chip: Chip, most_outputs: int) -> Tile:
        tiles = (Tile(2**power, outputs) for outputs in (most_outputs, 1) for power in range(THREADS.bit_length()))
        return min(tiles, key=lambda tile: (self.shared_bytes(tile) > chip.shared_bytes, self.cycles(tile, chip)))

    def cycles(self, tile: Tile, chip: Chip) -> float:
        """Returns a rough time, from the pixels that are loaded, those read from shared memory, and the products."""
        (w, h), (columns, rows) = self.axes[:2], self._halo(tile)
        if len(self.correlations) == 1:
            reading = THREADS * (tile.outputs + h.piece - 1) * (VEC + w.piece - 1)
            multiplying = math.prod(tile.shape) * h.piece * w.piece
        else:
            reading = rows * tile.row_threads * (VEC + w.piece - 1) + THREADS * (tile.outputs + h.piece - 1) * VEC
            multiplying = tile.shape[0] * (rows * w.piece + tile.shape[1] * h.piece)
        piece = (columns + ROW_OVERHEAD) * rows / 8 + reading / 32 + multiplying / 128
        return ceil_div(math.prod(self.tiles(tile)), chip.compute_units) * math.prod(self.pieces) * piece

    def _halo(self, tile: Tile) -> tuple[int, int]:
        (columns, rows), (w, h) = tile.shape, self.axes[:2]
        return columns + round_up(w.piece - 1, VEC), rows + h.piece - 1


def passes(problem: FilterProblem) -> Iterator[Pass]:
    """Yields the passes in order. All but the last write to the workspace."""
    x, groups, acc_dtype = problem.x, _grouped(problem), problem.acc_dtype
    order = _innermost_first(x)[::-1]  # of the workspace, so that every pass has the same columns
    for number, group in enumerate(groups[:-1]):
        state, stored = (I64, problem.writes[0].dtype) if problem.truncates else (acc_dtype, acc_dtype)
        partly = Tensor.packed_in_order("the workspace", f"filtered {number % 2}", stored, x.shape, order)
        yield Pass(x, group, acc_dtype, Epilogue.plain(state, partly))
        x = partly
    yield Pass(x, groups[-1], acc_dtype, problem.epilogue)


def _grouped(problem: FilterProblem) -> list[tuple[Correlation, ...]]:
    """Joins the correlation along the contiguous axis to another one, if their order makes no difference."""
    singles = [(each,) for each in problem.correlations]
    pads_with_more_than_zeros = problem.padding != 0 and any(x.mode == "constant" for x in problem.correlations)
    if problem.truncates or pads_with_more_than_zeros or len(singles) < 2:
        return list(singles)
    by_axis = {x.axes[0]: x for x in problem.correlations if x.axes and _fits_one_piece(x)}
    innermost, *outer = _innermost_first(problem.x)
    if innermost not in by_axis or not (partners := [by_axis[axis] for axis in outer if axis in by_axis]):
        return list(singles)
    pair = by_axis[innermost], partners[0]
    return [*(group for group in singles if group[0] not in pair), pair]


def _fits_one_piece(correlation: Correlation) -> bool:
    return isinstance(correlation.weights, tuple) and math.prod(correlation.taps) <= MAX_PIECE


def _innermost_first(x: Tensor) -> Shape:
    """Returns its axes by their strides. Those along which it is broadcast come next, and those of length 1 last."""
    return tuple(sorted(range(x.ndim), key=lambda axis: (x.shape[axis] == 1, abs(x.strides[axis]) or math.inf, -axis)))

"""A pass of an image filter over memory, and what the launches of both filter kernels have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.filter.edges import REPEATING_MODES, edge_fields
from ckcupy.ops.filter.problem import Correlation, FilterProblem, innermost_first
from ckcupy.ops.filter.reductions import merge_launch, operator_list
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce_ops import ReduceOp, WholeReduction
from ckcupy.ops.strided import Axis, Grid, axes_of, divisors, have_short_offsets
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition, Program
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import Tensor, ceil_div

THREADS, VEC = 256, 4  # the most in a block, and the neighbouring outputs of a thread
IMAGE, WINDOW = 0, 1  # their places among each axis's strides


class FilterAxis(NamedTuple):
    """One of a kernel's axes.

    Attributes:
        axis: The result's axis. Its strides are the image's, that from one window of weights to the next, and then the
            epilogue's.
        length: The image's length.
        tap_stride: The distance between the weights of neighbouring taps.
    """

    axis: Axis
    length: int
    taps: int = 1
    tap_stride: int = 0
    before: int = 0
    mode: str = "nearest"

    def fields(self, pixel_bytes: int, reach: int) -> Struct:
        """Returns the `FilterAxis` of kernels/filter/edges.h."""
        edges = edge_fields(self.mode, self.length, self.before, reach)
        return {"outputs": self.axis.length, "step": self.axis.strides[IMAGE] * pixel_bytes, **edges}


class Tile(NamedTuple):
    """The outputs of one block, and the threads and the bytes of shared memory that it has for them."""

    columns: int
    rows: int
    threads: int
    thread_rows: int
    shared_bytes: int


@record
class Pass(ABC):
    """One launch, which applies some of a problem's correlations to `x`. Each kernel has a subclass."""

    problem: FilterProblem
    x: Tensor
    correlations: tuple[Correlation, ...]
    epilogue: Epilogue
    reductions: tuple[WholeReduction, ...] = ()

    @abstractmethod
    def tiles(self, rows: int) -> Sequence[Tile]:
        """Returns the tiles that an instance with so many `rows` can choose from."""

    @abstractmethod
    def tile_cycles(self, tile: Tile) -> float:
        """Returns a rough time for one tile."""

    @abstractmethod
    def launch(self, tile: Tile, chip: Chip) -> Launch: ...

    @cached_property
    def weights(self) -> Tensor:
        """Returns the first correlation's weights. Those on the host are described as if they were an array."""
        weights, taps, *_ = self.correlations[0]
        return weights if isinstance(weights, Tensor) else Tensor.packed("weights", 0, self.problem.acc_dtype, taps)

    @cached_property
    def axes(self) -> list[FilterAxis]:
        """Returns at least two axes: the columns, which are the most contiguous, then the rows, and then the others.

        A block has one window of weights, so the weights differ along neither of the first two.
        """
        owners = {axis: each for each in self.correlations for axis in each.axes}
        weights, (result,) = self.weights, self.epilogue.outputs
        axes = axes_of(result.shape, (self.x, weights, *self.epilogue.tensors))
        found: list[FilterAxis] = []
        for number in innermost_first(self.x):
            length, (step, weight_step, *others) = axes[number]
            if owner := owners.get(number):
                window = owner.taps[number], weight_step, owner.before[number], owner.mode
                found.append(FilterAxis(Axis(length, (step, 0, *others)), self.x.shape[number], *window))
            elif length > 1:
                plain = Axis(length, (step, weights.moving_strides[number], *others))
                if found and found[-1].taps == 1 and found[-1].axis.continues_as(plain):
                    plain = Axis(found[-1].length * length, found.pop().axis.strides)
                found.append(FilterAxis(plain, plain.length))
        in_tile = [each for each in found if not each.axis.strides[WINDOW]]
        in_tile += [FilterAxis(Axis(1, (0,) * (2 + len(self.epilogue.tensors))), 1)] * (2 - len(in_tile))
        further = [each for each in found if each.axis.strides[WINDOW]]
        return [in_tile[0], *sorted(in_tile[1:], key=lambda each: each.taps == 1), *further]

    def best_tile(self, chip: Chip, rows: int) -> Tile:
        return min(self.tiles(rows), key=lambda tile: (tile.shared_bytes > chip.shared_bytes, self.cycles(tile, chip)))

    def cycles(self, tile: Tile, chip: Chip) -> float:
        return ceil_div(math.prod(self._tile_counts(tile)), chip.compute_units) * self.tile_cycles(tile)

    def build(self, tile: Tile, plan: PlanBuilder) -> None:
        """Adds the launch, and one that merges the tiles' parts of any reductions."""
        plan.reserve(*self.epilogue.outputs)
        plan.launch(self.launch(tile, plan.chip))
        if self.reductions:
            plan.reserve(partials := self._partials(tile))
            plan.launch(merge_launch(self.reductions, partials))

    def _partials(self, tile: Tile) -> Tensor:
        shape = len(self.reductions), math.prod(self._tile_counts(tile))
        return Tensor.packed("the workspace", "reduced tiles", self.problem.acc_dtype, shape)

    @cached_property
    def _lengths(self) -> list[int]:
        return [each.axis.length for each in self.axes]

    def _tile_counts(self, tile: Tile) -> list[int]:
        columns, rows, *planes = self._lengths
        return [ceil_div(columns, tile.columns), ceil_div(rows, tile.rows), *planes]

    def _launch(
        self, kernel: str, tile: Tile, blocks_per_unit: int, definitions: Mapping[str, Definition], fields: Struct
    ) -> Launch:
        """Adds what kernels/filter/tile.h and sink.h need to one kernel's own definitions and parameters."""
        x, problem, (w, *outer), counts = self.x, self.problem, self.axes, self._tile_counts(tile)
        overhang = 2 * THREADS * max(VEC, tile.thread_rows)
        reaches = [max(each.length, each.axis.length) + each.taps + abs(each.before) + overhang for each in self.axes]
        grid = Grid.of(math.prod(counts), tile.threads, math.prod(counts), 4 * max(reaches))
        vector, vectors = w.axis.split(1 if w.axis.length % VEC else VEC)
        epilogue = self.epilogue.strided(vector, [vectors, *(each.axis for each in outer)])
        divisor = math.prod(each.divisor for each in self.correlations)
        program = Program(
            entry=f"filter_{kernel}",
            file=f"filter/{kernel}.hip",
            threads=tile.threads,
            blocks_per_unit=max(1, blocks_per_unit),
            headers=["reduce/ops.h", "reduce/epilogue.h"],
            has_short_offsets=have_short_offsets([x, self.weights, *self.epilogue.tensors]),
            code=[self.epilogue.formula.definition("Formula")],
            definitions={
                **definitions,
                "THREADS": tile.threads,
                "ROWS": tile.thread_rows,
                "VEC": VEC,
                "STORE_VEC": vector.length,
                "SHARED_BYTES": tile.shared_bytes,
                "RANK": len(self.axes),
                "IS_PADDED": any(each.mode == "constant" for each in self.axes),
                "REPEATS": any(each.mode in REPEATING_MODES for each in self.axes),
                "IS_CONTIGUOUS": w.axis.strides[IMAGE] == 1,
                "DIVIDES": divisor > 1,
                "Index": grid.index_type,
                "Acc": problem.acc_dtype,
                "Pixel": x.dtype,
                "ReduceOp": ReduceOp("Sum", problem.sum_dtype).definition(grid.index_type),
                "Outputs": epilogue.definition,
                "Reductions": operator_list(self.reductions),
            },
        )
        image: Struct = {
            "tiles": divisors(counts),
            "tile_count": math.prod(counts),
            "axes": [each.fields(x.dtype.itemsize, reach) for each, reach in zip(self.axes, reaches, strict=True)],
            "data": Address.of(x),
        }
        partials = Address.of(self._partials(tile)) if self.reductions else 0
        sink: Struct = {"divisor": float(divisor), "partials": partials, "outputs": epilogue.fields}
        return Launch(program, grid.blocks, tile.shared_bytes, {"image": image, "sink": sink, **fields})

"""DeviceFilter, which configures kernels/filter/filter.hip."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.filter.edges import edge_fields
from ckcupy.ops.filter.lowering import make_filter_call
from ckcupy.ops.filter.passes import IMAGE, MAX_PIECE, THREADS, VEC, WEIGHTS, Pass, Tile, passes
from ckcupy.ops.filter.problem import FilterProblem
from ckcupy.ops.filter.windows import dense_window
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.registry import register
from ckcupy.ops.strided import Access, Axis, Grid, counter, divisors, have_short_offsets
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import I64
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor

# The compiler leaves registers for so many float32 blocks on a compute unit, if the window's sides are at most the key.
MOST_BLOCKS = {5: 5, 17: 4, MAX_PIECE: 3}


@register
class DeviceFilter(DeviceOperation[FilterProblem]):
    """One instance of the filters of `ckcupy.ndimage`.

    Args:
        rows: The largest number of rows of the result that one thread computes.
    """

    problem_type = FilterProblem
    name_format: ClassVar = {"rows": "rows"}

    def __init__(self, *, rows: int = 4) -> None:
        self.rows = one_of("rows", rows, (1, 2, 4, 8))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceFilter"]:
        return cls(rows=4), cls(rows=2)

    @staticmethod
    def make_argument(
        x: Array,
        weights: Any,
        out: Array,
        *,
        mode: Any = "reflect",
        cval: float = 0.0,
        origin: Any = 0,
        axes: Any = None,
        epilogue: Any = None,
    ) -> Argument[FilterProblem]:
        """Returns the argument for a correlation. It takes the keywords of `ckcupy.ndimage.correlate`."""
        return Argument.of(make_filter_call(x, [dense_window(x, weights, mode, origin, axes)], out, cval, epilogue))

    def estimate(self, problem: FilterProblem, chip: Chip) -> float:
        return sum(each.cycles(each.best_tile(chip, self.rows), chip) for each in passes(problem))

    def notes(self, problem: FilterProblem, chip: Chip) -> list[str]:
        return [f"it makes {count} passes over memory"] if (count := len(list(passes(problem)))) > 1 else []

    def build(self, problem: FilterProblem, plan: PlanBuilder) -> None:
        for each in passes(problem):
            plan.reserve(*each.epilogue.outputs)
            plan.launch(_launch(problem, each, each.best_tile(plan.chip, self.rows), plan.chip))


def _launch(problem: FilterProblem, step: Pass, tile: Tile, chip: Chip) -> Launch:
    x, sides, (w, h), (first, *_) = step.x, step.axes, step.axes[:2], step.correlations
    tiles, pieces, shared_bytes = step.tiles(tile), step.pieces, step.shared_bytes(tile)
    reaches = [side.axis.length + side.taps + THREADS * max(VEC, tile.outputs) * 2 for side in sides]
    grid = Grid.of(math.prod(tiles), THREADS, math.prod(tiles), 4 * max(reaches))
    vector, vectors = w.axis.split(math.gcd(w.axis.length, VEC))
    epilogue = step.epilogue.strided(vector, [vectors, *(side.axis for side in sides[1:])])
    host_weights = [value for each in step.correlations if isinstance(each.weights, tuple) for value in each.weights]
    divisor = math.prod(each.divisor for each in step.correlations)
    blocks = next(count for side, count in MOST_BLOCKS.items() if max(w.piece, h.piece) <= side)
    program = Program(
        entry="filter",
        file="filter/filter.hip",
        threads=THREADS,
        blocks_per_unit=max(1, min(blocks * 4 // step.acc_dtype.itemsize, chip.shared_bytes // shared_bytes)),
        headers=["reduce/ops.h", "reduce/epilogue.h"],
        has_short_offsets=have_short_offsets([x, step.weights, *step.epilogue.tensors]),
        code=[step.epilogue.formula.definition("Formula")],
        definitions={
            "THREADS": THREADS,
            "ROW_THREADS": tile.row_threads,
            "ROWS": tile.outputs,
            "VEC": VEC,
            "STORE_VEC": vector.length,
            "SHARED_BYTES": shared_bytes,
            "RANK": len(sides),
            "TAP_ROWS": h.piece,
            "TAP_COLUMNS": w.piece,
            "HOST_WEIGHTS": len(host_weights),
            "IS_CONTIGUOUS": w.axis.strides[IMAGE] == 1,
            "IS_SEPARABLE": len(step.correlations) > 1,
            "ONE_PIECE": math.prod(pieces) == 1,
            "IS_PADDED": any(side.mode == "constant" for side in sides),
            "SKIPS_ZEROS": first.skips_zeros or bool(h.taps % h.piece or w.taps % w.piece),  # zeros fill a last piece
            "DIVIDES": divisor > 1,
            "Index": grid.index_type,
            "Acc": step.acc_dtype,
            "Pixel": x.dtype,
            "Weight": step.weights.dtype,
            "ReduceOp": ReduceOp("Sum", I64 if problem.truncates else step.acc_dtype).definition(grid.index_type),
            "Outputs": epilogue.definition,
        },
    )
    taps = [Axis(side.taps, side.axis.strides) for side in sides]
    is_array = isinstance(first.weights, Tensor)
    parameters: Struct = {
        "tiles": divisors(tiles),
        "pieces": divisors(pieces),
        "tile_count": math.prod(tiles),
        "piece_count": math.prod(pieces),
        "axes": [
            edge_fields(side.mode, side.axis.length, side.before, reach, side.axis.strides[IMAGE] * x.dtype.itemsize)
            for side, reach in zip(sides, reaches, strict=True)
        ],
        "taps": [side.taps for side in sides],
        "image": Address.of(x),
        "weights": Access.of(step.weights, WEIGHTS, vector, taps).fields()
        if is_array
        else counter(WEIGHTS, vector, taps),
        "host_weights": [*host_weights, 0.0],
        "padding": problem.padding,
        "divisor": float(divisor),
        "outputs": epilogue.fields,
    }
    return Launch(program, grid.blocks, shared_bytes, parameters)

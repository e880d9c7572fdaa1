"""DevicePermute, which configures kernels/copy/permute.hip and transpose.hip."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.formula.binding import bind
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Call
from ckcupy.ops.checks import one_of
from ckcupy.ops.copy.cost import PermuteCosts, direct_cost, registers_cost, shared_cost
from ckcupy.ops.copy.lowering import CopyOptions
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.copy.tiling import COLUMN, ROW, PatchAccess, Sides, Tiling, sides_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.ops.strided import Grid, count, counter, divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import ceil_div

METHODS = "direct", "registers", "shared"


@register
class DevicePermute(DeviceOperation[CopyProblem]):
    """One instance of a copy between any two layouts, which may convert the type or apply a formula.

    Args:
        method: "direct" moves one vector of neighbouring elements in each thread. The other two are for layouts that
            are contiguous along different axes: "registers" transposes a small patch in each thread, and "shared"
            transposes a tile in each block's shared memory.
        threads: The number of threads in a block.
    """

    problem_type = CopyProblem
    name_format: ClassVar = {"method": METHODS, "threads": "threads"}

    def __init__(self, *, method: str = "direct", threads: int = 256) -> None:
        self.method = one_of("method", method, METHODS)
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DevicePermute"]:
        return tuple(cls(method=method) for method in METHODS)

    @staticmethod
    def make_argument(
        src: Array, dst: Array, casting: str = "same_kind", *, epilogue: Any = None
    ) -> Argument[CopyProblem]:
        """Returns the argument for `dst[...] = epilogue(src)`. To permute, pass a transposed view of either array."""
        return Argument.of(Call(CopyOptions(casting), ("src",), (src,), (bind(epilogue), None), (dst,), ("dst",)))

    def unsupported_reason(self, problem: CopyProblem, chip: Chip) -> str | None:
        if self.method == "direct":
            return None
        sides = sides_of(problem)
        if not sides.is_transposing:
            return "the source and the destination are contiguous along the same axis"
        return (
            "the array to transpose is an operand of the formula"
            if self.method == "shared" and sides.source != 1
            else None
        )

    def estimate(self, problem: CopyProblem, chip: Chip) -> float:
        costs, sides = PermuteCosts.of(chip), sides_of(problem)
        model = {"direct": direct_cost, "registers": registers_cost, "shared": shared_cost}[self.method]
        moved_bytes, latency = model(sides, self._tiling(sides), costs)
        return costs.launch + latency + moved_bytes / chip.compute_units * costs.byte

    def build(self, problem: CopyProblem, plan: PlanBuilder) -> None:
        sides = sides_of(problem)
        tiling, is_shared = self._tiling(sides), self.method == "shared"
        destination, *inputs = (PatchAccess.of(x, number, tiling) for number, x in enumerate(sides.tensors))
        accessors = (
            x.accessor(number, problem.epilogue.formula.inputs[number], tiling) for number, x in enumerate(inputs)
        )
        items, rows, columns = count(tiling.axes), tiling.down.length, tiling.across.length
        grid = Grid.of(items if is_shared else ceil_div(items, self.threads), self.threads, items)
        size = sides.tensors[1].dtype.itemsize
        shared_bytes = rows * (columns * size + max(size, 4)) if is_shared else 0
        program = Program(
            entry=f"permute_{self.method}",
            file="copy/transpose.hip" if is_shared else "copy/permute.hip",
            threads=self.threads,
            blocks_per_unit=max(1, 512 // self.threads),
            headers=["copy/patch.h"],
            code=[problem.epilogue.formula.definition("Formula")],
            definitions={
                "THREADS": self.threads,
                "SHARED_BYTES": shared_bytes,
                "Index": grid.index_type,
                "RANK": len(tiling.axes),
                "ROWS": rows,
                "COLUMNS": columns,
                "Destination": destination.accessor(0, problem.destination.dtype, tiling),
                "Inputs": template("List", *accessors),
            },
        )
        parameters: Struct = {
            "axes": divisors(axis.length for axis in tiling.axes),
            "items": items,
            "rows": tiling.rows,
            "columns": tiling.columns,
            "row": counter(ROW, tiling.across, tiling.axes),
            "column": counter(COLUMN, tiling.across, tiling.axes),
            "destination": destination.fields(),
            "inputs": [x.fields() for x in inputs],
        }
        plan.launch(Launch(program, grid.blocks, shared_bytes, parameters))

    def _tiling(self, sides: Sides) -> Tiling:
        return {"direct": sides.in_vectors, "registers": sides.in_patches, "shared": sides.in_tiles}[self.method]()

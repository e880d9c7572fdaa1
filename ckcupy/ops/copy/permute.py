"""DevicePermute, and its three ways to copy."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.formula.binding import bind
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Call
from ckcupy.ops.checks import one_of
from ckcupy.ops.copy.cost import PermuteCosts, direct_cost, registers_cost, shared_cost
from ckcupy.ops.copy.launches import patch_launch
from ckcupy.ops.copy.lowering import CopyOptions
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.copy.tiling import PatchAccess, Sides, Tiling, sides_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array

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
        tiling, formula, size = self._tiling(sides), problem.epilogue.formula, sides.tensors[1].dtype.itemsize
        destination, *accesses = (PatchAccess.of(x, number, tiling) for number, x in enumerate(sides.tensors))
        outputs = [destination.part(0, problem.destination.dtype, tiling)]
        inputs = [x.part(number, formula.inputs[number], tiling) for number, x in enumerate(accesses)]
        tile_bytes = tiling.down.length * (tiling.across.length * size + max(size, 4)) if self.method == "shared" else 0
        entry, code = f"permute_{self.method}", formula.definition("Formula")
        plan.launch(patch_launch(entry, self.threads, tiling, code, outputs, inputs, tile_bytes))

    def _tiling(self, sides: Sides) -> Tiling:
        return {"direct": sides.in_vectors, "registers": sides.in_patches, "shared": sides.in_tiles}[self.method]()

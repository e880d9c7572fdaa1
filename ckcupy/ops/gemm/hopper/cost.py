"""The Hopper kernel's cost model, in cycles."""

from typing import TYPE_CHECKING

from ckcupy.ops.gemm.hopper.epilogue import HopperEpilogue
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule
from ckcupy.runtime.chips import Chip

if TYPE_CHECKING:
    from ckcupy.ops.gemm.hopper.loop import HopperLoop


def hopper_cycles(
    loop: "HopperLoop", epilogue: HopperEpilogue, problem: GemmProblem, schedule: Schedule, chip: Chip
) -> float:
    (m, n, k), load = loop.tile, schedule.busiest(chip.units // loop.cluster)
    line = k * loop.element_bytes
    step = max(m * n * line / 4096 * (1 + 8 / n + 4 / m), (min(m, problem.m) + n) * line / 58, 150)
    finish = 1.5 * loop.sums * epilogue.instructions * loop.members + epilogue.pieces * 100
    finishing = load.tiles * finish + load.parts * m * n / 12
    last = finish if load.tiles else m * n / 12
    busy = max(load.steps * step + last, (load.steps * step + finishing) / loop.teams)
    return 3000 + 500 * loop.cluster + max(busy, problem.distinct_bytes / chip.units / 18 + busy / 8)

"""Configures kernels/gemm/fixup.hip, which adds the partial tiles that a main loop has left in the workspace."""

import math
from dataclasses import dataclass

from ckcupy.ops.costs import Costs
from ckcupy.ops.gemm.epilogue import tile_epilogue
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule
from ckcupy.ops.strided import divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

THREADS, PARTIALS_IN_FLIGHT = 128, 16
NEAR_VECTORS = 2  # of one row, that neighbouring threads take before they move down


@dataclass(frozen=True)
class FixupCosts(Costs):
    launch: float = 2700.0
    round_trip: float = 1300.0
    byte: float = 0.108  # for each byte that a compute unit moves


def fixup_cycles(problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
    if not schedule.stream_k:
        return 0
    costs, tile = FixupCosts.of(chip), schedule.tile
    partial_bytes = min(problem.m, tile.m) * min(problem.n, tile.n) * problem.acc_dtype.itemsize
    moved = (schedule.partials + schedule.split_tiles) * partial_bytes
    trips = ceil_div(schedule.partials, schedule.split_tiles * PARTIALS_IN_FLIGHT)
    return costs.launch + trips * costs.round_trip + moved / chip.compute_units * costs.byte


def least_fixup_cycles(chip: Chip) -> float:
    costs = FixupCosts.of(chip)
    return costs.launch + costs.round_trip


def fixup_launch(problem: GemmProblem, schedule: Schedule) -> Launch:
    scheduler, epilogue, tile = schedule.scheduler(), tile_epilogue(problem), schedule.tile
    program = Program(
        entry="gemm_fixup",
        file="gemm/fixup.hip",
        threads=THREADS,
        headers=[scheduler.header, epilogue.header],
        definitions={
            "THREADS": THREADS,
            "PARTIALS_IN_FLIGHT": PARTIALS_IN_FLIGHT,
            "Acc": problem.acc_dtype,
            "Scheduler": scheduler.definition,
            "Epilogue": epilogue.definition,
        },
        code=[problem.epilogue.formula.definition("Formula")],
    )
    vector = WIDEST_ACCESS // problem.acc_dtype.itemsize
    near = math.gcd(tile.n // vector, NEAR_VECTORS)
    vectors = near, min(problem.m, tile.m), ceil_div(min(problem.n, tile.n), near * vector), schedule.split_tiles
    parameters = {"schedule": scheduler.fields, "epilogue": epilogue.fields, "vectors": divisors(vectors)}
    return Launch(program, ceil_div(math.prod(vectors), THREADS), 0, parameters)

"""Configures kernels/gemm/finish.hip, which follows a main loop that has left partial tiles."""

import math
from dataclasses import replace

from ckcupy.ops.gemm.loop import epilogue_definitions, epilogue_parameters
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule
from ckcupy.ops.strided import divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch, Words
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

THREADS, PARTS_IN_FLIGHT, RUNS_ACROSS = 128, 16, 2

# The cost model's figures, in cycles, fitted to times on an H200.
LAUNCH = 2700.0
ROUND_TRIP = 1300.0
BYTE = 0.108  # of each unit's share


def finish_cycles(problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
    if not schedule.streams:
        return 0
    part_bytes = min(problem.m, schedule.tile.m) * min(problem.n, schedule.tile.n) * problem.sums.itemsize
    moved = (schedule.streams.parts + schedule.streamed_tiles) * part_bytes
    trips = ceil_div(schedule.streams.parts, schedule.streamed_tiles * PARTS_IN_FLIGHT)
    return LAUNCH + trips * ROUND_TRIP + moved / chip.units * BYTE


def with_finish(main: Launch, problem: GemmProblem, schedule: Schedule) -> list[Launch]:
    """The main loop's launch with its workspace, cleared if it is added to, and then this kernel's."""
    if not schedule.streams:
        return [main]
    workspace, tile = schedule.workspace, schedule.tile

    def clear(target: Target, words: Words) -> None:
        target.clear(words[workspace.slot], workspace.span[1])

    program = Program(
        entry="gemm_finish",
        file="gemm/finish.hip",
        threads=THREADS,
        headers=["gemm/scheduler.h", "gemm/epilogue.h"],
        definitions={
            "THREADS": THREADS,
            "PARTS_IN_FLIGHT": PARTS_IN_FLIGHT,
            "Scheduler": schedule.definition(),
            **epilogue_definitions(problem),
        },
        code=[problem.formula.definition("Formula")],
    )
    run = WIDEST_ACCESS // problem.sums.itemsize
    near = math.gcd(tile.n // run, RUNS_ACROSS)
    runs = near, min(problem.m, tile.m), ceil_div(min(problem.n, tile.n), near * run), schedule.streamed_tiles
    parameters = schedule.fields(), epilogue_parameters(problem), divisors(runs)
    return [
        replace(main, workspace=(workspace,), preprocess=clear if schedule.streams.is_atomic else None),
        Launch(program, ceil_div(math.prod(runs), THREADS), 0, parameters),
    ]

"""Configures kernels/gemm/fixup.hip, which follows a main loop that has left partial tiles."""

import math
from dataclasses import replace

from ckcupy.ops.gemm.mainloop import epilogue_definitions, epilogue_parameters
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule
from ckcupy.ops.strided import divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch, RuntimeArgs
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

THREADS, PARTS_IN_FLIGHT, VECTORS_PER_ROW = 128, 16, 2

# The cost model's figures, in cycles, fitted to times on an H200.
LAUNCH = 2700.0
ROUND_TRIP = 1300.0
BYTE = 0.108  # of each unit's share


def fixup_cycles(problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
    if not schedule.stream_k:
        return 0
    part_bytes = min(problem.m, schedule.tile.m) * min(problem.n, schedule.tile.n) * problem.acc_dtype.itemsize
    moved = (schedule.stream_k.parts + schedule.streamed_tiles) * part_bytes
    trips = ceil_div(schedule.stream_k.parts, schedule.streamed_tiles * PARTS_IN_FLIGHT)
    return LAUNCH + trips * ROUND_TRIP + moved / chip.compute_units * BYTE


def with_fixup(main: Launch, problem: GemmProblem, schedule: Schedule) -> list[Launch]:
    """The main loop's launch with its workspace, cleared if it is added to, and then this kernel's."""
    if not schedule.stream_k:
        return [main]
    workspace, tile = schedule.workspace, schedule.tile

    def clear(target: Target, args: RuntimeArgs) -> None:
        target.clear(args[workspace.arg_index], workspace.span[1])

    program = Program(
        entry="gemm_finish",
        file="gemm/fixup.hip",
        threads=THREADS,
        headers=["tile/scheduler.h", "tile/epilogue.h"],
        definitions={
            "THREADS": THREADS,
            "PARTIALS_IN_FLIGHT": PARTS_IN_FLIGHT,
            "Acc": problem.acc_dtype,
            "Scheduler": schedule.definition(),
            **epilogue_definitions(problem),
        },
        code=[problem.formula.definition("Formula")],
    )
    vector = WIDEST_ACCESS // problem.acc_dtype.itemsize
    near = math.gcd(tile.n // vector, VECTORS_PER_ROW)
    vectors = near, min(problem.m, tile.m), ceil_div(min(problem.n, tile.n), near * vector), schedule.streamed_tiles
    parameters = schedule.fields(), epilogue_parameters(problem), divisors(vectors)
    return [
        replace(main, workspace=(workspace,), preprocess=clear if schedule.stream_k.is_atomic else None),
        Launch(program, ceil_div(math.prod(vectors), THREADS), 0, parameters),
    ]

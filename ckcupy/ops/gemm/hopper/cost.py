"""The Hopper kernel's cost model, in cycles. Its figures are fitted to times on an H200."""

from typing import TYPE_CHECKING

from ckcupy.ops.gemm.hopper.epilogue import HopperEpilogue
from ckcupy.ops.gemm.hopper.tma import LINE_BYTES
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule
from ckcupy.runtime.chips import Chip

if TYPE_CHECKING:
    from ckcupy.ops.gemm.hopper.mainloop import HopperMainloop

L2_BYTES = 40e6  # that can be counted on

START = 4700.0
PAIR_START = 780.0  # more, for a cluster
MULTIPLY = 1.13  # for 2,048 multiply-adds of 16 bits
NARROW_TILE = 11.0  # columns' worth, that a tile costs beyond its own
LOW_TILE = 7.5  # likewise, rows
LEAST_STEP = 250.0
LINE = 1.13  # for a unit to take in 128 bytes
SHARED_LINE = 2.03  # for L2 to give them to every unit
STRADDLING = 1.46  # more, if they straddle two lines
NARROW_PANEL = 1.01  # more, for each further piece that they come in
GATHERED = 0.523  # more, if they are a pixel's
PAIRED = 0.012  # more for a step of a cluster
PAIRED_PIXELS = 0.0329  # and more again, if A is gathered
PAIRED_PANELS = 0.00865  # or if B comes in panels
IDLE_GAIN = 0.375  # the share of an idle unit's time that the others gain in clock rate
FINISH = 4.23  # for an instruction on each of a thread's sums
PIECE = 270.0
PART = 0.00925  # for a sum that goes to the workspace
MEMORY_BYTE = 0.0574  # of each unit's share
WRITTEN_BYTE = 0.0129  # more
UNSHARED = 0.12  # the share of its loads that stream-K misses in L2, as its workers are at different steps
RELOADED_BYTE = 0.012  # more, each time that L2 hands a split tile's operand out again


def hopper_cycles(
    mainloop: "HopperMainloop", epilogue: HopperEpilogue, problem: GemmProblem, schedule: Schedule, chip: Chip
) -> float:
    (m, n, k), workers = mainloop.tile, mainloop.workers(problem, chip)
    load, share = schedule.busiest(workers), k * mainloop.element_bytes / LINE_BYTES
    a, b = _lines(problem.a, min(m, problem.m), m, share), _lines(problem.b, min(n, problem.n), n, share)
    busy_units = schedule.tiles * schedule.steps * mainloop.cluster / chip.compute_units / max(load.steps, 1)
    down, across = mainloop.cluster_shape

    multiply = m * n * share / 32 * MULTIPLY * (1 + NARROW_TILE / n + LOW_TILE / m) * (1 - IDLE_GAIN * (1 - busy_units))
    arrive = _largest(LINE * (a + b), SHARED_LINE * (a / across + b / down) * busy_units)
    pairing = (mainloop.cluster > 1) * (
        PAIRED_PIXELS * (problem.a.row_rank > 1) + PAIRED + PAIRED_PANELS * (not problem.b.is_row_major)
    )
    steps = load.steps * _largest(multiply, arrive, LEAST_STEP) * (1 + pairing)
    finish, part = (
        FINISH * mainloop.acc_dtype * epilogue.instructions + PIECE * epilogue.pieces / mainloop.members,
        PART * m * n,
    )
    finishing = load.tiles * finish + load.parts * part
    computing = max(steps + (finish if load.tiles else part), (steps + finishing) / mainloop.teams)

    moved = float(problem.distinct_bytes)
    if schedule.stream_k and schedule.stream_k.tiles > 1 and moved > L2_BYTES:
        moved += UNSHARED * schedule.streamed_tiles * schedule.steps * (a + b) * LINE_BYTES
    loaded = schedule.streamed_tiles * schedule.steps * (a * down + b * across) * LINE_BYTES
    reloaded = max(0, loaded - moved)
    memory = (
        moved * MEMORY_BYTE + reloaded * RELOADED_BYTE + problem.e.distinct_bytes * WRITTEN_BYTE
    ) / chip.compute_units
    return START + PAIR_START * (mainloop.cluster > 1) + _largest(computing, memory)


def _lines(operand: Matrix, rows: int, tile_rows: int, share: float) -> float:
    """What a step's load of a factor costs, in whole and aligned lines."""
    lines = operand.in_memory_order
    straddles = any(stride * operand.dtype.itemsize % LINE_BYTES for stride in lines.row_strides)
    panels = 1 if operand.is_row_major else 64 // min(tile_rows & -tile_rows, 64)
    extra = STRADDLING * straddles + NARROW_PANEL * (panels / share - 1) + GATHERED * (operand.row_rank > 1)
    return rows * share * (1 + extra)


def _largest(*times: float) -> float:
    """Things that overlap, but never perfectly."""
    return float(sum(time**6 for time in times) ** (1 / 6))

"""The cost model of the Hopper kernel."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.gemm.hopper.epilogue import TmaEpilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule
from ckcupy.runtime.chips import LINE_BYTES, Chip

if TYPE_CHECKING:
    from ckcupy.ops.gemm.hopper.mainloop import HopperMainloop

L2_BYTES = 40e6  # the part of the L2 cache that can be counted on


@dataclass(frozen=True)
class HopperCosts(Costs):
    """The fields are in cycles, unless their comments call them fractions, rows or columns."""

    start: float = 4700.0
    cluster_start: float = 780.0  # added for a cluster
    multiply: float = 1.13  # for 2,048 multiply-adds of 16 bits
    extra_columns: float = 11.0  # a step costs as much as if its tile had this many more columns
    extra_rows: float = 7.5  # and this many more rows
    least_step: float = 250.0
    line: float = 1.13  # for one SM to receive 128 bytes
    l2_line: float = 2.03  # for L2 to deliver 128 bytes to every SM
    straddling: float = 1.46  # the fraction added to a line that straddles two cache lines
    narrow_panel: float = 1.01  # the fraction added for each further piece in which a line arrives
    im2col: float = 0.523  # the fraction added to a line that TMA gathers
    cluster_step: float = 0.012  # the fraction added to each step of a cluster
    cluster_im2col: float = 0.0329  # the further fraction added if that cluster gathers A
    cluster_panels: float = 0.00865  # the further fraction added if that cluster's B is not K-major
    idle_gain: float = 0.375  # the fraction of the idle SMs' time that the others gain in clock rate
    instruction: float = 4.23  # for one epilogue instruction on one accumulator in each thread
    epi_tile: float = 270.0
    partial: float = 0.00925  # for each accumulator that goes to the workspace
    memory_byte: float = 0.0574  # for each byte that an SM moves from or to global memory
    written_byte: float = 0.0129  # added for each of those that it writes
    stream_k_misses: float = (
        0.12  # the fraction of stream-K's loads that miss L2, as its workers are at different steps
    )
    reloaded_byte: float = 0.012  # for each byte of a split tile's operands that L2 delivers again


def hopper_cycles(
    mainloop: "HopperMainloop", epilogue: TmaEpilogue, problem: GemmProblem, schedule: Schedule, chip: Chip
) -> float:
    costs, (m, n, k), (cluster_m, cluster_n) = HopperCosts.of(chip), mainloop.tile, mainloop.cluster_shape
    load, row_lines = schedule.busiest(mainloop.workers(problem, chip)), k * mainloop.element_bytes / LINE_BYTES
    a = _step_lines(problem.a, min(m, problem.m), m, row_lines, costs)
    b = _step_lines(problem.b, min(n, problem.n), n, row_lines, costs)
    busy = schedule.tiles * schedule.steps * mainloop.cluster / chip.compute_units / max(load.steps, 1)

    loading = soft_maximum(costs.line * (a + b), costs.l2_line * (a / cluster_n + b / cluster_m) * busy)
    step = soft_maximum(_multiplying(m, n, row_lines, busy, costs), loading, costs.least_step)
    steps = load.steps * step * (1 + (_cluster_overhead(problem, costs) if mainloop.cluster > 1 else 0))
    whole_epilogue = costs.instruction * mainloop.accumulators * epilogue.instructions
    whole_epilogue += costs.epi_tile * epilogue.epi_tiles / mainloop.warpgroups_per_tile
    partial_epilogue = costs.partial * m * n
    epilogues = load.tiles * whole_epilogue + load.partials * partial_epilogue
    last_epilogue = whole_epilogue if load.tiles else partial_epilogue
    computing = max(steps + last_epilogue, (steps + epilogues) / mainloop.concurrent_tiles)

    moved, split_steps = float(problem.distinct_bytes), schedule.split_tiles * schedule.steps
    if schedule.stream_k and schedule.stream_k.tiles > 1 and moved > L2_BYTES:
        moved += costs.stream_k_misses * split_steps * (a + b) * LINE_BYTES
    reloaded = max(0, split_steps * (a * cluster_m + b * cluster_n) * LINE_BYTES - moved)
    memory = moved * costs.memory_byte + reloaded * costs.reloaded_byte + problem.e.distinct_bytes * costs.written_byte
    start = costs.start + (costs.cluster_start if mainloop.cluster > 1 else 0)
    return start + soft_maximum(computing, memory / chip.compute_units)


def least_hopper_cycles(mainloop: "HopperMainloop", problem: GemmProblem, chip: Chip, *, is_split: bool) -> float:
    """Returns a lower bound on the cycles, which assumes aligned loads, an empty epilogue and an even split of K."""
    costs, (m, n, k) = HopperCosts.of(chip), mainloop.tile
    share = mainloop.tiles(problem) / mainloop.workers(problem, chip)
    rounds, row_lines = share if is_split else math.ceil(share), k * mainloop.element_bytes / LINE_BYTES
    loading = costs.line * (min(m, problem.m) + min(n, problem.n)) * row_lines
    step = soft_maximum(_multiplying(m, n, row_lines, share / rounds, costs), loading, costs.least_step)
    memory = problem.distinct_bytes * costs.memory_byte + problem.e.distinct_bytes * costs.written_byte
    start = costs.start + (costs.cluster_start if mainloop.cluster > 1 else 0)
    return start + soft_maximum(rounds * mainloop.steps(problem) * step + costs.epi_tile, memory / chip.compute_units)


def _multiplying(m: int, n: int, row_lines: float, busy: float, costs: HopperCosts) -> float:
    """Returns the tensor cores' time for one step, when that fraction of the SMs is busy."""
    cycles = m * n * row_lines / 32 * costs.multiply * (1 + costs.extra_columns / n + costs.extra_rows / m)
    return cycles * (1 - costs.idle_gain * (1 - busy))


def _cluster_overhead(problem: GemmProblem, costs: HopperCosts) -> float:
    gathering = costs.cluster_im2col if problem.a.row_rank > 1 else 0
    return gathering + costs.cluster_step + (0 if problem.b.is_row_major else costs.cluster_panels)


def _step_lines(operand: Matrix, rows: int, tile_rows: int, row_lines: float, costs: HopperCosts) -> float:
    """Returns what one step's load of an operand costs, counted in whole and aligned cache lines."""
    straddles = any(stride * operand.dtype.itemsize % LINE_BYTES for stride in operand.in_memory_order.row_strides)
    panels = 1 if operand.is_row_major else 64 // min(tile_rows & -tile_rows, 64)
    extra = (costs.straddling if straddles else 0) + costs.narrow_panel * (panels / row_lines - 1)
    return rows * row_lines * (1 + extra + (costs.im2col if operand.row_rank > 1 else 0))

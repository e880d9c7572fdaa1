"""The cost model of the Hopper kernel."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.gemm.hopper.epilogue import epilogue_access
from ckcupy.ops.gemm.instructions.nvidia import WGMMA_M
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import WorkerLoad
from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES, Chip

if TYPE_CHECKING:
    from ckcupy.ops.gemm.hopper.mainloop import HopperMainloop

L2_BYTES = 40e6  # the part of the L2 cache that can be counted on
PANEL_ROWS = 64  # of an operand that is not K-major, which lie in one line


@dataclass(frozen=True)
class HopperCosts(Costs):
    """The fields are in cycles, unless their comments call them fractions, counts, rows, columns or a power."""

    start: float = 4650.0
    cluster_start: float = 240.0  # added for a cluster
    multiply: float = 1.02  # for 2,048 multiply-adds of 16 bits
    extra_columns: float = 14.0  # a step costs as much as if its tile had this many more columns
    extra_rows: float = 4.4  # and this many more rows
    idle_gain: float = 0.21  # the fraction of the idle SMs' time that the others gain in clock rate
    least_step: float = 280.0
    cluster_step: float = 0.01  # the fraction added to each step of a cluster
    line: float = 1.1  # for one SM to receive 128 bytes
    l2_line: float = 2.3  # for L2 to deliver 128 bytes to every SM
    straddling: float = 0.2  # the fraction added to a line that straddles two cache lines
    split_sector: float = 0.66  # the further fraction added if it may start inside a sector
    narrow_panel: float = 0.6  # the fraction added for each further piece in which a line arrives
    im2col: float = 0.18  # the fraction added to a line that TMA gathers
    past_k: float = 1.7  # the count of lines that it costs TMA to fill one with zeros, in lines that end with K
    past_rows: float = 3.3  # the same in lines that end with the operand's rows
    edge_tile: float = 0.16  # the fraction of that which counts if only the last of several tiles has such lines
    instruction: float = 1.8  # for one epilogue instruction on one accumulator in each thread
    store_instructions: float = 24.0  # the count for each store that is not TMA's
    epi_tile: float = 340.0
    partial: float = 0.03  # for each accumulator that goes to the workspace
    memory_byte: float = 0.045  # for each byte that an SM moves from or to global memory
    written_byte: float = 0.027  # added for each of those that it writes
    split_sector_byte: float = 0.027  # added to that if rows may start inside a sector
    lane_byte: float = 0.059  # added to that if TMA does not store them
    stream_k_misses: float = 0.065  # the fraction of loads that miss L2, as stream-K's workers are at different steps
    overlap: float = 2.1  # the power with which computing and global memory overlap


class HopperModel:
    """The model for one problem. What does not depend on the instance is worked out once, as each is ranked by it."""

    def __init__(self, problem: GemmProblem, chip: Chip) -> None:
        self._problem, self._units, self._costs = problem, chip.compute_units, HopperCosts.of(chip)
        costs, access, e = self._costs, epilogue_access(problem), problem.e
        self._a, self._b = _Loads(problem.a, problem.m, costs), _Loads(problem.b, problem.n, costs)
        storing = 0 if access.tma_result else costs.store_instructions / access.store_vector
        self._accumulator, self._epi_columns = costs.instruction * (access.instructions + storing), access.most_columns
        written_byte = costs.written_byte + (0 if access.tma_result else costs.lane_byte)
        written_byte += costs.split_sector_byte if e.line_alignment < SECTOR_BYTES else 0
        self._memory = problem.distinct_bytes * costs.memory_byte + e.distinct_bytes * written_byte

    def cycles(self, mainloop: "HopperMainloop", load: WorkerLoad, all_steps: int, staggered_steps: int = 0) -> float:
        """Returns the time of the busiest worker.

        Args:
            all_steps: The K steps of all the workers.
            staggered_steps: Those of them that stream-K cuts across tiles.
        """
        costs, (m, n, k), (cluster_m, cluster_n) = self._costs, mainloop.tile, mainloop.cluster_shape
        row_lines, past_k = k * mainloop.element_bytes / LINE_BYTES, -self._problem.a.columns % k
        past_k_fraction, is_one_round = past_k / (self._problem.a.columns + past_k), load.tiles <= 1
        a = self._a.step_lines(m, row_lines, past_k_fraction, is_one_round)
        b = self._b.step_lines(n, row_lines, past_k_fraction, is_one_round)
        busy = all_steps * mainloop.cluster / self._units / max(load.steps, 1)

        multiplying = m * n * row_lines / 32 * costs.multiply * (1 + costs.extra_columns / n + costs.extra_rows / m)
        multiplying *= 1 - costs.idle_gain * (1 - busy)
        receiving, delivering = costs.line * (a + b), costs.l2_line * (a / cluster_n + b / cluster_m) * busy
        steps = load.steps * soft_maximum(multiplying, receiving, delivering, costs.least_step)
        start = costs.start
        if mainloop.cluster > 1:
            start, steps = start + costs.cluster_start, steps * (1 + costs.cluster_step)

        epi_tiles = m * n / (WGMMA_M * math.gcd(n, self._epi_columns) * mainloop.warpgroups_per_tile)
        whole, partial = self._accumulator * mainloop.accumulators + costs.epi_tile * epi_tiles, costs.partial * m * n
        with_epilogues = (steps + load.tiles * whole + load.partials * partial) / mainloop.concurrent_tiles
        computing, memory = max(steps + (whole if load.tiles else partial), with_epilogues), self._memory
        if staggered_steps and self._problem.distinct_bytes > L2_BYTES:
            memory += costs.stream_k_misses * staggered_steps * (a + b) * LINE_BYTES * costs.memory_byte
        return start + soft_maximum(computing, memory / self._units, power=costs.overlap)


hopper_model = functools.lru_cache(32)(HopperModel)


class _Loads:
    """What TMA's loads of one operand cost, counted in whole and aligned cache lines."""

    def __init__(self, operand: Matrix, rows: int, costs: HopperCosts) -> None:
        self._rows, self._is_k_major, self._costs = rows, operand.is_row_major, costs
        self._line = 1 + (costs.im2col if operand.row_rank > 1 else 0)
        self._line += costs.straddling if operand.line_alignment < LINE_BYTES else 0
        self._line += costs.split_sector if operand.line_alignment < SECTOR_BYTES else 0

    def step_lines(self, tile_rows: int, row_lines: float, past_k_fraction: float, is_one_round: bool) -> float:
        """Returns the cost of one step. TMA is slow to fill the end of a line with zeros, but not a whole line."""
        costs, rows = self._costs, min(tile_rows, self._rows)
        if self._is_k_major:
            extra = costs.narrow_panel * (1 / row_lines - 1) + costs.past_k * past_k_fraction
            return rows * row_lines * (self._line + extra)
        panel_rows, tiles = math.gcd(tile_rows, PANEL_ROWS), math.ceil(self._rows / tile_rows)
        past_rows = -self._rows % panel_rows * (1 if tiles == 1 else costs.edge_tile / (1 if is_one_round else tiles))
        extra = costs.narrow_panel * (PANEL_ROWS / panel_rows / row_lines - 1)
        return row_lines * (rows * (self._line + extra) + costs.past_rows * past_rows)

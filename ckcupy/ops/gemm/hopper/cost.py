"""The cost model of the Hopper kernel."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.gemm.hopper.epilogue import epilogue_access
from ckcupy.ops.gemm.instructions.nvidia import WGMMA_M
from ckcupy.ops.gemm.instructions.split import PIECE_PRODUCTS
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import WorkerLoad
from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES, Chip
from ckcupy.runtime.dtypes import F64
from ckcupy.runtime.tensors import ceil_div, round_up

if TYPE_CHECKING:
    from ckcupy.ops.gemm.hopper.mainloop import HopperMainloop

WGMMA_RATE, DOUBLE_RATE = 2048, 128  # the multiply-adds of an SM in one cycle, of 16 bits and of float64
L2_BYTES = 40e6  # the part of the L2 cache that can be counted on


@dataclass(frozen=True)
class HopperCosts(Costs):
    """The fields are in cycles, unless their comments call them fractions, counts, rows, columns or a power."""

    start: float = 4650.0
    cluster_start: float = 240.0  # added for a cluster
    multiply: float = 1.02  # for 2,048 multiply-adds of 16 bits
    extra_columns: float = 14.0  # a step costs as much as if its tile had this many more columns
    extra_rows: float = 4.4  # and this many more rows
    idle_gain: float = 0.21  # the fraction of the idle SMs' time that the others gain in clock rate
    least_step: float = 160.0
    busy_step: float = 0.7  # the fraction added to that if all SMs are busy
    cluster_step: float = 0.01  # the fraction added to each step of a cluster
    cluster_gradient: float = 0.03  # the further fraction added if that cluster gathers A, and B is not K-major
    cluster_wait: float = 0.15  # the further fraction for tiles of 64 aligned rows, whose steps are short
    line: float = 1.1  # for one SM to receive 128 bytes
    l2_line: float = 2.3  # for L2 to deliver 128 bytes to every SM
    straddling: float = 0.2  # the fraction added to a line that straddles two cache lines
    split_sector: float = 0.66  # the further fraction added if it may start inside a sector
    narrow_panel: float = 0.6  # the fraction added for each further piece in which a line arrives
    im2col: float = 0.18  # the fraction added to a line that TMA gathers
    past_k: float = 1.7  # the count of lines that it costs TMA to fill one with zeros, in lines that end with K
    past_rows: float = 3.3  # the same in lines that end with the operand's rows
    ragged_k: float = 0.65  # the fraction added to a line that ends with K inside a sector
    ragged_rows: float = 0.5  # the same for a line that ends with the operand's rows
    contention: float = 2.0  # the fraction of those additions that each SM adds in L2, if all load that same line
    edge_tile: float = 0.16  # the fraction of `past_rows` and `ragged_rows` that counts if there are several tiles
    instruction: float = 1.8  # for one epilogue instruction on one accumulator in each thread
    store_instructions: float = 24.0  # the count for each store that is not TMA's
    tile: float = 120.0  # for each tile, which nothing overlaps
    epi_tile: float = 340.0
    partial: float = 0.03  # for each accumulator that goes to the workspace
    memory_byte: float = 0.045  # for each byte that an SM moves from or to global memory
    written_byte: float = 0.027  # added for each of those that it writes
    split_sector_byte: float = 0.027  # added to that if rows may start inside a sector
    lane_byte: float = 0.059  # added to that if TMA does not store them
    stream_k_misses: float = 0.065  # the fraction of loads that miss L2, as stream-K's workers are at different steps
    reloaded_byte: float = 0.003  # for each byte of a split tile's operands that L2 delivers again
    overlap: float = 2.1  # the power with which the SMs' work and global memory overlap
    latency_overlap: float = 3.8  # the power with which both overlap with one SM's waiting for its loads


@dataclass(frozen=True)
class HopperSplitCosts(Costs):
    """The cycles of one step of the kernel that splits float32. The rest of its time follows from `HopperCosts`."""

    multiply: float = 0.9  # for 2,048 multiply-adds of pieces
    row: float = 0.75  # added for each row of the tile
    column: float = 0.4
    least_step: float = 100.0  # that a consumer takes, whatever the other one does
    least_row: float = 4.0  # added to that for each row of the tile
    least_column: float = 7.5


@dataclass(frozen=True)
class HopperDoubleCosts(Costs):
    """The cycles of one step in float64. The rest of the kernel's time follows from `HopperCosts`."""

    multiply: float = 0.95  # for 128 multiply-adds
    row: float = 0.34  # added for each row of the tile
    column: float = 0.2
    lone_wave: float = 1.4  # the factor on all that with ping-pong, as one wave cannot keep a matrix core busy


class Steps(NamedTuple):
    """The K steps of all the workers."""

    all: int
    split: int = 0  # those of tiles that are split
    are_staggered: bool = False  # whether stream-K's workers are at different steps of their tiles


class HopperModel:
    """The model for one problem. What does not depend on the instance is worked out once, as each is ranked by it."""

    def __init__(self, problem: GemmProblem, chip: Chip) -> None:
        self._problem, self._units, self._costs = problem, chip.compute_units, HopperCosts.of(chip)
        self._split_costs, self._double_costs = HopperSplitCosts.of(chip), HopperDoubleCosts.of(chip)
        costs, access, e = self._costs, epilogue_access(problem), problem.e
        self._a, self._b = _Loads(problem.a, problem.m, costs), _Loads(problem.b, problem.n, costs)
        is_gradient = problem.a.row_rank > 1 and not problem.b.is_row_major
        self._cluster_factor = 1 + costs.cluster_step + (costs.cluster_gradient if is_gradient else 0)
        self._cluster_wait = costs.cluster_wait if min(x.line_alignment for x in problem.ab) >= SECTOR_BYTES else 0
        storing = 0 if access.tma_result else costs.store_instructions / access.store_vector
        self._accumulator, self._epi_columns = costs.instruction * (access.instructions + storing), access.most_columns
        written_byte = costs.written_byte + (0 if access.tma_result else costs.lane_byte)
        written_byte += costs.split_sector_byte if e.line_alignment < SECTOR_BYTES else 0
        self._memory = problem.distinct_bytes * costs.memory_byte + e.distinct_bytes * written_byte

    def cycles(self, mainloop: "HopperMainloop", load: WorkerLoad, steps: Steps) -> float:
        """Returns the time of the busiest worker."""
        costs, (m, n, k), (cluster_m, cluster_n) = self._costs, mainloop.tile, mainloop.cluster_shape
        row_lines, is_one_round = k * mainloop.element_bytes / LINE_BYTES, load.tiles <= 1
        a, ragged_a, tiles_down = self._a.step_lines(m, k, row_lines, is_one_round)
        b, ragged_b, tiles_across = self._b.step_lines(n, k, row_lines, is_one_round)
        busy = steps.all * mainloop.cluster / self._units / max(load.steps, 1)
        delivered = (a / cluster_n + b / cluster_m) * busy
        if (ragged_a or ragged_b) and not steps.are_staggered:
            sharing_a, sharing_b = tiles_across / cluster_n / self._units, tiles_down / cluster_m / self._units
            delivered += costs.contention * (ragged_a * min(sharing_a, busy) + ragged_b * min(sharing_b, busy))

        multiplying, least_step = self._step_cycles(mainloop, busy)
        multiplying *= 1 - costs.idle_gain * (1 - busy)
        throughput = soft_maximum(multiplying, costs.l2_line * delivered)
        latency = soft_maximum(costs.line * (a + b), least_step)
        start, own_steps = costs.start + costs.tile * (load.tiles + load.partials), float(load.steps)
        if mainloop.cluster > 1:
            start += costs.cluster_start
            own_steps *= self._cluster_factor + (self._cluster_wait if m == WGMMA_M else 0)

        last, every = self._epilogue_cycles(mainloop, load)
        throughput, latency = own_steps * throughput, own_steps * latency
        throughput = max(throughput + last, (throughput + every) / mainloop.concurrent_tiles)
        latency = max(latency + last, (latency + every) / mainloop.concurrent_tiles)
        memory = self._memory
        if steps.split:
            memory += self._splitting_cycles(steps, a + b, a * cluster_m + b * cluster_n)
        throughput = soft_maximum(throughput, memory / self._units, power=costs.overlap)
        return start + soft_maximum(throughput, latency, power=costs.latency_overlap)

    def _step_cycles(self, mainloop: "HopperMainloop", busy: float) -> tuple[float, float]:
        """Returns the time for which one step occupies the matrix cores, and the least that it can take in all."""
        costs, (m, n, k) = self._costs, mainloop.tile
        if mainloop.splits_floats:
            own = self._split_costs
            multiplying = own.multiply * PIECE_PRODUCTS * m * n * k / WGMMA_RATE + own.row * m + own.column * n
            return multiplying, own.least_step + own.least_row * m + own.least_column * n
        if mainloop.element_bytes == F64.itemsize:
            wide = self._double_costs
            multiplying = wide.multiply * m * n * k / DOUBLE_RATE + wide.row * m + wide.column * n
            return multiplying * (wide.lone_wave if mainloop.is_pingpong else 1), costs.least_step
        multiplying = costs.multiply * m * n * k * mainloop.element_bytes / 2 / WGMMA_RATE
        least_step = costs.least_step * (1 + costs.busy_step * busy)
        return multiplying * (1 + costs.extra_columns / n + costs.extra_rows / m), least_step

    def _epilogue_cycles(self, mainloop: "HopperMainloop", load: WorkerLoad) -> tuple[float, float]:
        """Returns the time of a worker's last epilogue, which no main loop hides, and that of all its epilogues."""
        costs, (m, n, _) = self._costs, mainloop.tile
        epi_tiles = m * n / (WGMMA_M * math.gcd(n, self._epi_columns) * mainloop.warpgroups_per_tile)
        whole, partial = self._accumulator * mainloop.accumulators + costs.epi_tile * epi_tiles, costs.partial * m * n
        return whole if load.tiles else partial, load.tiles * whole + load.partials * partial

    def _splitting_cycles(self, steps: Steps, block_lines: float, worker_lines: float) -> float:
        """Returns what split tiles add to the memory's time, given the lines that are loaded in each step."""
        costs, once = self._costs, self._problem.distinct_bytes
        misses = steps.are_staggered and once > L2_BYTES
        missed = costs.stream_k_misses * steps.split * block_lines * LINE_BYTES if misses else 0
        reloaded = max(0, steps.split * worker_lines * LINE_BYTES - once - missed)
        return missed * costs.memory_byte + reloaded * costs.reloaded_byte


hopper_model = functools.lru_cache(32)(HopperModel)


class _Loads:
    """What TMA's loads of one operand cost, counted in whole and aligned cache lines."""

    def __init__(self, operand: Operand, rows: int, costs: HopperCosts) -> None:
        self._rows, self._is_k_major, self._costs = rows, operand.is_row_major, costs
        self._k, self._is_ragged = operand.columns, operand.is_ragged
        self._line_rows = LINE_BYTES // max(2, operand.dtype.itemsize)  # that lie in one line, if it is not K-major
        self._panel_rows = math.gcd(self._line_rows, operand.panel_period)
        self._line = 1 + (costs.im2col if operand.row_rank > 1 else 0)
        self._line += costs.straddling if operand.line_alignment < LINE_BYTES else 0
        self._line += costs.split_sector if operand.line_alignment < SECTOR_BYTES else 0

    def step_lines(self, tile_rows: int, k: int, row_lines: float, is_one_round: bool) -> tuple[float, float, int]:
        """Returns the cost of one step, the part of it that is due to ragged lines, and the tiles along the rows.

        TMA is slow to fill the end of a line with zeros, but not a whole line.
        """
        costs, rows, tiles = self._costs, min(tile_rows, self._rows), ceil_div(self._rows, tile_rows)
        if self._is_k_major:
            padded_k = round_up(self._k, k)
            extra = costs.narrow_panel * (1 / row_lines - 1) + costs.past_k * (1 - self._k / padded_k)
            ragged = costs.ragged_k * rows * k / padded_k if self._is_ragged else 0
            return rows * row_lines * (self._line + extra) + ragged, ragged, tiles
        panel_rows = math.gcd(tile_rows, self._panel_rows)
        at_edge = 1 if tiles == 1 else costs.edge_tile / (1 if is_one_round else tiles)
        extra = costs.narrow_panel * (self._line_rows / panel_rows / row_lines - 1)
        ragged = costs.ragged_rows * k * at_edge if self._is_ragged else 0
        past_rows = costs.past_rows * (-self._rows % panel_rows) * at_edge
        return row_lines * (rows * (self._line + extra) + past_rows) + ragged, ragged, tiles

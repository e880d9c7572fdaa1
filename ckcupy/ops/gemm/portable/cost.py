"""The cost model of the portable kernel."""

import math
from dataclasses import dataclass

from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.gemm.instructions.fma import MultiplyAdd
from ckcupy.ops.gemm.instructions.split import SplitInstruction
from ckcupy.ops.gemm.portable.layout import AMD_WAVES, BlockLayout
from ckcupy.ops.gemm.portable.staging import BufferStaging, Staging, TransposingStaging
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES, Chip
from ckcupy.runtime.dtypes import F64
from ckcupy.runtime.tensors import WIDEST_ACCESS

SCHEDULERS = 4  # of a compute unit


@dataclass(frozen=True)
class PortableCosts(Costs):
    """The fields are in cycles, unless their comments call them factors or counts."""

    launch: float = 3500.0
    multiply: float = 0.898  # the factor on the time that the instruction's rate promises
    fragment_byte: float = 0.00872  # for each byte that is read from shared memory
    multiply_add_fragments: float = 1.0  # the factor on that without a matrix instruction
    split_fragments: float = 2.5  # the factor on it if they are split into pieces of bfloat16
    wide_fragments: float = 1.0  # the factor on it if a matrix instruction's float64 operand is not K-major
    tile_byte: float = 0.0108  # for each byte that is brought to shared memory
    # The next five factors are for AMD. They are guesses, which favour the tiles that published kernels use.
    through_registers: float = 4.0  # on `tile_byte`
    part_of_line: float = 1.25  # on that, if a step takes less than a cache line of each row
    transposing: float = 1.1  # on that, if the operand is transposed in registers
    without_buffer: float = 1.5  # on that, if each thread works out addresses in each step
    lone_wave: float = 1.2  # on a step, if a SIMD has only one wave
    narrow_load: float = 0.0168  # added for each element, each time that the loads' width is halved
    narrow_fragments: float = 3.0  # the count of such halvings that narrow reads of fragments are worth
    scattered_load: float = 0.5  # added for each element, if neighbouring lanes load from different cache lines
    l2_byte: float = 0.004  # for each byte that L2 delivers, which overlaps with the rest of a step
    line_end: float = 0.45  # the fraction of a cache line that each line of a tile adds to those bytes
    split_sector: float = 2.0  # the factor on that if the line may start inside a sector
    instruction: float = 0.00452  # for one epilogue instruction on one accumulator
    element_instructions: float = 4.0  # the count of instructions that each result takes, beside the formula
    vector_instructions: float = 79.0  # the count that it takes to address and store a vector of results
    operand_instructions: float = 100.0  # the count that each of the formula's arrays adds, with the wait for its load
    scattered_store: float = 0.2  # for each result, if a row's elements are not neighbours in memory
    load_latency: float = 7.97  # for each of a thread's loads in a step
    block: float = 56.0
    step_latency: float = 330.0
    short_pipeline: float = 1.0  # added to that if at most one further step's loads are in flight
    exposed_work: float = 0.74  # the factor of a block's work that nothing hides, with one wave for each scheduler
    tile_latency: float = 320.0  # for filling the pipeline, and draining the accumulators
    memory_byte: float = 0.0693  # for each byte that a compute unit moves from or to global memory
    narrow_memory: float = 0.01  # the fraction added to an operand's bytes, each time that the loads' width is halved


def portable_cycles(layout: BlockLayout, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
    """Returns the time of whichever binds: a compute unit's throughput, one block's latency, or global memory."""
    costs, tile = PortableCosts.of(chip), layout.tile
    step, loads = costs.multiply * math.prod(tile) / layout.mma.rate, 0.0
    for staging, wave_rows in zip(layout.stagings, layout.wave_tile, strict=True):
        halvings = math.log2(staging.loads_in_chunk) + (costs.narrow_fragments if staging.has_narrow_fragments else 0)
        step += _fragment_byte(layout, staging, costs) * layout.waves * wave_rows * staging.row_bytes
        tile_byte = costs.tile_byte * (_amd_load_factor(staging, costs) if chip.is_amd else 1)
        step += tile_byte * staging.tile_bytes + costs.narrow_load * staging.rows * tile.k * halvings
        step += costs.scattered_load * staging.rows * tile.k if staging.operand.is_scattered else 0
        loads += staging.tile_bytes / WIDEST_ACCESS * staging.loads_in_chunk / layout.threads
    if chip.is_amd and layout.occupancy * layout.waves < AMD_WAVES * SCHEDULERS:
        step *= costs.lone_wave
    vector_instructions = costs.vector_instructions + costs.operand_instructions * len(problem.epilogue.arrays)
    instructions = costs.element_instructions + vector_instructions / layout.epilogue_vector
    epilogue = costs.instruction * tile.m * tile.n * (problem.epilogue.formula.cost + instructions)
    epilogue += costs.scattered_store * tile.m * tile.n if abs(problem.e.strides[-1]) > 1 else 0
    delivering = costs.l2_byte * sum([_delivered_bytes(x, costs) for x in layout.stagings])

    unit = schedule.busiest(chip.compute_units)
    throughput = unit.steps * max(step, delivering) + (unit.tiles + unit.partials) * (epilogue + costs.block)
    block, exposed = schedule.busiest(chip.compute_units * layout.occupancy), costs.exposed_work
    exposed *= max(1, SCHEDULERS / layout.waves)
    step_latency = costs.step_latency + (costs.short_pipeline if layout.stages <= 2 else 0)
    latency = block.steps * (step_latency + costs.load_latency * loads + exposed * step)
    latency += (block.tiles + block.partials) * (costs.tile_latency + exposed * epilogue)
    narrow_bytes = sum([x.operand.distinct_bytes * math.log2(x.loads_in_chunk) for x in layout.stagings])
    memory = (problem.distinct_bytes + costs.narrow_memory * narrow_bytes) / chip.compute_units * costs.memory_byte
    return costs.launch + soft_maximum(throughput, latency, memory, power=3)


def least_step_cycles(tile: Tile, waves: tuple[int, int], rate: int, element_bytes: int, chip: Chip) -> float:
    """Returns the time of one step in which all loads are wide."""
    costs, row_bytes = PortableCosts.of(chip), tile.k * element_bytes
    tile_byte = costs.tile_byte * (costs.through_registers if chip.is_amd else 1)
    fragments = costs.fragment_byte * (tile.m * waves[1] + tile.n * waves[0]) * row_bytes
    return costs.multiply * math.prod(tile) / rate + fragments + tile_byte * (tile.m + tile.n) * row_bytes


def least_portable_cycles(
    problem: GemmProblem, tiles: int, steps: int, step: float, chip: Chip, *, is_split: bool
) -> float:
    """Returns a lower bound for a problem of so many tiles, each of so many steps that take that long."""
    costs, share = PortableCosts.of(chip), tiles / chip.compute_units
    throughput = (share if is_split else math.ceil(share)) * steps * step
    latency = costs.tile_latency + (min(steps, 1) if is_split else steps) * (
        costs.step_latency + costs.exposed_work * step
    )
    memory = problem.distinct_bytes / chip.compute_units * costs.memory_byte
    return costs.launch + soft_maximum(throughput, latency, memory, power=3)


def _fragment_byte(layout: BlockLayout, staging: Staging, costs: PortableCosts) -> float:
    if isinstance(layout.mma, MultiplyAdd):
        return costs.fragment_byte * costs.multiply_add_fragments
    if isinstance(layout.mma, SplitInstruction):
        return costs.fragment_byte * costs.split_fragments
    is_wide = staging.fragment.dtype == F64 and not staging.operand.is_row_major
    return costs.fragment_byte * (costs.wide_fragments if is_wide else 1)


def _delivered_bytes(staging: Staging, costs: PortableCosts) -> float:
    """Returns a tile's bytes, and more for each of its lines."""
    lines = staging.rows if staging.operand.is_row_major else staging.k
    ends = costs.split_sector * lines if staging.operand.line_alignment < SECTOR_BYTES else lines
    return staging.tile_bytes + ends * costs.line_end * LINE_BYTES


def _amd_load_factor(staging: Staging, costs: PortableCosts) -> float:
    factors = (
        (costs.through_registers, True),
        (costs.part_of_line, staging.operand.is_row_major and staging.row_bytes < LINE_BYTES),
        (costs.transposing, isinstance(staging, TransposingStaging)),
        (costs.without_buffer, not isinstance(staging, BufferStaging)),
    )
    return math.prod(factor for factor, applies in factors if applies)

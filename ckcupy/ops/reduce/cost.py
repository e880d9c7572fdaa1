"""The cost model of the reduction kernel."""

import math
from dataclasses import dataclass

from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.thread_map import ThreadMap, VectorizedDims
from ckcupy.runtime.chips import LINE_BYTES, Chip
from ckcupy.runtime.launch import SHORT_LAUNCH
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div


@dataclass(frozen=True)
class ReduceCosts(Costs):
    """The fields are in cycles, unless their comments call them fractions or counts."""

    launch: float = 2600.0
    memory_byte: float = 0.0525  # for each byte that a compute unit reads, when all of them read
    unit_byte: float = 0.0401  # the same, when few do
    narrow_tile: float = 0.001  # the fraction added to that, divided by the cache lines that a block's rows span
    round_trip: float = 890.0
    load: float = 140.0  # added for each load of one round trip
    uneven_units: float = 0.35  # the fraction added for the last blocks, since the slowest compute unit sets their pace
    level: float = 340.0  # for each level of the block's reduction tree
    block: float = 11.8
    issue: float = 0.872  # for one wave's instruction
    load_instructions: float = 2.0  # the count of instructions for each load, beside those of the operator
    state_byte_instructions: float = 0.1  # the count for each byte of state that an element is combined into
    item_instructions: float = 8.0  # the count for each kept item
    wave_instructions: float = 15.0  # the count for starting a wave
    workspace_byte: float = 0.02  # for each byte of partial results that a compute unit writes


def reduce_cycles(thread_map: ThreadMap, chip: Chip) -> float:
    """Returns the time of the busiest compute unit, whose blocks run in rounds of as many as its occupancy allows."""
    costs, dims = ReduceCosts.of(chip), thread_map.dims
    blocks = ceil_div(max(1, thread_map.tiles * thread_map.splits), chip.compute_units)
    trips = thread_map.split_items // (thread_map.reduced_threads * thread_map.batch)
    levels = math.log2(thread_map.reduced_threads)
    memory = _memory_cycles(thread_map, blocks, chip, costs)
    issue = costs.issue * blocks * _wave_instructions(thread_map, chip, costs) * thread_map.threads / chip.lanes
    latency = trips * (costs.round_trip + costs.load * thread_map.batch * thread_map.items) + levels * costs.level
    narrow = 1 - min(1, dims.vector_bytes / WIDEST_ACCESS)  # narrow loads keep too few bytes in flight to hide a delay

    def one_round(count: int, delay: float = 0) -> float:
        shared = memory * count / blocks * (1 + delay * narrow / 2), issue * count / blocks
        return soft_maximum(*shared, (latency + costs.block) * (1 + delay))

    earlier_rounds, last = divmod(blocks - 1, thread_map.occupancy)
    rounds = earlier_rounds * one_round(thread_map.occupancy) + one_round(last + 1, costs.uneven_units)
    workspace_bytes = thread_map.workspace_bytes if thread_map.splits > 1 else 0
    return costs.launch + rounds + costs.workspace_byte * workspace_bytes / chip.compute_units


def least_reduce_cycles(dims: VectorizedDims, launches: int, chip: Chip) -> float:
    """Returns a lower bound for any thread map: that of reading the input once, and of starting each launch."""
    costs = ReduceCosts.of(chip)
    reading = dims.unvectorized.primary_input.distinct_bytes / chip.compute_units * costs.memory_byte
    return launches * costs.launch + (launches - 1) * costs.round_trip + max(reading, costs.round_trip)


def gains_from_pdl(thread_map: ThreadMap, chip: Chip) -> bool:
    has_many_rounds = thread_map.tiles * thread_map.splits > 2 * thread_map.occupancy * chip.compute_units
    return has_many_rounds or reduce_cycles(thread_map, chip) < 2 * SHORT_LAUNCH


def _memory_cycles(thread_map: ThreadMap, unit_blocks: int, chip: Chip, costs: ReduceCosts) -> float:
    dims, block_items = thread_map.dims, thread_map.kept_threads * thread_map.items
    block_bytes = LINE_BYTES * _lines_touched(dims, block_items, thread_map.split_items)
    total_bytes = block_bytes * max(1, dims.kept_items / block_items) * thread_map.splits
    width = dims.vector_bytes * thread_map.contiguous_threads
    shared = total_bytes / chip.compute_units * costs.memory_byte * (1 + costs.narrow_tile * LINE_BYTES / width)
    return max(shared, unit_blocks * block_bytes * costs.unit_byte)


def _wave_instructions(thread_map: ThreadMap, chip: Chip, costs: ReduceCosts) -> float:
    dims, lanes = thread_map.dims, min(chip.lanes, thread_map.contiguous_threads)
    wave = (chip.lanes // lanes, lanes) if dims.is_rowwise else (lanes, chip.lanes // lanes)
    combining = dims.vector.length * dims.unvectorized.state_bytes * costs.state_byte_instructions
    per_load = max(_lines_touched(dims, *wave), costs.load_instructions + combining)
    tree = math.log2(thread_map.reduced_threads) * (1 + dims.vector_state_bytes / 8)
    per_item = thread_map.split_items // thread_map.reduced_threads * per_load + costs.item_instructions + tree
    return thread_map.items * per_item + costs.wave_instructions


def _lines_touched(dims: VectorizedDims, kept_items: int, reduced_items: int) -> float:
    """Returns the number of cache lines that so many kept and reduced items span."""
    reaches, number, size = [], dims.unvectorized.number, dims.unvectorized.primary_input.dtype.itemsize
    for axes, items in ((dims.kept, kept_items), (dims.reduced, reduced_items)):
        for axis in axes:
            if items > 1 < axis.length:
                reaches.append((abs(axis.strides[number]) * size, min(items, axis.length)))
                items //= axis.length
    extent, pieces = dims.vector_bytes, 1
    for gap, items in sorted(reaches):
        if gap <= extent or gap <= LINE_BYTES:
            extent += (items - 1) * gap
        else:
            pieces *= items
    return pieces * max(1, extent / LINE_BYTES)

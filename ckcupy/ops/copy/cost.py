"""The cost model of copies. Each method's function returns the bytes that it is charged for, and its latency."""

from dataclasses import dataclass

from ckcupy.ops.copy.tiling import DESTINATION, PatchAccess, Sides, Tiling
from ckcupy.ops.costs import Costs, soft_maximum
from ckcupy.ops.strided import count
from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES
from ckcupy.runtime.tensors import WIDEST_ACCESS


@dataclass(frozen=True)
class PermuteCosts(Costs):
    """The model counts bytes, of which an access costs a whole sector however little of it is used, and latencies."""

    byte: float = 1 / 18  # the cycles for each such byte of one compute unit
    launch: float = 2200.0  # cycles
    transpose_latency: float = 1000.0  # the cycles that a transpose in registers or shared memory adds
    edge_latency: float = 80.0  # the cycles for each element of a patch at an edge, which is copied in narrow accesses
    least_vector_bytes: float = 20.0  # that a thread of a direct copy costs
    gathered_bytes: float = 3.0  # that each of its elements adds to that, if it transposes
    scattered_bytes: float = 32.0  # that it reads for each element, if the lanes share no cache line
    least_access_bytes: float = 5.0  # that a store costs, if the neighbouring lanes' stores continue it
    whole_patch_writes: float = 2.5  # the factor on writes, if each thread has whole sectors to itself
    tile_bytes: float = 2.7  # that each place of a tile in shared memory costs, even past an edge
    element_bytes: float = 3.3  # that each element adds to that


def direct_cost(sides: Sides, tiling: Tiling, costs: PermuteCosts) -> tuple[float, float]:
    """Returns the cost of a direct copy, whose threads share cache lines if the destination's rows are short."""
    size, source_size = sides.sizes
    is_scattered = sides.is_transposing and tiling.columns * size > LINE_BYTES / 2
    elements = tiling.down.length * tiling.across.length
    moved = elements * (size + (costs.scattered_bytes if is_scattered else source_size))
    issued = costs.least_vector_bytes + (elements * costs.gathered_bytes if sides.is_transposing else 0)
    return count(tiling.axes) * max(moved, issued), 0


def registers_cost(sides: Sides, tiling: Tiling, costs: PermuteCosts) -> tuple[float, float]:
    (size, source_size), height, width = sides.sizes, tiling.down.length, tiling.across.length
    written, read = (PatchAccess.of(sides.tensors[x], x, tiling) for x in (DESTINATION, sides.source))
    is_coalesced = written.bytes_at_once == width * size < WIDEST_ACCESS and not written.is_joined
    write_factor = WIDEST_ACCESS / written.bytes_at_once
    if is_coalesced:
        write_factor = max(1, costs.least_access_bytes / written.bytes_at_once)
    if written.is_joined and height * width * size > SECTOR_BYTES:
        write_factor *= costs.whole_patch_writes
    element_bytes = size * write_factor + source_size * max(1, WIDEST_ACCESS / 2 / read.bytes_at_once)
    edge = max(tiling.rows % height * width, tiling.columns % width * height)
    return count(tiling.axes) * height * width * element_bytes, costs.transpose_latency + edge * costs.edge_latency


def shared_cost(sides: Sides, tiling: Tiling, costs: PermuteCosts) -> tuple[float, float]:
    elements = count(sides.rest) * tiling.rows * tiling.columns
    places = count(tiling.axes) * tiling.down.length * tiling.across.length
    issued = places * costs.tile_bytes + elements * costs.element_bytes
    return soft_maximum(elements * sum(sides.sizes), issued), costs.transpose_latency

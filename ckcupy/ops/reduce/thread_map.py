"""Lays a reduction over threads and blocks, and estimates what each way of doing so costs.

kernels/reduce/thread_map.h and reduce.hip explain the terms: runs, items, tiles, splits and batches.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from ckcupy.ops.strided import Access, Axis, Grid, count, divisors
from ckcupy.runtime.chips import LINE_BYTES, REGISTER_FILE, Chip
from ckcupy.runtime.launch import SHORT_LAUNCH, Fields
from ckcupy.runtime.program import Definition
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, round_up

MAX_VECTOR_STATE_BYTES = 64  # for a run of kept elements
MAX_BATCH = 16
SHORT_ITEMS = 4  # that a thread takes when each has too little to fill a batch
PEEL_FROM = 32  # runs in a row

MAX_RESIDENT_THREADS = 2048  # of a unit

# The cost model's figures, in cycles, fitted to times on an H200.
LAUNCH = 2600.0
MEMORY_BYTE = 0.0525  # of each unit's share, when all units read
UNIT_BYTE = 0.0401  # when few do
NARROW_TILE = 0.001  # more, divided by the lines that a block's rows span
ROUND_TRIP = 890.0
READ = 140.0  # more, for each of a trip's
UNEVEN_UNITS = 0.35  # more for the last blocks, as the slowest unit sets their pace
LEVEL = 340.0  # of the merge
BLOCK = 11.8
ISSUE = 0.872
WORKSPACE_BYTE = 0.02  # of each unit's share


class ReduceDims(NamedTuple):
    """The kept axes and the reduced axes of a reduction, innermost first.

    `primary_input` is the largest input, and `number` is its place among each axis's strides.
    """

    kept: Sequence[Axis]
    reduced: Sequence[Axis]
    primary_input: Tensor
    number: int
    state_bytes: int
    may_peel: bool = False


@dataclass(frozen=True, eq=False)
class VectorizedDims:
    """A table cut into runs along the side that is contiguous."""

    unvectorized: ReduceDims
    is_rowwise: bool
    vector: Axis
    kept: list[Axis]
    reduced: list[Axis]
    is_peeled: bool

    @classmethod
    def of(cls, unvectorized: ReduceDims) -> "VectorizedDims":
        kept_stride, reduced_stride = (
            abs(x[0].strides[unvectorized.number]) or math.inf for x in (unvectorized.kept, unvectorized.reduced)
        )
        is_rowwise = reduced_stride < kept_stride
        (inner, *outer), other = (
            (unvectorized.reduced, unvectorized.kept) if is_rowwise else (unvectorized.kept, unvectorized.reduced)
        )
        widest = max(1, WIDEST_ACCESS // unvectorized.primary_input.dtype.itemsize)
        widest = widest if is_rowwise else max(1, min(widest, MAX_VECTOR_STATE_BYTES // unvectorized.state_bytes))
        length = Access.of(
            unvectorized.primary_input,
            unvectorized.number,
            inner.split(math.gcd(inner.length, widest))[0],
            [*outer, *other],
        ).width
        is_peeled = (
            unvectorized.may_peel
            and is_rowwise
            and not outer
            and length < widest
            and inner.strides[unvectorized.number] == 1
            and inner.length >= PEEL_FROM * widest
        )
        vector, items = inner.split(widest if is_peeled else length)
        kept, reduced = (other, [items, *outer]) if is_rowwise else ([items, *outer], other)
        return cls(unvectorized, is_rowwise, vector, list(kept), list(reduced), is_peeled)

    @cached_property
    def kept_items(self) -> int:
        return count(self.kept)

    @cached_property
    def reduced_items(self) -> int:
        return count(self.reduced)

    @property
    def vector_bytes(self) -> int:
        return self.vector.length * self.unvectorized.primary_input.dtype.itemsize

    @property
    def vector_state_bytes(self) -> int:
        return self.unvectorized.state_bytes * (1 if self.is_rowwise else self.vector.length)

    def lines_touched(self, kept_items: int, reduced_items: int) -> float:
        """By a rectangle of the table."""
        reaches = []
        for axes, items in ((self.kept, kept_items), (self.reduced, reduced_items)):
            for axis in axes:
                reaches.append((abs(axis.strides[self.unvectorized.number]), max(1, min(items, axis.length))))
                items //= max(axis.length, 1)
        extent, pieces = self.vector_bytes, 1
        for stride, items in sorted(reaches):
            gap = stride * self.unvectorized.primary_input.dtype.itemsize
            if gap <= max(extent, LINE_BYTES):
                extent += (items - 1) * gap
            else:
                pieces *= items
        return pieces * max(1, extent / LINE_BYTES)


@dataclass(frozen=True)
class ThreadMap:
    dims: VectorizedDims
    threads: int
    kept_threads: int
    items: int
    batch: int
    splits: int = 1

    @property
    def reduced_threads(self) -> int:
        return self.threads // self.kept_threads

    @property
    def tiles(self) -> int:
        return ceil_div(self.dims.kept_items, self.kept_threads * self.items)

    @property
    def share(self) -> int:
        """The reduced items of one split."""
        return round_up(ceil_div(self.dims.reduced_items, self.splits), self.reduced_threads * self.batch)

    @property
    def workspace_bytes(self) -> int:
        return self.splits * self.dims.kept_items * self.dims.vector_state_bytes

    @property
    def occupancy(self) -> int:
        """By a guess at the registers, of which the kernel is compiled to use at most 64."""
        in_flight = self.items * self.batch * max(self.dims.vector_bytes / 4, 2)
        registers = round_up(int(15 + in_flight + self.items * self.dims.vector_state_bytes * 0.4), 8)
        return max(1, min(REGISTER_FILE // min(registers, 64), MAX_RESIDENT_THREADS) // self.threads)

    def may_use_pdl(self, chip: Chip) -> bool:
        return (
            self.tiles * self.splits > 2 * self.occupancy * chip.compute_units or self.cycles(chip) < 2 * SHORT_LAUNCH
        )

    def split(self, most: int) -> "ThreadMap":
        share = max(1, replace(self, splits=most).share)
        return replace(self, splits=max(1, ceil_div(self.dims.reduced_items, share)))

    def definitions(self, grid: Grid, shared_bytes: int) -> dict[str, Definition]:
        """For kernels/reduce/thread_map.h."""
        return {
            "THREADS": self.threads,
            "SHARED_BYTES": shared_bytes,
            "Index": grid.index_type,
            "KEPT_RANK": len(self.dims.kept),
            "REDUCED_RANK": len(self.dims.reduced),
            "ROWWISE": self.dims.is_rowwise,
            "VEC": self.dims.vector.length,
            "ITEMS": self.items,
        }

    def fields(self) -> Fields:
        """As `ReduceDims`."""
        dims, sides = self.dims, (self.reduced_threads, self.kept_threads)
        return (
            divisors(axis.length for axis in dims.kept),
            divisors(axis.length for axis in dims.reduced),
            divisors(sides if dims.is_rowwise else sides[::-1]),
            divisors([self.tiles, self.splits]),
            (dims.kept_items, count(dims.unvectorized.reduced) if dims.reduced_items else 0, self.share),
        )

    def cycles(self, chip: Chip) -> float:
        dims, blocks = self.dims, max(1, self.tiles * self.splits)
        across = min(chip.lanes, self.reduced_threads if dims.is_rowwise else self.kept_threads)
        wave = (chip.lanes // across, across) if dims.is_rowwise else (across, chip.lanes // across)
        trips, per_unit = self.share // (self.reduced_threads * self.batch), ceil_div(blocks, chip.compute_units)
        levels = math.log2(self.reduced_threads)

        block_bytes = LINE_BYTES * dims.lines_touched(self.kept_threads * self.items, self.share)
        total_bytes = block_bytes * max(1, dims.kept_items / (self.kept_threads * self.items)) * self.splits
        width = dims.vector_bytes * (self.reduced_threads if dims.is_rowwise else self.kept_threads)
        memory = total_bytes / chip.compute_units * MEMORY_BYTE * (1 + NARROW_TILE * LINE_BYTES / width)
        memory = max(memory, per_unit * block_bytes * UNIT_BYTE)
        per_read = max(dims.lines_touched(*wave), 2 + dims.vector.length * dims.unvectorized.state_bytes / 10)
        per_wave = self.items * (trips * self.batch * per_read + 8 + levels * (1 + dims.vector_state_bytes / 8)) + 15
        issue = ISSUE * per_unit * per_wave * self.threads / chip.lanes
        latency = trips * (ROUND_TRIP + READ * self.batch * self.items) + levels * LEVEL + BLOCK

        def together(count: int, spread: float = 0) -> float:
            narrow = 1 - min(1, dims.vector_bytes / WIDEST_ACCESS)  # such reads keep too few bytes in flight to hide it
            times = (
                memory * count / per_unit * (1 + spread * narrow / 2),
                issue * count / per_unit,
                latency * (1 + spread),
            )
            return float(sum(time**6 for time in times) ** (1 / 6))

        earlier_rounds, last = divmod(per_unit - 1, self.occupancy)
        workspace = WORKSPACE_BYTE * self.workspace_bytes / chip.compute_units * (self.splits > 1)
        return LAUNCH + earlier_rounds * together(self.occupancy) + together(last + 1, UNEVEN_UNITS) + workspace


def arrangements(dims: VectorizedDims, threads: int, reads: int, *, is_threadwise: bool) -> Iterator[ThreadMap]:
    """The ways to arrange a block, with about `reads` 16-byte reads in flight in each thread."""
    batch = min(MAX_BATCH, reads * WIDEST_ACCESS // min(dims.vector_bytes, WIDEST_ACCESS))
    widths = [threads] if is_threadwise else [2**power for power in range(threads.bit_length() - 1)]
    if dims.kept_items and not dims.is_rowwise and not is_threadwise:  # then any width will do, so none need be idle
        widths = [ceil_div(dims.kept_items, ceil_div(dims.kept_items, width)) for width in widths]
    for width in dict.fromkeys(widths):
        yield ThreadMap(dims, threads, width, 1, batch)
        each = ceil_div(dims.reduced_items, threads // width)
        is_small = SHORT_ITEMS * dims.vector_state_bytes <= MAX_VECTOR_STATE_BYTES and not dims.is_peeled
        if is_small and each <= batch // 2:
            yield ThreadMap(dims, threads, width, SHORT_ITEMS, max(1, min(each, batch // SHORT_ITEMS)))

"""Lays rows over the threads of kernels/rows/rows.h, which serves softmax, the norms and fused chains of reductions."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from ckcupy.ops.base import DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.costs import UNCOMMON_CYCLES, Costs, soft_maximum
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.problem import Problem
from ckcupy.ops.strided import MAX_GRID_THREADS, Grid, count
from ckcupy.ops.thread_map import LEAST_RUN_BYTES, ReduceDims, ThreadMap, VectorizedDims
from ckcupy.runtime.chips import LINE_BYTES, REGISTER_FILE, SECTOR_BYTES, WORD, Chip
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Definition, Program, template
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, next_power_of_two

ONLY, BOTH, FIRST, SECOND = range(4)  # the kernel's `Pass`
SMALL_WORK = 3 * 2**20
PEEL_FROM = 16  # vectors in a row (H200, softmax of 2^24 halves in rows of 197: 23 us peeled, and 33 not)
GENERIC_ROW = 1024  # elements; a small problem's unaligned rows up to this length all share one kernel
MOST_COSTED_TRIPS = 4
METHODS = "block", "cluster", "two_pass"
COMMON = "block", 256, 1  # the method, threads and trips that small problems keep to
MAX_CLUSTER = 8
MAX_HELD_VECTORS = 32
MAX_DOUBLING_THREADS = 512  # of a block whose threads have the registers to hold twice as much
NARROW_HELD = 16  # vectors of under 16 bytes (H200, softmax of 2^24 halves in rows of 77: 27 us, against 35 with 8)
SPARE_ROOM = 4  # a small problem may hold this many times its vectors, so that nearby lengths share a kernel
BLOCKS_PER_UNIT, MAX_SPLITS = 8, 1024  # of two passes

P = TypeVar("P", bound="RowProblem")
Self = TypeVar("Self", bound="RowOperation[Any]")


class RowProblem(Problem):
    @property
    @abstractmethod
    def unvectorized_dims(self) -> ReduceDims: ...

    @property
    @abstractmethod
    def held_bytes(self) -> int:
        """Returns the bytes of registers that a thread needs for each element that it holds."""

    @property
    def has_costly_statistics(self) -> bool:
        """Tells whether a thread's share of merging the statistics takes so long that threads should be few."""
        return False

    @property
    def is_small(self) -> bool:
        """Tells whether it takes little longer than a launch. Sharing a kernel then matters more than speed."""
        return self.work <= SMALL_WORK

    @property
    def dims(self) -> VectorizedDims:
        return _vectorized_dims(self)


@dataclass(frozen=True)
class RowCosts(Costs):
    """The time is that of moving the bytes, with fractions added for idling while statistics are merged."""

    one_pass: float = 1780.0  # the cycles of a launch's latency
    memory_byte: float = 0.0525  # the cycles for each byte that a compute unit moves
    unit_byte: float = 0.04  # the same for the busiest compute unit, when there are few blocks
    block: float = 200.0  # the cycles from the start of one block to that of the next, on one compute unit
    trip: float = 2500.0  # the cycles of filling a thread's registers once
    held_value: float = 2**-18  # the fraction added for each value that a block holds
    further_trip: float = 0.04  # the fraction added for each trip after the first
    cluster: float = 0.08  # the fraction added for a cluster
    narrow_power: float = 0.7  # columns that use 1/n of each cache line take n to this power times as long


class RowOperation(DeviceOperation[P]):
    """The instances of a use of the row kernel. They differ in how they lay a row over threads."""

    name_format: ClassVar = {"method": METHODS, "threads": "threads", "held": "held", "trips": "trips"}
    trip_counts: ClassVar[Sequence[int]] = range(1, 65)

    def __init__(self, *, method: str = "two_pass", threads: int = 256, held: int = 32, trips: int = 1) -> None:
        self.method = one_of("method", method, METHODS)
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))
        self.held = one_of("held", held, (8, 16, 32, 64))
        self.trips = one_of("trips", trips, (1,) if method == "two_pass" else self.trip_counts)

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        blocks = [(128, 1), (256, 1), (512, 1), (512, 2), (1024, 2)]
        clusters = [(256, 2), (256, 4), (512, 4)] if _has_clusters(chip) else []
        methods = ("block", blocks), ("cluster", clusters)
        return *(cls(method=method, threads=n, trips=trips) for method, sizes in methods for n, trips in sizes), cls()

    def unsupported_reason(self, problem: P, chip: Chip) -> str | None:
        thread_map = self._thread_map(problem, chip)
        if scratch_bytes(thread_map) > chip.shared_bytes:
            return f"{chip.name} has too little shared memory for its threads' statistics"
        if self.method == "cluster":
            if not _has_clusters(chip):
                return f"it needs sm_90 or later, not {chip.name}"
            if not thread_map.dims.is_rowwise or thread_map.splits == 1:
                return "it is for contiguous rows that one block cannot hold"
            if thread_map.tiles * thread_map.splits * self.threads > MAX_GRID_THREADS:
                return "a cluster takes one row, and there are more rows than a launch has clusters"
        most = {"block": 1, "cluster": MAX_CLUSTER}.get(self.method, MAX_SPLITS)
        return (
            f"a row is too long for the registers of {most * self.threads} threads"
            if thread_map.splits > most
            else None
        )

    def estimate(self, problem: P, chip: Chip) -> float:
        costs, thread_map = RowCosts.of(chip), self._thread_map(problem, chip)
        dims, passes = thread_map.dims, 2 if self.method == "two_pass" else 1
        width = dims.vector_bytes * thread_map.contiguous_threads
        waste = 1 if dims.is_rowwise or thread_map.tiles == 1 else max(1, (LINE_BYTES / width) ** costs.narrow_power)
        idling = (
            1
            + costs.held_value * self.threads * self.held
            + costs.further_trip * (min(self.trips, MOST_COSTED_TRIPS) - 1)
        )
        idling += costs.cluster if self.method == "cluster" else 0
        moved = (1 + passes) * problem.work * dims.unvectorized.primary_input.dtype.itemsize * waste
        blocks = max(1, thread_map.tiles * thread_map.splits)
        unit_blocks = ceil_div(blocks, chip.compute_units)
        trips = thread_map.split_items // (thread_map.reduced_threads * thread_map.batch)
        memory = max(costs.memory_byte / chip.compute_units, costs.unit_byte * unit_blocks / blocks) * moved * idling
        latency = passes * unit_blocks * costs.block + (2 * trips - 1) * costs.trip
        return passes * costs.one_pass + soft_maximum(memory, latency)

    def penalty(self, problem: P) -> float:
        return UNCOMMON_CYCLES if problem.is_small and (self.method, self.threads, self.trips) != COMMON else 0

    def build(self, problem: P, plan: PlanBuilder) -> None:
        thread_map = self._thread_map(problem, plan.chip)
        if self.method == "two_pass":
            partials = plan.workspace("partial statistics", (thread_map.workspace_bytes,), BYTE)
            plan.launch(self.launch(problem, thread_map, FIRST, partials))
            plan.launch(self.launch(problem, thread_map, SECOND, partials))
        else:
            is_held = thread_map.split_items == thread_map.reduced_threads * thread_map.batch
            plan.launch(self.launch(problem, thread_map, ONLY if is_held else BOTH))

    @abstractmethod
    def launch(self, problem: P, thread_map: ThreadMap, step: int, partials: Tensor | None = None) -> Launch:
        """Returns the launch for one of the kernel's passes."""

    def _thread_map(self, problem: P, chip: Chip) -> ThreadMap:
        dims, threads, items = problem.dims, self.threads, max(problem.dims.reduced_items, 1)
        most_held = self._most_held(problem)
        row_threads = min(self._row_threads(dims, next_power_of_two(ceil_div(items, most_held))), threads)
        if self.method == "two_pass":
            unsplit = ThreadMap(dims, threads, threads // row_threads, 1, most_held)
            return unsplit.split(min(MAX_SPLITS, ceil_div(BLOCKS_PER_UNIT * chip.compute_units, max(unsplit.tiles, 1))))
        splits = ceil_div(items, row_threads * most_held * self.trips)
        has_spare_room = problem.is_small and row_threads * most_held <= SPARE_ROOM * items
        held = most_held if has_spare_room else ceil_div(items, row_threads * splits)
        held += held % 2 if held > 4 else 0  # so that nearby lengths share a kernel
        return ThreadMap(dims, threads, threads // row_threads, 1, min(most_held, held), splits)

    def _most_held(self, problem: P) -> int:
        """Returns the most vectors that a thread may keep in registers."""
        dims = problem.dims
        is_narrow = dims.is_rowwise and not dims.is_peeled and dims.vector_bytes < WIDEST_ACCESS
        limit = NARROW_HELD if is_narrow and dims.reduced_items <= NARROW_HELD * self.threads else MAX_HELD_VECTORS
        has_registers = self.method == "block" and self.trips == 1 and self.threads <= MAX_DOUBLING_THREADS
        words = self.held * (2 if problem.has_costly_statistics and has_registers else 1)
        return max(1, min(words * WORD // problem.held_bytes // dims.vector.length, limit))

    def _row_threads(self, dims: VectorizedDims, fewest: int) -> int:
        """Returns the threads that share a row, given the fewest that can hold it."""
        if dims.is_peeled:
            return max(fewest, 2 * dims.vector.length)  # each edge element needs a thread
        if dims.is_rowwise:
            run = min(next_power_of_two(max(dims.reduced_items, 1)), LEAST_RUN_BYTES // dims.vector_bytes)
            return fewest if dims.vector_bytes < WIDEST_ACCESS else max(fewest, run)
        columns = next_power_of_two(max(dims.kept_items, 1))
        least_columns = max(1, (LINE_BYTES if self.method == "two_pass" else SECTOR_BYTES) // dims.vector_bytes)
        return min(max(fewest, self.threads // columns), self.threads // min(least_columns, columns))


def row_program(thread_map: ThreadMap, step: int, registers: int, shared_bytes: int, **own: Any) -> tuple[Program, int]:
    """Returns a program of the row kernel, and its number of blocks. A single launch's splits form a cluster.

    Args:
        registers: The number that a thread needs.
        own: The fields of the program that are particular to this use of the kernel.
    """
    dims, cluster = thread_map.dims, thread_map.splits if step in (ONLY, BOTH) else 1
    reach = max(count(dims.unvectorized.kept), count(dims.unvectorized.reduced) + thread_map.split_items)
    grid = Grid.of(thread_map.tiles * thread_map.splits, thread_map.threads, reach)
    definitions: dict[str, Definition] = {
        **thread_map.definitions(grid, shared_bytes),
        "HELD": thread_map.batch,
        "PASS": step,
        "PEELED": dims.is_peeled,
        "RowGroup": template("ClusterGroup", cluster) if cluster > 1 else "BlockGroup",
        **own.pop("definitions"),
    }
    program = Program(
        threads=thread_map.threads,
        blocks_per_unit=max(1, min(REGISTER_FILE // registers, 1024) // thread_map.threads),
        cluster=cluster,
        headers=[*own.pop("headers"), "rows/cluster_group.h" if cluster > 1 else "rows/block_group.h"],
        definitions=definitions,
        **own,
    )
    return program, grid.blocks


def scratch_bytes(thread_map: ThreadMap) -> int:
    """Returns the shared memory for the tree that merges a row's states, and for broadcasting its result."""
    return 2 * thread_map.threads * thread_map.dims.vector_state_bytes


def aligned_by_peeling(dims: VectorizedDims, tensors: Iterable[Tensor]) -> list[Tensor]:
    """Returns the arrays in which each row starts as far from an aligned vector as it does in the primary input."""
    x, length = dims.unvectorized.primary_input, dims.vector.length

    def is_in_step(y: Tensor) -> bool:
        are_congruent = all((own - other) % length == 0 for own, other in zip(x.strides, y.strides, strict=True))
        return are_congruent and x.alignment == y.alignment == WIDEST_ACCESS

    return [x, *filter(is_in_step, tensors)] if dims.is_peeled else []


@functools.lru_cache(16)
def _vectorized_dims(problem: RowProblem) -> VectorizedDims:
    dims = problem.unvectorized_dims
    is_generic = problem.is_small and count(dims.reduced) <= GENERIC_ROW
    if is_generic:
        dims = dims._replace(primary_input=dims.primary_input.without_partial_alignment())
    return VectorizedDims.of(dims if is_generic or dims.number else dims._replace(peel_from=PEEL_FROM))


def _has_clusters(chip: Chip) -> bool:
    return chip.sm >= 90

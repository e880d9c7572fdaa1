"""DeviceSoftmax and DeviceNormalization, and how they lay rows over threads."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.costs import UNCOMMON_CYCLES, Costs, soft_maximum
from ckcupy.ops.norm.launches import BOTH, FIRST, ONLY, SECOND, norm_launch, vectorized_dims
from ckcupy.ops.norm.lowering import make_norm_call
from ckcupy.ops.norm.problem import DEFAULT_EPS, SOFTMAXES, NormProblem
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.ops.strided import MAX_GRID_THREADS
from ckcupy.ops.thread_map import ThreadMap
from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES, Chip
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div, next_power_of_two

METHODS = "block", "cluster", "two_pass"
COMMON = "block", 256, 1  # the method, threads and trips that small problems keep to
MAX_CLUSTER = 8
MAX_HELD_VECTORS = 32
NARROWEST = 64
NARROW_HELD = 16  # vectors of under 16 bytes (H200, softmax of 2^24 halves in rows of 77: 27 us, against 35 with 8)
SPARE_ROOM = 4  # a small problem may hold this many times its vectors, so that nearby lengths share a kernel
BLOCKS_PER_UNIT, MAX_SPLITS = 8, 1024  # of two passes

Self = TypeVar("Self", bound="_Norm")


@dataclass(frozen=True)
class NormCosts(Costs):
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


class _Norm(DeviceOperation[NormProblem]):
    problem_type = NormProblem
    name_format: ClassVar = {"method": METHODS, "threads": "threads", "held": "held", "trips": "trips"}
    ops: ClassVar[Sequence[str]]

    def __init__(self, *, method: str = "two_pass", threads: int = 256, held: int = 32, trips: int = 1) -> None:
        self.method = one_of("method", method, METHODS)
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))
        self.held = one_of("held", held, (8, 16, 32, 64))
        self.trips = one_of("trips", trips, (1,) if method == "two_pass" else range(1, 65))

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        blocks = [(128, 1), (256, 1), (512, 1), (512, 2), (1024, 2)]
        clusters = [(256, 2), (256, 4), (512, 4)] if _has_clusters(chip) else []
        methods = ("block", blocks), ("cluster", clusters)
        return *(cls(method=method, threads=n, trips=trips) for method, sizes in methods for n, trips in sizes), cls()

    def unsupported_reason(self, problem: NormProblem, chip: Chip) -> str | None:
        if problem.op not in self.ops:
            return f"it computes {' and '.join(self.ops)}, not {problem.op}"
        thread_map = self._thread_map(problem, chip)
        if 2 * self.threads * thread_map.dims.vector_state_bytes > chip.shared_bytes:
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

    def estimate(self, problem: NormProblem, chip: Chip) -> float:
        costs, thread_map = NormCosts.of(chip), self._thread_map(problem, chip)
        dims, passes = thread_map.dims, 2 if self.method == "two_pass" else 1
        width = dims.vector_bytes * thread_map.contiguous_threads
        waste = 1 if dims.is_rowwise or thread_map.tiles == 1 else max(1, (LINE_BYTES / width) ** costs.narrow_power)
        idling = 1 + costs.held_value * self.threads * self.held + costs.further_trip * (self.trips - 1)
        idling += costs.cluster if self.method == "cluster" else 0
        moved = (1 + passes) * problem.work * dims.unvectorized.primary_input.dtype.itemsize * waste
        blocks = max(1, thread_map.tiles * thread_map.splits)
        unit_blocks, trips = (
            ceil_div(blocks, chip.compute_units),
            thread_map.split_items // (thread_map.reduced_threads * thread_map.batch),
        )
        memory = max(costs.memory_byte / chip.compute_units, costs.unit_byte * unit_blocks / blocks) * moved * idling
        latency = passes * unit_blocks * costs.block + (2 * trips - 1) * costs.trip
        return passes * costs.one_pass + soft_maximum(memory, latency)

    def penalty(self, problem: NormProblem) -> float:
        return UNCOMMON_CYCLES if problem.is_small and (self.method, self.threads, self.trips) != COMMON else 0

    def build(self, problem: NormProblem, plan: PlanBuilder) -> None:
        thread_map = self._thread_map(problem, plan.chip)
        if self.method == "two_pass":
            partials = plan.workspace("partial statistics", (thread_map.workspace_bytes,), BYTE)
            plan.launch(norm_launch(problem, thread_map, FIRST, partials))
            plan.launch(norm_launch(problem, thread_map, SECOND, partials))
        else:
            is_held = thread_map.split_items == thread_map.reduced_threads * thread_map.batch
            plan.launch(norm_launch(problem, thread_map, ONLY if is_held else BOTH))

    @classmethod
    def is_candidate_for(cls, problem: NormProblem) -> bool:
        return problem.op in cls.ops

    def _thread_map(self, problem: NormProblem, chip: Chip) -> ThreadMap:
        """Gives a row the fewest threads that can hold it. With whole vectors, they cover at least two sectors."""
        dims, threads = vectorized_dims(problem), self.threads
        items, in_line = max(dims.reduced_items, 1), max(1, LINE_BYTES // dims.vector_bytes)
        most_held = max(1, min(self.held * 4 // problem.real.itemsize // dims.vector.length, MAX_HELD_VECTORS))
        holders = next_power_of_two(ceil_div(items, most_held))
        if dims.is_peeled:  # each edge element needs a thread
            holders = max(holders, 2 * dims.vector.length)
        elif dims.is_rowwise and dims.vector_bytes < WIDEST_ACCESS:
            if items <= NARROW_HELD * threads:
                most_held = min(most_held, NARROW_HELD)
            holders = next_power_of_two(ceil_div(items, most_held))
        elif dims.is_rowwise:
            holders = max(holders, min(next_power_of_two(items), NARROWEST // dims.vector_bytes))
        else:
            columns = next_power_of_two(max(dims.kept_items, 1))
            least = in_line if self.method == "two_pass" else max(1, SECTOR_BYTES // dims.vector_bytes)
            holders = min(max(holders, threads // columns), threads // min(least, columns))
        holders = min(holders, threads)
        splits = ceil_div(items, holders * most_held * self.trips)
        if self.method == "two_pass":
            thread_map = ThreadMap(dims, threads, threads // holders, 1, most_held)
            return thread_map.split(
                min(MAX_SPLITS, ceil_div(BLOCKS_PER_UNIT * chip.compute_units, max(thread_map.tiles, 1)))
            )
        has_spare_room = problem.is_small and holders * most_held <= SPARE_ROOM * items
        held = most_held if has_spare_room else ceil_div(items, holders * splits)
        thread_map = ThreadMap(dims, threads, threads // holders, 1, min(most_held, held + held % 2 * (held > 4)))
        return replace(thread_map, splits=splits)


@register
class DeviceSoftmax(_Norm):
    """One instance of softmax and log-softmax. The default instance takes any problem.

    Args:
        method: How a row is read. "block" and "cluster" (sm_90 and later) read it once, into the registers of a block
            or of a cluster. "two_pass" reads it twice, and so takes a row of any length.
        threads: The number of threads in a block.
        held: The largest number of float32 values that a thread keeps in registers.
        trips: The largest number of times that a thread fills those registers for one row. With more than one, the row
            is read a second time, from the caches.
    """

    ops = SOFTMAXES

    @staticmethod
    def make_argument(
        x: Array, out: Array, axis: Any = -1, *, log: bool = False, **options: Any
    ) -> Argument[NormProblem]:
        """Returns the argument for `ck.softmax`, whose keywords it takes, or with `log` for `ck.log_softmax`."""
        return Argument.of(make_norm_call(SOFTMAXES[bool(log)], x, out, axis=axis, **options))


@register
class DeviceNormalization(_Norm):
    """One instance of layer norm and RMS norm. It takes `DeviceSoftmax`'s keywords."""

    ops = tuple(DEFAULT_EPS)

    @staticmethod
    def make_argument(
        x: Array, out: Array, weight: Array = None, bias: Array = None, *, op: str = "layer_norm", **options: Any
    ) -> Argument[NormProblem]:
        """Returns the argument for `op`, which is "layer_norm" or "rms_norm". It takes that function's keywords."""
        options.setdefault("eps", DEFAULT_EPS[one_of("op", op, DEFAULT_EPS)])
        return Argument.of(make_norm_call(op, x, out, weight, bias, **options))


def _has_clusters(chip: Chip) -> bool:
    return chip.sm >= 90

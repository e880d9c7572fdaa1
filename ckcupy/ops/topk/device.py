"""DeviceTopK: a selection in each split of a row, and then the launches that combine the splits."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.registry import register
from ckcupy.ops.topk.launches import FULL_UNIT, SAMPLE_BYTES, Selector
from ckcupy.ops.topk.lowering import make_topk_call
from ckcupy.ops.topk.problem import TopKProblem
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import ceil_div, next_power_of_two, round_up

LEAST_SPLIT = 4  # times the capacity
# These are estimates, and not fitted. A step of a sort takes a block some latency, and a compute unit some throughput.
STEP_CYCLES, PAIR_CYCLES, BATCH_CYCLES, ELEMENT_CYCLES = 80, 0.15, 1000, 0.2
DISCARD_STEPS, DISCARD_CYCLES = 40, 1.0  # the latency of discarding by a sample, and its time for each entry
LAUNCH_CYCLES, MERGED_ENTRY_CYCLES = 4000, 3


@register
class DeviceTopK(DeviceOperation[TopKProblem]):
    """One instance of a top-k. If k is 1, every instance runs a reduction with indices.

    Args:
        threads: The number of threads in a block.
        capacity: The number of candidates that a block holds in shared memory, or fewer if the chip has no room for
            so many. If k is more than half of that, parts of a row are sorted whole and merged.
    """

    problem_type = TopKProblem
    name_format: ClassVar = {"threads": "threads", "capacity": "capacity"}

    def __init__(self, *, threads: int = 256, capacity: int = 512) -> None:
        self.threads = one_of("threads", threads, (64, 128, 256, 512))
        self.capacity = one_of("capacity", capacity, (64, 128, 256, 512, 1024, 2048, 4096, 8192))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceTopK"]:
        sizes = (64, 128), (128, 1024), (256, 512), (256, 2048), (512, 4096), (512, 8192)
        return tuple(cls(threads=threads, capacity=capacity) for threads, capacity in sizes)

    @staticmethod
    def make_argument(x: Array, out: Any, k: int, axis: int = -1, **options: Any) -> Argument[TopKProblem]:
        """Returns the argument for `ck.topk`, whose keywords it takes. `out` is the pair (values, indices)."""
        return Argument.of(make_topk_call(x, out, k, axis, **options))

    def estimate(self, problem: TopKProblem, chip: Chip) -> float:
        capacity, length = self._capacity(problem, chip), self._split_length(problem, chip)
        splits, held = ceil_div(problem.shape[-1], length), min(capacity, length)
        overflows = 0 if length <= capacity else math.log(length / capacity) / math.log(capacity / problem.k)
        discards, kept = overflows + (held > problem.k), min(held, problem.k + held // 32)
        steps = math.comb(kept.bit_length() + 1, 2)
        throughput = (
            steps * PAIR_CYCLES * max(kept / 2, 32) + DISCARD_CYCLES * discards * held + ELEMENT_CYCLES * length
        )
        latency = (steps + DISCARD_STEPS * discards) * STEP_CYCLES + BATCH_CYCLES * ceil_div(length, 16 * self.threads)
        blocks = ceil_div(problem.rows * splits, chip.compute_units)
        selecting = blocks * throughput + ceil_div(blocks * self.threads, FULL_UNIT) * latency
        if splits == 1:
            return selecting
        if not self._sorts_whole_splits(problem, chip):
            return selecting + LAUNCH_CYCLES + steps * STEP_CYCLES
        return selecting + math.log2(splits) * (LAUNCH_CYCLES + MERGED_ENTRY_CYCLES * problem.work / chip.compute_units)

    def build(self, problem: TopKProblem, plan: PlanBuilder) -> None:
        if problem.k == 1:
            return plan.add(
                ReduceProblem.over_last_axes(problem.inputs, 1, problem.term, problem.reduce_op, problem.epilogue)
            )
        selector, capacity = Selector(problem), self._capacity(problem, plan.chip)
        length = self._split_length(problem, plan.chip)
        splits, split_items = ceil_div(problem.shape[-1], length), length // selector.vector.length
        if splits == 1:
            return plan.launch(selector.select(self.threads, capacity, split_items, None, plan.chip))
        plan.reserve(
            lists := selector.lists(f"the best of {problem.shape[-1]} entries", splits, min(problem.k, length))
        )
        plan.launch(selector.select(self.threads, capacity, split_items, lists, plan.chip))
        if not self._sorts_whole_splits(problem, plan.chip):
            return plan.add(selector.remainder(lists))
        names = itertools.cycle(["merged lists", lists.name])
        while lists.shape[1] > 2:
            longer = selector.lists(next(names), ceil_div(lists.shape[1], 2), min(problem.k, 2 * lists.shape[2]))
            plan.reserve(longer)
            plan.launch(selector.merge(lists, longer))
            lists = longer
        return plan.launch(selector.merge(lists, None))

    def _capacity(self, problem: TopKProblem, chip: Chip) -> int:
        room = (chip.shared_bytes - SAMPLE_BYTES) // problem.reduce_op.state_bytes("u32")
        return min(self.capacity, next_power_of_two(room + 1) // 2)

    def _sorts_whole_splits(self, problem: TopKProblem, chip: Chip) -> bool:
        return 2 * problem.k > self._capacity(problem, chip)

    def _split_length(self, problem: TopKProblem, chip: Chip) -> int:
        """Returns the elements of one split. Rows are split until their blocks fill the chip."""
        capacity, length = self._capacity(problem, chip), problem.shape[-1]
        if self._sorts_whole_splits(problem, chip):
            return min(capacity, length)
        blocks = chip.compute_units * FULL_UNIT // self.threads
        splits = max(1, min(blocks // problem.rows, length // (LEAST_SPLIT * capacity)))
        return min(length, round_up(ceil_div(length, splits), capacity))

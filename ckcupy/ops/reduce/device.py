"""DeviceReduce: Composable Kernel's four methods."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.cost import least_reduce_cycles, reduce_cycles
from ckcupy.ops.reduce.launches import Reducer
from ckcupy.ops.reduce.lowering import make_reduce_call
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.registry import register
from ckcupy.ops.thread_map import ThreadMap, VectorizedDims, arrangements
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F32, F64
from ckcupy.runtime.target import Array

METHODS = "threadwise", "blockwise", "multiblock_atomic", "multiblock_two_call"
WORKSPACE_SHARE, FREE_WORKSPACE_BYTES = 0.009, 10**6  # it stays under this share of the input, or this size
BLOCKS_PER_UNIT = 1, 2, 4, 8, 16, 32  # that a multiblock method tries
BEST_FIRSTS = 4  # first launches for which the second is estimated too


class _Choice(NamedTuple):
    cycles: float
    thread_maps: tuple[ThreadMap, ...]


@register
class DeviceReduce(DeviceOperation[ReduceProblem]):
    """One instance of a reduction. The arrangement of a block's threads follows from the shape and the strides.

    Args:
        method: How the terms of one result are divided. "threadwise" gives them all to one thread, and "blockwise" to
            the threads of one block. "multiblock_two_call" gives them to several blocks, and a second launch merges the
            partial results. "multiblock_atomic" has those blocks add to the output atomically, in no fixed order; it
            runs only when named.
        threads: The number of threads in a block.
        reads: The number of 16-byte loads that a thread has in flight, which is the loop's unroll factor.
    """

    problem_type = ReduceProblem
    name_format: ClassVar = {"method": METHODS, "threads": "threads", "reads": "reads"}

    def __init__(self, *, method: str = "blockwise", threads: int = 256, reads: int = 4) -> None:
        self.method = one_of("method", method, METHODS)
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))
        self.reads = one_of("reads", reads, (1, 2, 4, 8))
        self.is_repeatable = method != "multiblock_atomic"

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceReduce"]:
        return tuple(cls(method=method) for method in METHODS)

    @staticmethod
    def make_argument(x: Array, out: Any, op: str, axis: Any = None, **options: Any) -> Argument[ReduceProblem]:
        """Returns the argument for `ck.reduce`, whose keywords it takes. `out` may be the pair (values, indices)."""
        options.setdefault("return_indices", isinstance(out, tuple))
        return Argument.of(make_reduce_call(x, out, op, axis, **options))

    def unsupported_reason(self, problem: ReduceProblem, chip: Chip) -> str | None:
        values = problem.epilogue.values
        if self.method == "multiblock_atomic" and not (problem.is_linear and values and values.dtype in (F32, F64)):
            return "it adds sums or means into float32 or float64, with no epilogue, and beta of 0"
        if not math.isfinite(_choose(self, problem, chip).cycles):
            return "its partial results would take too much memory beside so short a reduction"
        return None

    def estimate(self, problem: ReduceProblem, chip: Chip) -> float:
        return _choose(self, problem, chip).cycles

    def least_cycles(self, problem: ReduceProblem, chip: Chip) -> float:
        return least_reduce_cycles(_reducer(problem).dims, 2 if self.method == "multiblock_two_call" else 1, chip)

    def build(self, problem: ReduceProblem, plan: PlanBuilder) -> None:
        reducer, (first, *second) = _reducer(problem), _choose(self, problem, plan.chip).thread_maps
        if self.method == "multiblock_atomic":
            reducer.atomically(first, plan)
        elif second:
            reducer.in_two_calls(first, second[0], plan)
        else:
            reducer.in_one_call(first, plan)


_reducer = functools.lru_cache(16)(Reducer)


@functools.lru_cache(64)
def _choose(op: DeviceReduce, problem: ReduceProblem, chip: Chip) -> _Choice:
    reducer = _reducer(problem)
    dims = reducer.dims
    if op.method in ("threadwise", "blockwise"):
        return _cheapest(_unsplit(op, dims, chip, is_threadwise=op.method == "threadwise"))
    splits = {
        thread_map.split(max(2, chip.compute_units * per_unit // max(thread_map.tiles, 1))): None
        for thread_map in arrangements(dims, op.threads, op.reads, is_threadwise=False)
        for per_unit in BLOCKS_PER_UNIT
    }
    if op.method == "multiblock_atomic":
        return _cheapest([_Choice(reduce_cycles(thread_map, chip), (thread_map,)) for thread_map in splits])
    size = dims.unvectorized.primary_input.dtype.itemsize * problem.work
    room = max(FREE_WORKSPACE_BYTES, WORKSPACE_SHARE * size)

    @functools.cache
    def second(splits: int) -> _Choice:
        return _cheapest(_unsplit(op, reducer.second_dims(splits), chip, is_threadwise=False))

    firsts = sorted(
        ((reduce_cycles(x, chip), x) for x in splits if x.workspace_bytes <= room), key=lambda pair: pair[0]
    )
    return _cheapest(
        [
            _Choice(cycles + second(first.splits).cycles, (first, *second(first.splits).thread_maps))
            for cycles, first in firsts[:BEST_FIRSTS]
        ]
    )


def _unsplit(op: DeviceReduce, dims: VectorizedDims, chip: Chip, *, is_threadwise: bool) -> list[_Choice]:
    return [
        _Choice(reduce_cycles(x, chip), (x,))
        for x in arrangements(dims, op.threads, op.reads, is_threadwise=is_threadwise)
    ]


def _cheapest(choices: Sequence[_Choice]) -> _Choice:
    return min(choices, key=lambda choice: choice.cycles, default=_Choice(math.inf, ()))

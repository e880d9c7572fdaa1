"""DeviceSegmentSum: a stable sort of the labels, and then the kernels of kernels/reduce/segments.h."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.ops.segment.lowering import make_segment_sum_call
from ckcupy.ops.segment.problem import SegmentSumProblem
from ckcupy.ops.segment.sorting import Sorted, sort_by_label
from ckcupy.ops.strided import Access, Grid, axes_of, count, divisors, merged, vector_length
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import ceil_div

FAN_IN = 32
MAX_VECTOR_BYTES = 32  # of a thread's sums
MAX_THREAD_VECTORS = 16  # of a wide row; a thread loads its label's range of rows once for all of them
ENOUGH_THREADS = 4096  # for each compute unit
NODES = "sums of rows"  # the name of their part of the workspace


@register
class DeviceSegmentSum(DeviceOperation[SegmentSumProblem]):
    """One instance of a segmented sum.

    Args:
        threads: The number of threads in a block.
    """

    problem_type = SegmentSumProblem
    name_format: ClassVar = {"threads": "threads"}

    def __init__(self, *, threads: int = 128) -> None:
        self.threads = one_of("threads", threads, (64, 128, 256, 512))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceSegmentSum"]:
        return (cls(),)

    @staticmethod
    def make_argument(x: Array, labels: Array, out: Array, count: int, **options: Any) -> Argument[Any]:
        """Returns the argument for `ck.segment_sum`, whose keywords it takes."""
        return Argument.of(make_segment_sum_call(x, labels, out, count, **options))

    def estimate(self, problem: SegmentSumProblem, chip: Chip) -> float:
        return problem.work / chip.compute_units

    def build(self, problem: SegmentSumProblem, plan: PlanBuilder) -> None:
        rows, columns = problem.labels.size, math.prod(problem.x.shape[1:])
        levels = list(itertools.takewhile(bool, (rows // FAN_IN**level for level in itertools.count(1))))
        segments = problem.writes[0].shape[0]
        order = sort_by_label(problem.labels, segments, plan)
        plan.workspace(NODES, (sum(levels) or 1, columns), problem.reduce_op.term)
        for level, nodes in enumerate(levels, 1):
            plan.launch(self._launch(problem, order, nodes, level, plan.chip))
        plan.launch(self._launch(problem, order, segments, 0, plan.chip))

    def _launch(self, problem: SegmentSumProblem, order: Sorted, sums: int, level: int, chip: Chip) -> Launch:
        """Returns the launch that makes one level of the tree, or with level 0 the one that makes the result."""
        kernel = "segment_tree" if level else "segment_sum"
        x, tensors = problem.x, (problem.x, *problem.epilogue.tensors)
        down, *across = axes_of((max(x.shape[0], problem.writes[0].shape[0]), *x.shape[1:]), tensors)
        inner, *outer = merged(across, 0, len(tensors))
        most = MAX_VECTOR_BYTES // problem.reduce_op.term.itemsize
        vector, inner = inner.split(vector_length(x, 0, inner, [*outer, down], most))
        columns = [inner, *outer]
        rows, epilogue = Access.of(x, 0, vector, [*columns, down]), problem.epilogue.strided(vector, [*columns, down])
        vectors = count(columns)
        filling_the_chip = sums * vectors // (ENOUGH_THREADS * chip.compute_units)
        thread_vectors = 1 if level else max(1, min(MAX_THREAD_VECTORS, vectors // self.threads, filling_the_chip))
        row_threads = ceil_div(vectors, thread_vectors)
        items = sums * row_threads
        grid = Grid.of(ceil_div(items, self.threads), self.threads, items + self.threads, 2 * vectors)
        program = Program(
            entry=kernel,
            file=f"reduce/{kernel}.hip",
            threads=self.threads,
            headers=["reduce/ops.h", "reduce/epilogue.h"],
            code=[problem.epilogue.formula.definition("Formula")],
            definitions={
                "THREADS": self.threads,
                "FAN_IN": FAN_IN,
                "VEC": vector.length,
                "RANK": len(columns),
                "Index": grid.index_type,
                "ReduceOp": problem.reduce_op.definition(grid.index_type),
                "Rows": rows.accessor(0, problem.reduce_op.term),
                "Outputs": epilogue.definition,
            },
        )
        parameters: Struct = {
            "columns": divisors(axis.length for axis in columns),
            "items": divisors([row_threads, sums]),
            "item_count": items,
            "row_count": x.shape[0],
            "vectors": vectors,
            "level": level,
            "x": rows.fields(),
            **{name: Address.of(each) for name, each in order._asdict().items()},
            "nodes": Address(NODES),
            "outputs": epilogue.fields,
        }
        return Launch(program, grid.blocks, 0, parameters)

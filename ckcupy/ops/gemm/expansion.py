"""Configures kernels/gemm/expand.hip, which writes complex numbers as 2 x 2 real matrices in the workspace."""

from collections.abc import Sequence
from typing import ClassVar

from ckcupy.ops.base import DeviceOperation
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import register
from ckcupy.ops.strided import Access, Axis, Grid, count, divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor, ceil_div

THREADS, ITEMS = 256, 4
UNIT_BYTES_PER_CYCLE = 12  # that are written


@record
class ExpansionProblem(Problem):
    """The source and the destination are real tensors, whose strides `axes` and `steps` give, in that order.

    Attributes:
        axes: Those of the complex numbers, innermost first.
        steps: From a real part to its imaginary part, and from the first line of a matrix to its second.
        is_k_major: Whether the destination's lines run along K.
    """

    source: Tensor
    epilogue: Epilogue
    axes: tuple[Axis, ...]
    steps: tuple[int, int]
    is_k_major: bool

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.source,)

    @property
    def work(self) -> int:
        return self.writes[0].size

    @property
    def summary(self) -> str:
        return f"{self.source.dtype} expansion of {count(self.axes)} complex numbers"


@register
class DeviceExpand(DeviceOperation[ExpansionProblem]):
    """The one instance of that copy. It is a step of complex products, and no function calls it."""

    problem_type = ExpansionProblem
    name_format: ClassVar = {}

    @classmethod
    def instances_for(cls, chip: Chip) -> Sequence["DeviceExpand"]:
        return [cls()]

    def estimate(self, problem: ExpansionProblem, chip: Chip) -> float:
        return problem.writes[0].distinct_bytes / chip.compute_units / UNIT_BYTES_PER_CYCLE

    def build(self, problem: ExpansionProblem, plan: PlanBuilder) -> None:
        axes, numbers = problem.axes, count(problem.axes)
        source, destination = (
            Access.of(x, place, Axis(2, problem.steps), axes) for place, x in enumerate(problem.tensors)
        )
        grid = Grid.of(ceil_div(numbers, THREADS * ITEMS), THREADS, numbers + THREADS * ITEMS)
        program = Program(
            entry="gemm_expand",
            file="gemm/expand.hip",
            threads=THREADS,
            headers=["core/strided.h"],
            definitions={
                "THREADS": THREADS,
                "ITEMS": ITEMS,
                "RANK": len(axes),
                "IS_K_MAJOR": problem.is_k_major,
                "Index": grid.index_type,
                "Source": source.accessor(0, problem.source.dtype),
            },
        )
        parameters: Struct = {
            "axes": divisors(axis.length for axis in axes),
            "count": numbers,
            "from": source.fields(),
            "to": destination.fields(),
        }
        plan.launch(Launch(program, grid.blocks, 0, parameters))

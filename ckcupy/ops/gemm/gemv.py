"""A GEMM with no tiles, as a reduction of a * b over K. That is fastest when nothing is reused, as with a vector."""

import functools
from dataclasses import dataclass

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.costs import Costs
from ckcupy.ops.gemm.planner import Declined, GemmPlan
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copying_cycles
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.registry import default_instance
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import is_float
from ckcupy.runtime.program import cpp
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor

MAX_SIDE = 8  # of the result's shorter side


@dataclass(frozen=True)
class GemvCosts(Costs):
    launch: float = 420.0
    reduction: float = 0.542  # times the reduction's own estimate
    multiply_add: float = 0.01  # for each one that a compute unit does
    narrow_load: float = 0.02  # added to that if the larger operand runs along K, and the smaller does not


@record
class GemvPlan(GemmPlan):
    chip: Chip

    @property
    def cycles(self) -> float:
        problem, chip, costs, reduction = self.problem, self.chip, GemvCosts.of(self.chip), _as_reduction(self.problem)
        smaller, larger = sorted(problem.ab, key=lambda x: x.distinct_bytes)
        each = costs.multiply_add + (costs.narrow_load if larger.is_row_major and not smaller.is_row_major else 0)
        reducing = costs.reduction * default_instance(reduction, chip).estimate(reduction, chip)
        return copying_cycles(problem, chip) + costs.launch + reducing + each * problem.work / chip.compute_units

    def build(self, plan: PlanBuilder) -> None:
        super().build(plan)
        plan.add(_as_reduction(self.problem))


def plan_gemv(problem: GemmProblem, chip: Chip) -> GemmPlan:
    if min(problem.m, problem.n) > MAX_SIDE:
        reason = f"it reuses nothing, and is for results of at most {MAX_SIDE} rows or columns"
        return Declined(problem, reason, problem.work)
    return GemvPlan(problem, None, chip)


@functools.lru_cache(16)
def _as_reduction(problem: GemmProblem) -> ReduceProblem:
    shape, acc = (*problem.e.shape, problem.k), problem.acc_dtype

    def spread(x: Tensor, new_axis: int = len(shape) - 1) -> Tensor:
        return x.with_new_axis(new_axis).broadcast_to(shape)

    ab = spread(problem.a, len(shape) - 2), spread(problem.b, len(shape) - 3)
    product = f"return Wrapping<{cpp(acc)}>(x0) * Wrapping<{cpp(acc)}>(x1);"
    term = TypedFormula((acc, acc), acc, is_float(acc), 1, (product,))
    return ReduceProblem(shape, (len(shape) - 1,), ab, term, ReduceOp("Sum", acc), problem.epilogue.map(spread))

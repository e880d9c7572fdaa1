"""Finds the k best of a product's rows in the workspace, if k is too large for registers or near a row's length."""

import math
from typing import Any

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm_reduce.problem import GemmReduceProblem
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.topk.problem import TopKProblem
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Tensor

MAX_TERMS_PER_KEPT = 8  # in a row that is faster to select from the workspace than in registers
PRODUCT_BYTES = 2**28  # that the workspace holds, unless the least part of the product needs more


@record
class Unfused:
    problem: GemmReduceProblem

    def unsupported_reason(self) -> str | None:
        return None if self.problem.is_top_k else "it only finds the k best"

    def estimate(self) -> float:
        """Returns more than any fused kernel takes, unless rows are so short that many of their terms are kept."""
        problem = self.problem
        has_short_rows = problem.is_top_k and problem.shape[-1] <= MAX_TERMS_PER_KEPT * problem.k
        return 0 if has_short_rows else 1e6 + problem.work

    def notes(self) -> list[str]:
        return ["the product is written to a workspace, a few rows at a time"]

    def build(self, plan: PlanBuilder) -> None:
        shape = self.problem.shape
        length = max(shape[:-1])
        at_once = max(1, PRODUCT_BYTES * length // (math.prod(shape) * self.problem.acc_dtype.itemsize))
        for first in range(0, length, at_once):
            self._build_part(shape.index(length), first, min(at_once, length - first), plan)

    def _build_part(self, axis: int, first: int, count: int, plan: PlanBuilder) -> None:
        def own(x: Any) -> Any:
            return x.sliced(axis, first, count) if isinstance(x, Tensor) else x

        problem = self.problem
        a, b = own(problem.a), own(problem.b) if axis < problem.b.ndim - 2 else problem.b
        product = plan.workspace("a part of the product", (*a.shape[:-1], b.shape[-2]), problem.acc_dtype)
        gemm = GemmProblem.of(a, b, problem.ab_dtype, problem.acc_dtype, Epilogue.plain(problem.acc_dtype, product))
        plan.add(replace(gemm, is_batched=a.ndim > 2))
        inputs = product, *map(own, problem.operands)
        plan.add(TopKProblem(inputs, problem.term, problem.reduce_op, problem.epilogue.map(own)))

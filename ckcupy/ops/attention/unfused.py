"""Attention as GEMMs, reductions and copies, for the types and head sizes that the fused kernels lack.

The scores go to the workspace, for a few queries at a time, so that it grows only linearly with the sequence.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula, chained, formula_of
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.lowering import reduction
from ckcupy.ops.reduce_ops import OPERATORS
from ckcupy.runtime.dtypes import I64, DType
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Tensor

SCORE_BYTES = 2**28  # that the workspace holds, unless one query of each head needs more


class Unfused:
    def __init__(self, problem: AttentionProblem) -> None:
        self._problem = problem
        query_bytes = problem.head_count * problem.group * problem.keys * problem.real.itemsize
        self._queries_at_once = max(1, SCORE_BYTES // max(query_bytes, 1))

    def unsupported_reason(self) -> str | None:
        return "it takes only the types and head sizes that no fused kernel does" if self._problem.is_fusable else None

    def estimate(self) -> float:
        return self._problem.work

    def notes(self) -> list[str]:
        return ["the scores are written to a workspace"]

    def build(self, plan: PlanBuilder) -> None:
        problem = self._problem
        values = problem.v.with_new_axis(problem.v.ndim - 2)
        if problem.lengths:  # whatever lies past a length must not reach the product
            key, lengths = problem.positions[1].sliced(-3, 0, 1).sliced(-2, 0, 1), problem.lengths.sliced(-3, 0, 1)
            within = formula_of(
                lambda x, j, n: np.where(j < n, x, 0), key.with_last_axis(key.ndim - 2), lengths.sliced(-2, 0, 1)
            )
            plan.add(lower_copy(values, values := _workspace("values", values.dtype, values.shape), within))
        for first in range(0, problem.queries, self._queries_at_once):
            for step in self._steps(values, first, min(self._queries_at_once, problem.queries - first)):
                plan.add(step)

    def _steps(self, values: Tensor, first: int, count: int) -> Iterator[Problem]:
        problem, real = self._problem, self._problem.real

        def own(x: Any) -> Any:
            return x.sliced(-2, first, count) if isinstance(x, Tensor) else x

        rows, scoring = own(problem.q).shape[:-1], self._scoring()
        scores, maxima, sums = (
            _workspace(name, real, (*rows, size))
            for name, size in {"scores": problem.keys, "maxima": 1, "sums": 1}.items()
        )
        scoring = scoring._replace(operands=tuple(map(own, scoring.operands)))
        yield _product(own(problem.q), problem.k.with_new_axis(len(rows) - 2), problem.dtype, real, scoring, scores)
        yield reduction(
            OPERATORS["max"], scores, -1, maxima, epilogue=formula_of(lambda top: np.where(top == -np.inf, 0, top))
        )
        yield lower_copy(scores, scores, formula_of(lambda score, top: np.exp(score - top), maxima))
        yield reduction(OPERATORS["sum"], scores, -1, sums)
        dividing = formula_of(lambda weighted, total: np.where(total == 0, 0, weighted / total), sums)
        yield _product(scores, values.with_last_axis(values.ndim - 2), real, real, dividing, own(problem.result))
        if problem.lse:
            yield lower_copy(sums, own(problem.lse), formula_of(lambda total, top: top + np.log(total), maxima))

    def _scoring(self) -> UntypedFormula:
        """Returns the formula that scales a product, applies the score's own formula, and hides keys."""
        problem, score, (before, after, aligns_ends) = self._problem, self._problem.score, self._problem.window

        def hidden(x: Any, i: Any, j: Any, keys: Any, *given: Any) -> Any:
            length = np.clip(given[0], 0, keys).astype(I64) if given else keys
            own = i + length - problem.queries if aligns_ends else i
            return np.where((j < length) & (own - before <= j) & (j <= own + after), x, -np.inf)

        hiding = formula_of(hidden, *problem.positions, problem.key_count, *filter(None, [problem.lengths]))
        own = UntypedFormula(lambda *_: score.trace, score.operands) if score else None
        whole = chained(lambda x: x * problem.scale, own, hiding)
        return whole or hiding


def _workspace(name: str, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    return Tensor.packed(f"the {name}", f"attention's {name}", dtype, shape)


def _product(a: Tensor, b: Tensor, dtype: DType, real: DType, formula: UntypedFormula, e: Tensor) -> Problem:
    """Returns E = formula(A Bᵀ), where all the heads of a group share B."""
    epilogue = Epilogue.of(formula, Accumulator(real), e, is_type_given=True)
    problem = GemmProblem.of(a, b.broadcast_to((*a.shape[:-2], *b.shape[-2:])), dtype, real, epilogue)
    return replace(problem, is_batched=True)

"""Centres both sets of points in the workspace, so that |x|² + |y|² - 2 x·y cancels as little as it can."""

from typing import Any, NamedTuple

import numpy as np

from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.distance.problem import DistanceProblem
from ckcupy.ops.formulas import UntypedFormula, chained, formula_of
from ckcupy.ops.gemm.repack import aligned_pitch
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.lowering import reduction
from ckcupy.ops.reduce_ops import OPERATORS, Operator
from ckcupy.runtime.dtypes import F32, F64
from ckcupy.runtime.tensors import Tensor, ceil_div

SAMPLED_POINTS = 1024  # of y, whose mean is the centre
RESCALING = {F32: (2.0**40, 2.0**84), F64: (2.0**340, 2.0**680)}  # the size beyond which to rescale, and the factor
FAR = 4  # standard deviations


class Points(NamedTuple):
    """Holds the caller's points, and for the cosine metric a column of their norms."""

    given: Tensor
    norms: Tensor | None

    @classmethod
    def of(cls, given: Tensor, problem: DistanceProblem, plan: PlanBuilder) -> "Points":
        if problem.metric != "cosine":
            return cls(given, None)
        norms = plan.workspace(f"the norms of {given.name}", (given.shape[0], 1), problem.real)
        plan.add(reduction(OPERATORS["norm2"], given, 1, norms, pre=formula_of(lambda x: x.astype(problem.real))))
        return cls(given, norms)

    def coordinates(self, problem: DistanceProblem) -> UntypedFormula:
        """Returns the formula that takes an element to the coordinate whose differences count."""
        if not self.norms:
            return formula_of(lambda x: x.astype(problem.real))
        return formula_of(lambda x, norm: np.where(norm == 0, 0, x.astype(problem.real) / norm), self.norms)

    @property
    def sample(self) -> "Points":
        """Returns some of the points, evenly spaced."""
        step = ceil_div(self.given.shape[0], SAMPLED_POINTS)
        count = ceil_div(self.given.shape[0], step)
        return Points(self.given.sliced(0, 0, count, step), self.norms and self.norms.sliced(0, 0, count, step))

    def centred(self, shifting: UntypedFormula, problem: DistanceProblem, plan: PlanBuilder) -> Tensor:
        (count, width), dtype = self.given.shape, problem.ab_dtype
        padded = plan.workspace(f"{self.given.name}, centred", (count, aligned_pitch(width or 1, dtype)), dtype)
        plan.add(
            lower_copy(self.given, centred := padded.sliced(1, 0, width), chained(self.coordinates(problem), shifting))
        )
        return centred


def find_centre(y: Points, problem: DistanceProblem, plan: PlanBuilder) -> Tensor:
    """Adds the steps that find the centre, and returns it as a row. Coordinates that are not finite count as 0.

    Points of 16 bits would lose digits in the subtraction, unless they all lie near the centre. So their centre has
    their own type, and is 0 in each coordinate whose mean is not far from that.
    """
    sample = y.sample
    pre = chained(sample.coordinates(problem), _zero_unless_finite)
    centre = plan.workspace("the centre", (1, y.given.shape[1]), problem.real)
    plan.add(reduction(OPERATORS["mean"], sample.given, 0, centre, pre=pre, epilogue=formula_of(_zero_unless_finite)))
    if problem.ab_dtype != problem.real and not y.norms:

        def if_far(variance: Any, mean: Any) -> Any:
            return np.where(mean * mean > FAR**2 * variance, mean.astype(problem.ab_dtype), 0)

        variance = Operator("Variance", is_real=True)
        plan.add(reduction(variance, sample.given, 0, centre, pre=pre, epilogue=formula_of(if_far, centre)))
    return centre


def find_scale(y: Points, centre: Tensor, problem: DistanceProblem, plan: PlanBuilder) -> Tensor:
    """Adds the step that finds a power of two, by which the centred points' squares neither overflow nor underflow."""
    limit, factor = RESCALING[problem.real]

    def scale_for(size: Any) -> Any:
        one = np.ones_like(size)
        return np.where(size > limit, one / factor, np.where((size > 0) & (size < 1 / limit), one * factor, one))

    pre = chained(y.coordinates(problem), formula_of(np.subtract, centre), _zero_unless_finite)
    scale = plan.workspace("the scale", (1, 1), problem.real)
    plan.add(reduction(OPERATORS["absmax"], y.sample.given, None, scale, pre=pre, epilogue=formula_of(scale_for)))
    return scale


def half_squared_norms(centred: Tensor, problem: DistanceProblem, plan: PlanBuilder) -> Tensor:
    """Adds the step that finds half of each point's squared norm, and returns those as a column."""
    halves = plan.workspace(f"the squares of {centred.name}", (centred.shape[0], 1), problem.real)
    plan.add(
        reduction(
            OPERATORS["sum"],
            centred,
            1,
            halves,
            pre=formula_of(np.square),
            epilogue=formula_of(lambda total: total * 0.5),
        )
    )
    return halves


def _zero_unless_finite(x: Any) -> Any:
    return np.where(np.isfinite(x), x, 0)

"""The steps of all distances, and of the nearest neighbours. Both multiply the centred points."""

from typing import Any

import numpy as np

from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Step, Trace
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.distance.centring import Points, find_centre, find_scale, half_squared_norms
from ckcupy.ops.distance.differences import close_pairs_launch, neighbours_launch
from ckcupy.ops.distance.problem import DistanceProblem
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula, chained, formula_of
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm_reduce.problem import GemmReduceProblem
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.topk.problem import TopKProblem, ranking
from ckcupy.runtime.dtypes import F16, F32, F64, I32, DType, is_float, promote
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Tensor

MOST_CANCELLATION = 32  # the factor by which two points' squared norms may exceed their squared distance
SAFE_SQUARES = {F32: (2.0**-60, 2.0**125), F64: (2.0**-900, 2.0**1021)}  # nothing underflows or overflows between these


class Steps:
    """Adds the steps of a distance problem to a plan. The constructor adds the first ones, which centre the points."""

    def __init__(self, problem: DistanceProblem, plan: PlanBuilder) -> None:
        self._problem, self._plan = problem, plan
        self._x, self._y = (Points.of(each, problem, plan) for each in (problem.x, problem.y))
        centre = find_centre(self._y, problem, plan)
        if problem.epilogue.indices and problem.metric != "cosine" and problem.ab_dtype != F16:  # only the order counts
            scale = find_scale(self._y, centre, problem, plan)
            shifting = formula_of(lambda x, origin, factor: (x - origin) * factor, centre, scale)
        else:
            shifting = formula_of(np.subtract, centre)
        self._a, self._b = (each.centred(shifting, problem, plan) for each in (self._x, self._y))
        self._y_halves = half_squared_norms(self._b, problem, plan).with_last_axis(0)
        self._shape = problem.x.shape[0], problem.y.shape[0]

    def add_all_distances(self) -> None:
        """The GEMM marks the pairs that have lost their digits with NaN, so its result must be of a float type."""
        problem, plan = self._problem, self._plan
        if is_float(problem.writes[0].dtype):
            return self._add_distances(problem.epilogue, problem.formula)
        distances = plan.workspace("the distances", self._shape, problem.real)
        self._add_distances(Epilogue.plain(problem.real, distances), None)
        return plan.add(CopyProblem(distances, problem.epilogue))

    def add_nearest(self) -> None:
        """Several neighbours are sorted again by their true distances, as entries in the workspace."""
        problem, plan = self._problem, self._plan
        (distances, neighbours), order = problem.writes, ranking(problem.real, largest=False)
        if distances.shape[1] == 1:
            return self._add_neighbours(distances, neighbours)
        entries = plan.workspace("the neighbours", distances.shape, order.state_type())
        self._add_neighbours(_field(entries, problem.real, 0), _field(entries, I32, problem.real.itemsize))
        return plan.add(TopKProblem.of_entries(entries, order, problem.epilogue))

    def _add_distances(self, epilogue: Epilogue, formula: Trace | None) -> None:
        problem, (least, most) = self._problem, SAFE_SQUARES[self._problem.real]

        def marked(product: Any, x_half: Any, y_half: Any, *norms: Any) -> Any:
            """Works with half of each square, which spares the product its factor of 2."""
            half = x_half + y_half - product
            is_sound = (half > (x_half + y_half) * (1 / MOST_CANCELLATION) + least) & (x_half + y_half < most)
            if norms:
                return np.where(is_sound & (norms[0] != 0) & (norms[1] != 0), half, np.nan)
            return np.where(
                is_sound, _sqrt_in_safe_range(2 * half) if problem.metric == "euclidean" else 2 * half, np.nan
            )

        x_halves = half_squared_norms(self._a, problem, self._plan)
        users = UntypedFormula(lambda *_: _keeping_nan(formula), epilogue.inputs) if formula else None
        whole = chained(formula_of(marked, x_halves, self._y_halves, *self._norms), users)
        marking = Epilogue.of(whole, Accumulator(problem.real), epilogue.outputs[0], is_type_given=True)
        self._plan.add(GemmProblem.of(self._a, self._b, problem.ab_dtype, problem.real, marking))
        self._plan.launch(close_pairs_launch(problem, self._x, self._y, epilogue))

    def _add_neighbours(self, distances: Tensor, neighbours: Tensor) -> None:
        problem, real = self._problem, self._problem.real

        def score(product: Any, y_half: Any, *norms: Any) -> Any:
            """Leaves out |x|², which changes no order. A row of zeros is as if at right angles to all other points."""
            half = y_half - product
            return np.where((norms[0] == 0) != (norms[1] == 0), half + 0.5, half) if norms else half

        formula = formula_of(score, self._y_halves, *self._norms)
        operands = tuple(x.broadcast_to(self._shape) for x in (self._y_halves, *self._norms))
        reducing = operands, formula.as_term(real, real), ranking(real, largest=False)
        only_indices = Epilogue.plain(real, None)._replace(indices=neighbours)
        factors = self._a, self._b, problem.ab_dtype, real
        self._plan.add(GemmReduceProblem(*factors, *reducing, only_indices, is_top_k=neighbours.shape[1] > 1))
        self._plan.launch(neighbours_launch(problem, self._x, self._y, distances, neighbours, self._plan.chip))

    @property
    def _norms(self) -> tuple[Tensor, ...]:
        """Returns the cosine metric's column of x's norms, and its row of y's."""
        return (self._x.norms, self._y.norms.with_last_axis(0)) if self._x.norms and self._y.norms else ()


def _sqrt_in_safe_range(x: Any) -> Any:
    """Returns the square root of a traced value, which need only be right between the `SAFE_SQUARES`."""
    return x.tape.record("sqrt_of_normal" if x.dtype == F32 else "sqrt", x)


def _keeping_nan(formula: Trace) -> Trace:
    """Returns the formula that gives NaN where its first parameter is NaN, and otherwise what this one gives."""
    own, is_nan = formula.inputs[0].dtype, len(formula.inputs) + len(formula.steps)
    dtype = promote(own, formula.result_type.dtype)
    steps = Step("not_equal", (0, 0), own), Step("where", (is_nan, 0, formula.result), dtype)
    return Trace(formula.inputs, (*formula.steps, *steps), is_nan + 1, ValueType(dtype))


def _field(entries: Tensor, dtype: DType, offset: int) -> Tensor:
    """Returns a view of one member of each entry."""
    strides = tuple(stride * entries.dtype.itemsize // dtype.itemsize for stride in entries.strides)
    return replace(entries, dtype=dtype, strides=strides, alignment=dtype.itemsize, offset=offset)

"""Reads the arguments of `cdist` and `nearest`."""

from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.binding import bind
from ckcupy.formula.codegen import identity
from ckcupy.formula.promotion import ValueType
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import integer, one_of
from ckcupy.ops.distance.problem import EXPANDED_METRICS, DistanceProblem
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import formula_of
from ckcupy.ops.gemm_reduce.problem import MAX_COLUMNS, GemmReduceProblem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import ReduceOp, real_type
from ckcupy.ops.topk.problem import ranking
from ckcupy.runtime.dtypes import F32, F64, DType, is_float, promote, require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor

DIRECT_METRICS = {"cityblock": "Sum", "chebyshev": "Max"}  # the operator that reduces their absolute differences


class CdistOptions(NamedTuple):
    metric: str
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        (x, y), (formula,) = spec.inputs, spec.formulas
        result = spec.output((_count(x, y), _count(y, x)), spec.result_type(self.dtype, _float_type(x, y)))
        ab_dtype, real = _types(x, y, result)
        epilogue = Epilogue.of(formula, Accumulator(real), result, is_type_given=spec.is_type_given(self.dtype))
        if self.metric in DIRECT_METRICS:
            return Lowered(_directly(x, y, ReduceOp(DIRECT_METRICS[self.metric], real), epilogue), (result,))
        traced = formula.traced(ValueType(real), F64) if formula else None
        return Lowered(DistanceProblem(x, y, self.metric, ab_dtype, real, epilogue, traced), (result,))


class NearestOptions(NamedTuple):
    metric: str
    k: int | None
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        x, y = spec.inputs
        queries, points = _count(x, y), _count(y, x)
        if self.k is None and not points:
            raise ValueError(f"y is {y.shape}, so it has no point to be the nearest")
        if not 0 <= (self.k or 0) <= points:
            raise ValueError(f"k is {self.k}, but y has {points} points; it must lie between 0 and that")
        if points > MAX_COLUMNS:
            raise ValueError(f"y has {points} points; the limit is {MAX_COLUMNS}, so search it in parts")
        shape = (queries,) if self.k is None else (queries, self.k)
        values = spec.output(shape, spec.result_type(self.dtype, _float_type(x, y)))
        results = values, spec.index_output(shape, 1, largest=points - 1)
        if not is_float(values.dtype):
            raise TypeError(f"{values.name} would be {values.dtype}, but distances are floats; choose a float type")
        ab_dtype, real = _types(x, y, values)
        epilogue = Epilogue.plain(real, values)._replace(indices=results[1])
        epilogue = epilogue.map(lambda each: each.with_new_axis(1) if self.k is None else each)
        if self.metric != "dot":
            return Lowered(DistanceProblem(x, y, self.metric, ab_dtype, real, epilogue), results)
        reducing = (), identity(real), ranking(real, largest=True), epilogue
        return Lowered(
            GemmReduceProblem(x, y, _float_type(x, y), real, *reducing, is_top_k=self.k not in (None, 1)), results
        )


def make_cdist_call(
    x: Array, y: Array, out: Array, metric: str = "euclidean", *, dtype: Any = None, epilogue: Any = None
) -> Call:
    options = CdistOptions(one_of("metric", metric, (*EXPANDED_METRICS, *DIRECT_METRICS)), dtype)
    return Call(options, ("x", "y"), (x, y), (bind(epilogue),), *outputs(out, is_pair=False))


def make_nearest_call(
    x: Array, y: Array, out: Any, metric: str = "euclidean", *, k: int | None = None, dtype: Any = None
) -> Call:
    options = NearestOptions(
        one_of("metric", metric, (*EXPANDED_METRICS, "dot")), k if k is None else integer("k", k), dtype
    )
    return Call(options, ("x", "y"), (x, y), (), *outputs(out, is_pair=True, second=None))


def _count(points: Tensor, others: Tensor) -> int:
    """Checks an array of points, and returns how many it has."""
    require_kernel_type(points.name, points.dtype)
    if points.ndim != 2:
        raise ValueError(f"{points.name} is {points.shape}; it must be a matrix with a row for each point")
    if others.ndim == 2 and points.shape[1] != others.shape[1]:
        raise ValueError(
            f"{points.name} is {points.shape} and {others.name} is {others.shape}; give both the same width"
        )
    return points.shape[0]


def _float_type(x: Tensor, y: Tensor) -> DType:
    return dtype if is_float(dtype := promote(x.dtype, y.dtype)) else F64


def _types(x: Tensor, y: Tensor, result: Tensor) -> tuple[DType, DType]:
    """Returns the type of the centred points, which is no narrower than a float result, and that of the sums."""
    require_kernel_type(result.name, result.dtype)
    ab_dtype = promote(_float_type(x, y), result.dtype if is_float(result.dtype) else F32)
    return ab_dtype, real_type(ab_dtype)


def _directly(x: Tensor, y: Tensor, reduce_op: ReduceOp, epilogue: Epilogue) -> ReduceProblem:
    """Returns the reduction of the absolute differences, along a third axis."""
    shape, real = (x.shape[0], *y.shape), reduce_op.term
    inputs = x.with_new_axis(1).broadcast_to(shape), y.broadcast_to(shape)
    term = formula_of(lambda a, b: np.abs(a.astype(real) - b.astype(real)), y).as_term(x.dtype, real)
    spread = epilogue.broadcast_over_terms(shape)
    return ReduceProblem(shape, (2,), inputs, term, reduce_op if shape[2] else ReduceOp("Sum", real), spread)

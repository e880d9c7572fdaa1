"""A product with no tiles, as a reduction of a * b over K. That wins where nothing is reused, as with a vector."""

import functools

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.ops.reduce.operators import ReduceOp
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce.results import Results
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import is_float
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import cpp
from ckcupy.runtime.tensors import Tensor

MAX_SIDE = 8  # of the result's shorter one

# The cost model's figures, fitted to times on an H200.
LAUNCH = 420.0
REDUCTION = 0.542  # times the reduction's own estimate


def gemv_unsupported_reason(problem: GemmProblem) -> str | None:
    if min(problem.m, problem.n) > MAX_SIDE:
        return f"it reuses nothing, and is for results of at most {MAX_SIDE} rows or columns"
    return None


def gemv_cycles(problem: GemmProblem, chip: Chip) -> float:
    reduction, op = _as_reduction(problem, chip)
    return LAUNCH + REDUCTION * op.estimate(reduction, chip)


def gemv_launches(problem: GemmProblem, chip: Chip) -> list[Launch]:
    reduction, op = _as_reduction(problem, chip)
    return list(op.launches(reduction, chip))


@functools.lru_cache(16)
def _as_reduction(problem: GemmProblem, chip: Chip) -> tuple[ReduceProblem, DeviceReduce]:
    shape, acc_dtype = (*problem.e.shape, problem.k), problem.acc_dtype

    def spread(x: Tensor, new_axis: int = len(shape) - 1) -> Tensor:
        return x.with_new_axis(new_axis).broadcast_to(shape)

    ab = spread(problem.a, len(shape) - 2), spread(problem.b, len(shape) - 3)
    gemm = f"return Wrapping<{cpp(acc_dtype)}>(x0) * Wrapping<{cpp(acc_dtype)}>(x1);"
    term = TypedFormula((acc_dtype, acc_dtype), acc_dtype, is_float(acc_dtype), 1, (gemm,))
    results = Results(problem.e, None, Epilogue(problem.formula, problem.epilogue_inputs)).map(spread)
    reduction = ReduceProblem(shape, (len(shape) - 1,), ab, term, ReduceOp("Sum", acc_dtype), 1.0, results, False)
    return reduction, DeviceReduce.choose(reduction, chip)

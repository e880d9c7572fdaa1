"""What distances and nearest neighbours must be, by `ckcupy.reference`."""

from typing import Any

import ml_dtypes
import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.distance.lowering import CdistOptions
from ckcupy.ops.distance.problem import DistanceProblem
from ckcupy.ops.expected import finished
from ckcupy.ops.problem import Problem
from ckcupy.reference import Expected


def expected(problem: Problem, call: Call) -> list[Expected]:
    options: Any = call.options
    (x, y), real = call.inputs, problem.epilogue.formula.inputs[0]
    if options.metric == "dot":
        scores = reference.gemm.bilinear(np.inner, x.astype(real), y.astype(real), x.shape[1], real)
    else:
        rounding = float(ml_dtypes.finfo(problem.ab_dtype).eps) / 2 if isinstance(problem, DistanceProblem) else 0.0
        scores = reference.search.distances(x, y, options.metric, float(np.finfo(real).eps), rounding)
    if isinstance(options, CdistOptions):
        return [finished(scores.with_dtype(real), call.formulas, call)]
    best = reference.search.best(scores, 1 if options.k is None else options.k, 1, largest=options.metric == "dot")
    return [
        Expected(each.rearranged(lambda found: found.reshape(call.outs[0].shape)), out.dtype)
        for each, out in zip(best, call.outs, strict=True)
    ]

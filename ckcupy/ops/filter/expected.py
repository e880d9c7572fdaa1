"""What an image filter must give, by `ckcupy.reference`."""

import math
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished
from ckcupy.ops.filter.problem import FilterProblem
from ckcupy.reference import Estimate, Expected


def expected(problem: FilterProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    value, dtype, epsilon = call.inputs[0].astype(np.float64), call.outs[0].dtype, np.finfo(problem.acc_dtype).eps
    error = np.zeros(value.shape)
    for window, each in zip(options.windows, problem.correlations, strict=False):
        is_input = isinstance(window.weights, int)
        given = call.inputs[window.weights] if is_input else np.reshape(window.weights.values, window.weights.shape)
        weights = (np.flip(given) if window.is_flipped else given).transpose(np.argsort(window.axes)).reshape(each.taps)

        def sums(x: Any, weights: Any, cval: float, each: Any = each) -> Any:
            total = reference.filters.correlate(x, weights, each.before, each.mode, cval, skips_zeros=each.skips_zeros)
            return total / each.divisor

        rounding = (2 + 4 * math.sqrt(weights.size)) * float(epsilon)
        error = sums(error + rounding * np.abs(value), np.abs(weights), rounding * abs(problem.padding))
        value = sums(value, weights, problem.padding)
        if problem.truncates:  # a sum that is within its error of an integer may fall on either side
            value, error = value.astype(np.int64).astype(dtype).astype(np.float64), np.ceil(error)
    return [finished(Estimate(value, error, float(epsilon)).with_dtype(problem.acc_dtype), call.formulas, call)]

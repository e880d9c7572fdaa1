"""What a softmax or a norm must give, by `ckcupy.reference`."""

from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished, terms_of
from ckcupy.ops.norm.problem import NormProblem
from ckcupy.reference import Expected


def expected(problem: NormProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    row = [n if axis in problem.axes else 1 for axis, n in enumerate(problem.shape)]
    _, weight, bias, epilogue = call.formulas
    affine = [
        x._replace(operands=tuple(np.reshape(y, row) if np.ndim(y) else y for y in x.operands))
        for x in (weight, bias)
        if x
    ]
    value = reference.rows.normalised(terms_of(call, problem.shape), options.op, problem.axes, options.eps)
    return [finished(value, [*affine, epilogue], call)]

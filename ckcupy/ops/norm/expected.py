"""What a softmax or a norm must give, by `ckcupy.reference`."""

from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished, terms_of
from ckcupy.ops.norm.lowering import GroupNormOptions
from ckcupy.ops.norm.problem import NormProblem
from ckcupy.reference import Expected


def expected(problem: NormProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    if isinstance(options, GroupNormOptions):
        shape, affine_axes = call.inputs[0].shape, [options.channel_axis % call.inputs[0].ndim]
    else:
        shape, affine_axes = problem.shape, list(problem.axes)
    row = [n if axis in affine_axes else 1 for axis, n in enumerate(shape)]
    _, weight, bias, epilogue = call.formulas
    affine = [
        x._replace(operands=tuple(np.reshape(y, row) if np.ndim(y) else y for y in x.operands))
        for x in (weight, bias)
        if x
    ]
    terms = terms_of(call, shape).rearranged(lambda x: x.reshape(problem.shape))
    value = reference.rows.normalised(terms, problem.op, problem.axes, options.eps).rearranged(
        lambda x: x.reshape(shape)
    )
    return [finished(value, [*affine, epilogue], call)]

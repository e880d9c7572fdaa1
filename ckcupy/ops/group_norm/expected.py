"""What a group norm must give, by `ckcupy.reference`."""

from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import entering, finished
from ckcupy.ops.group_norm.problem import GroupNormProblem
from ckcupy.reference import Expected


def expected(problem: GroupNormProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    (x,), (_, *affine, epilogue), rows = call.inputs, call.formulas, problem.rows
    along = [n if axis == options.channel_axis % x.ndim else 1 for axis, n in enumerate(x.shape)]
    affine = [each._replace(operands=(np.reshape(each.operands[0], along),)) for each in affine if each]
    value = reference.rows.normalised(
        entering(x.reshape(rows.shape), call.outs[0].dtype), "layer_norm", rows.axes, options.eps
    )
    return [finished(value.rearranged(lambda each: each.reshape(x.shape)), [*affine, epilogue], call)]

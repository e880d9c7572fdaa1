"""What attention must give, by `ckcupy.reference`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.call import Call
from ckcupy.ops.expected import through
from ckcupy.reference import Expected


def expected(problem: AttentionProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    (q, k, v, *lengths), (score, masking, _) = call.inputs, call.formulas
    shape = (*call.outs[0].shape[:-1], k.shape[-2])
    scores = reference.attention.scores(q, k, options.scale, problem.real)
    scores = through(replace(scores, value=np.broadcast_to(scores.value, shape)), [score], shape, problem.dtype)
    mask, length = masking.operands[0] if masking else None, lengths[0] if lengths else None
    results = reference.attention.attend(scores, v, problem.dtype, mask, length, *options.window)
    return [Expected(estimate, out.dtype) for estimate, out in zip(results, call.outs, strict=False)]

"""What a copy must give, by `ckcupy.reference`."""

from ckcupy.ops.call import Call
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.expected import entering, finished
from ckcupy.reference import Expected


def expected(problem: CopyProblem, call: Call) -> list[Expected]:
    dtype, (x,) = problem.destination.dtype, call.inputs
    x = x.reshape(x.shape[max(0, x.ndim - problem.destination.ndim) :])
    return [finished(entering(x if any(call.formulas) else x.astype(dtype), dtype), call.formulas, call)]

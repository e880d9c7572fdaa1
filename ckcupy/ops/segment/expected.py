"""What a segmented sum must give, by `ckcupy.reference`."""

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished
from ckcupy.ops.segment.problem import SegmentSumProblem
from ckcupy.reference import Expected


def expected(problem: SegmentSumProblem, call: Call) -> list[Expected]:
    (x, labels), out = call.inputs, call.outs[0]
    sums = reference.reduce.segment_sums(reference.reduce.exactly(x, out.dtype), labels, len(out))
    return [finished(sums.with_dtype(problem.reduce_op.term), call.formulas, call)]

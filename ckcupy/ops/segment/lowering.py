"""Reads the arguments of `segment_sum`."""

from typing import Any, NamedTuple

from ckcupy.formula.binding import bind
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import integer
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.reduce_ops import OPERATORS, ReduceOp, real_type
from ckcupy.ops.segment.problem import MAX_COUNT, SegmentSumProblem
from ckcupy.runtime.dtypes import require_kernel_type
from ckcupy.runtime.target import Array


class SegmentSumOptions(NamedTuple):
    segments: int
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        (x, labels), op = spec.inputs, OPERATORS["sum"]
        if labels.dtype.kind not in "iu":
            raise TypeError(f"labels is {labels.dtype}; it must be of an integer type")
        if labels.ndim != 1 or labels.shape != x.shape[:1]:
            raise ValueError(f"x is {x.shape} and labels is {labels.shape}; pass one label for each row of x")
        if labels.size > MAX_COUNT:
            raise ValueError(f"x has {labels.size} rows; the limit is {MAX_COUNT}, so add the sums of its parts")
        result = spec.output((self.segments, *x.shape[1:]), spec.result_type(self.dtype, op.result_type(x.dtype)))
        for each in (x, result):
            require_kernel_type(each.name, each.dtype)
        reduce_op = ReduceOp(op.reduce_op, op.term_type(x.dtype, real_type(x.dtype, result.dtype)))
        is_type_given = spec.is_type_given(self.dtype)
        epilogue = Epilogue.of(spec.formulas[0], Accumulator(reduce_op.term), result, is_type_given=is_type_given)
        return Lowered(SegmentSumProblem(x, labels, reduce_op, epilogue), (result,))


def make_segment_sum_call(
    x: Array, labels: Array, out: Array, count: int, *, dtype: Any = None, epilogue: Any = None
) -> Call:
    if not 0 <= integer("count", count) <= MAX_COUNT:
        raise ValueError(f"count is {count}; it must lie between 0 and {MAX_COUNT}")
    options = SegmentSumOptions(int(count), dtype)
    return Call(options, ("x", "labels"), (x, labels), (bind(epilogue),), *outputs(out, is_pair=False))

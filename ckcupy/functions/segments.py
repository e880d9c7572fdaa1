"""Sums of the rows that share a label."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.segment.lowering import make_segment_sum_call
from ckcupy.runtime.target import Array


@drop_in
def segment_sum(
    x: Array,
    labels: Array,
    count: int,
    *,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns `count` rows, of which row l is the sum of the rows `x[i]` that have `labels[i] == l`.

    The labels are integers in any order. A row whose label is negative, or `count` or more, is left out. The types are
    those of `ck.sum`, and the rows are added in a fixed order.
    """
    return make_segment_sum_call(x, labels, out, count, dtype=dtype, epilogue=epilogue), instance

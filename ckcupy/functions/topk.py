"""The k best elements of each row."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.topk.lowering import make_topk_call
from ckcupy.runtime.target import Array


@drop_in
def topk(
    x: Array,
    k: int,
    axis: int = -1,
    *,
    largest: bool = True,
    pre: Any = None,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns `(values, indices)` of the k largest or least elements along an axis, the best first.

    NaN is the largest value, as in NumPy's sort, and ties go to the first index. `k` may be as large as the axis.

    Args:
        pre: A formula for each element, whose values are then compared and returned; see `ck.epilogue`.
        out, dtype, instance: As for `ck.reduce`. `out` is a pair.
    """
    return make_topk_call(x, out, k, axis, largest=largest, pre=pre, dtype=dtype), instance

"""Searches, and products that are reduced without being written."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.distance.lowering import make_cdist_call, make_nearest_call
from ckcupy.ops.gemm_reduce.lowering import make_gemm_reduce_call
from ckcupy.runtime.target import Array


@drop_in
def matmul_reduce(
    a: Array,
    b: Array,
    op: str,
    axis: int = -1,
    *,
    pre: Any = None,
    k: int | None = None,
    return_indices: bool = False,
    out: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns `epilogue(op(pre(a @ b)))` along one axis of the product, which is never written.

    Args:
        a, b: As for `ck.matmul`, but neither complex nor int4.
        op: One of the operators of `ck.reduce`.
        axis: The product's rows or its columns, but not a batch axis.
        pre: A formula of each element of the product, which it sees in the accumulator's type. Its operands broadcast
            to the product's shape.
        k: With "min" or "max", the number of elements to return, in order, as from `ck.topk`.
        return_indices: For "min", "max" and "absmax", return `(values, indices)`, and take that pair as `out`.
        out, dtype, epilogue, instance: As for `ck.reduce`. Floats give a result of the operands' type by default.
    """
    options = {"pre": pre, "k": k, "return_indices": return_indices, "dtype": dtype, "epilogue": epilogue}
    return make_gemm_reduce_call(a, b, out, op, axis, **options), instance


@drop_in
def cdist(
    x: Array,
    y: Array,
    metric: str = "euclidean",
    *,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the distance of each row of `x` from each row of `y`, as `scipy.spatial.distance.cdist` does.

    Close points keep their digits, and a point's distance from itself is 0. The result has the points' type, or is
    float64 if they are integers.

    Args:
        metric: "euclidean", "sqeuclidean", "cosine", "cityblock" or "chebyshev". By "cosine", a row of zeros is at
            distance 1 from any other point.
        out, dtype, epilogue, instance: As for `ck.matmul`.
    """
    return make_cdist_call(x, y, out, metric, dtype=dtype, epilogue=epilogue), instance


@drop_in
def nearest(
    x: Array,
    y: Array,
    k: int | None = None,
    *,
    metric: str = "euclidean",
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns `(distances, indices)` of the rows of `y` that are nearest to each row of `x`.

    Args:
        k: The number of neighbours, which come in order along a second axis. By default there is one, and no such axis.
        metric: "euclidean", "sqeuclidean" or "cosine", as for `ck.cdist`. With "dot", the nearest are those with the
            largest inner products, which are returned in place of distances.
        out, dtype, instance: As for `ck.matmul`, but `out` is a pair.
    """
    return make_nearest_call(x, y, out, metric, k=k, dtype=dtype), instance

"""Pooling, by PyTorch's arithmetic."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.pool.lowering import make_pool_call
from ckcupy.runtime.target import Array


@drop_in
def max_pool2d(
    x: Array,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    return_indices: bool = False,
    out: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the largest element of each window. A NaN is the largest value, and padding is never chosen.

    Args:
        x: Images, or one with no batch axis, with any strides.
        window, stride, dilation: Each a number, or (rows, columns). The stride is the window's size by default.
        padding: A number, (rows, columns), ((top, bottom), (left, right)), "same" or "valid".
        ceil_mode: Whether a last window may overhang the padded image.
        layout: The order of the axes, "NHWC" or "NCHW".
        return_indices: Return `(values, indices)`, and take that pair as `out`. An index is `row * W + column`.
        out, dtype, epilogue, instance: As for `ck.matmul`.
    """
    options = {"dilation": dilation, "return_indices": return_indices, "dtype": dtype, "epilogue": epilogue}
    call = make_pool_call(x, out, window, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout, **options)
    return call, instance


@drop_in
def avg_pool2d(
    x: Array,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    count_include_pad: bool = True,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the mean of each window. It takes `ck.max_pool2d`'s arguments, but for `dilation` and `return_indices`.

    With `count_include_pad`, padding counts as zeros; otherwise it is left out of the mean. The part of a window that
    `ceil_mode` lets overhang the padding is always left out.
    """
    options = {"op": "avg", "count_include_pad": count_include_pad, "dtype": dtype, "epilogue": epilogue}
    call = make_pool_call(x, out, window, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout, **options)
    return call, instance

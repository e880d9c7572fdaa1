"""Pooling, by PyTorch's arithmetic."""

from typing import Any

from ckcupy.functions.dispatch import drop_in, with_defaults
from ckcupy.ops.call import Call
from ckcupy.ops.pool.lowering import make_pool_call
from ckcupy.runtime.target import Array


@drop_in
def max_pool(
    x: Array,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "channels_last",
    return_indices: bool = False,
    out: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the largest element of each window. A NaN is the largest value, and padding is never chosen.

    Args:
        x: Signals, images or volumes, with any strides. One with no batch axis needs a `window` with a size for each
            axis, or the letters of its `layout`.
        window, stride, dilation: Each a number, or one for each spatial axis. The stride is the window by default.
        padding: A number, "same", "valid", or for each axis a number or a pair (before, after).
        ceil_mode: Whether a last window may overhang the padded image.
        layout: The order of the axes: "channels_last", "channels_first", or their letters, such as "NCHW".
        return_indices: Return `(values, indices)`, and take that pair as `out`. An index counts the pixels of one
            image in C order, as `row * W + column` does.
        out, dtype, epilogue, instance: As for `ck.matmul`.
    """
    options = {"dilation": dilation, "return_indices": return_indices, "dtype": dtype, "epilogue": epilogue}
    call = make_pool_call(x, out, window, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout, **options)
    return call, instance


@drop_in
def avg_pool(
    x: Array,
    window: Any,
    *,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    layout: str = "channels_last",
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the mean of each window. It takes `ck.max_pool`'s arguments, but for `dilation` and `return_indices`.

    With `count_include_pad`, padding counts as zeros; otherwise it is left out of the mean. The part of a window that
    `ceil_mode` lets overhang the padding is always left out. With `divisor_override`, each sum is divided by that.
    """
    counting = {"count_include_pad": count_include_pad, "divisor_override": divisor_override}
    options = {"op": "avg", **counting, "dtype": dtype, "epilogue": epilogue}
    call = make_pool_call(x, out, window, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout, **options)
    return call, instance


max_pool2d = with_defaults("max_pool2d", max_pool, layout="NHWC")
avg_pool2d = with_defaults("avg_pool2d", avg_pool, layout="NHWC")

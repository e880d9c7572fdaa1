"""Convolution in one to three dimensions, and its gradients, by PyTorch's arithmetic."""

from typing import Any

from ckcupy.functions.dispatch import drop_in, with_defaults
from ckcupy.ops.call import Call
from ckcupy.ops.conv.lowering import make_conv_call
from ckcupy.runtime.target import Array


@drop_in
def conv(
    x: Array,
    w: Array,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "channels_last",
    accumulate: bool = False,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Slides the filters `w` over `x`, without flipping them, with an epilogue fused into the same kernel.

    Args:
        x: Signals, images or volumes, or one with no batch axis, with any strides. Contiguous channels are fastest.
        w: Filters: (K, *window, C/groups) with the channels last, and (K, C/groups, *window) with them first. The
            window has one to three axes.
        stride, dilation: Each a number, or one for each axis of the window.
        padding: A number, "same", "valid", or for each axis a number or a pair (before, after).
        groups: Into how many independent parts the channels and the filters are cut.
        layout: The order of the axes of `x` and of the result: "channels_last", "channels_first", or their letters,
            such as "NWC", "NCHW" or "NDHWC".
        accumulate: Whether to add the result, after the epilogue, to what `out` holds.
        out, dtype, epilogue, instance: As for `ck.matmul`.
    """
    options = {"groups": groups, "layout": layout, "accumulate": accumulate, "dtype": dtype, "epilogue": epilogue}
    call = make_conv_call("forward", (x, w), out, stride=stride, padding=padding, dilation=dilation, **options)
    return call, instance


@drop_in
def conv_backward_data(
    dy: Array,
    w: Array,
    input_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "channels_last",
    accumulate: bool = False,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the gradient of `ck.conv`'s input, which has `input_shape`, from `dy`, the gradient of its output.

    The keywords are those of the forward call. At a pixel that no filter reached, the epilogue is applied to 0.
    """
    options = {"groups": groups, "layout": layout, "accumulate": accumulate, "dtype": dtype, "epilogue": epilogue}
    call = make_conv_call(
        "data", (dy, w), out, input_shape, stride=stride, padding=padding, dilation=dilation, **options
    )
    return call, instance


@drop_in
def conv_backward_weight(
    x: Array,
    dy: Array,
    filter_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "channels_last",
    accumulate: bool = False,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the gradient of `ck.conv`'s filters, which have `filter_shape`, from `dy`, the gradient of its output.

    The keywords are those of the forward call. The pixels are summed in a fixed order, so each run gives the same bits.
    """
    options = {"groups": groups, "layout": layout, "accumulate": accumulate, "dtype": dtype, "epilogue": epilogue}
    call = make_conv_call(
        "weight", (x, dy), out, filter_shape, stride=stride, padding=padding, dilation=dilation, **options
    )
    return call, instance


@drop_in
def conv_transpose(
    x: Array,
    w: Array,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "channels_last",
    accumulate: bool = False,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the transposed convolution of `x`: each pixel adds a copy of the filters to the result, `stride` apart.

    It takes `ck.conv`'s keywords. Along each axis the result has `(length - 1) * stride + (taps - 1) * dilation + 1`
    pixels, less the padding on both sides. With `padding="same"` it has `length * stride`.

    Args:
        x: Signals, images or volumes of C channels.
        w: Filters: (C, *window, K/groups) with the channels last, and (C, K/groups, *window) with them first.
        output_padding: Further pixels at the end of each axis, fewer than the stride.
    """
    options = {"groups": groups, "layout": layout, "accumulate": accumulate, "dtype": dtype, "epilogue": epilogue}
    call = make_conv_call(
        "transpose", (x, w), out, output_padding, stride=stride, padding=padding, dilation=dilation, **options
    )
    return call, instance


conv2d = with_defaults("conv2d", conv, layout="NHWC")
conv2d_backward_data = with_defaults("conv2d_backward_data", conv_backward_data, layout="NHWC")

"""2-D convolution, by PyTorch's arithmetic."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.conv.lowering import make_conv_call, read_input_shape
from ckcupy.runtime.target import Array


@drop_in
def conv2d(
    x: Array,
    w: Array,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NHWC",
    accumulate: bool = False,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Slides the filters `w` over the images `x`, without flipping them, with an epilogue fused into the same kernel.

    Args:
        x: Images, or one with no batch axis, with any strides. Channels that are contiguous are fastest.
        w: Filters: (K, R, S, C/groups) in "NHWC", and (K, C/groups, R, S) in "NCHW".
        stride, dilation: Each a number, or (rows, columns).
        padding: A number, (rows, columns), ((top, bottom), (left, right)), "same" or "valid".
        groups: Into how many independent parts the channels and the filters are cut.
        layout: The order of the axes of `x` and of the result, "NHWC" or "NCHW".
        accumulate: Whether to add the result, after the epilogue, to what `out` holds.
        out, dtype, epilogue, instance: As for `ck.matmul`.
    """
    options = {"groups": groups, "layout": layout, "accumulate": accumulate, "dtype": dtype, "epilogue": epilogue}
    return make_conv_call(x, w, out, stride=stride, padding=padding, dilation=dilation, **options), instance


@drop_in
def conv2d_backward_data(
    dy: Array,
    w: Array,
    input_shape: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NHWC",
    accumulate: bool = False,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the gradient of `ck.conv2d`'s input, which has `input_shape`, from `dy`, the gradient of its output.

    The keywords are those of the forward call. At a pixel that no filter reached, the epilogue is applied to 0.
    """
    options = {"groups": groups, "layout": layout, "accumulate": accumulate, "dtype": dtype, "epilogue": epilogue}
    shape = read_input_shape(input_shape)
    call = make_conv_call(dy, w, out, shape, stride=stride, padding=padding, dilation=dilation, **options)
    return call, instance

"""Folds the taps of each filter row into the channels, for images whose channels are too few to fill a load.

In a copy of the images that has the padding at its rows' ends, those taps are neighbours, and patches overlap.
"""

import math

from ckcupy.ops.conv.operands import Im2colOperand
from ckcupy.ops.conv.padding import PadProblem
from ckcupy.ops.strided import axes_of, joined
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, round_up

MAX_PADDED_GROWTH = 1.5  # of the padded images, over all the problem's bytes


def folded_rows(
    images: Im2colOperand, dtype: DType, problem_bytes: int, multiple: int = 1
) -> tuple[Im2colOperand, PadProblem] | None:
    """Returns patches of one tap along W and the copy that they lie in, or None if these images do not suit that.

    Their channels are a row's taps and channels, and then as many further elements as make a `multiple`.
    """
    (*outer, w), chunk = images.window_dims, WIDEST_ACCESS // dtype.itemsize
    channels = round_up(images.columns, chunk // math.gcd(chunk, w.stride))
    has_few_channels = images.shape[0] == 1 and 2 * channels * dtype.itemsize < LINE_BYTES
    if not has_few_channels or w.taps == 1 or w.dilation != 1 or w.before < 0 or not (rows := as_rows(images)):
        return None
    width = round_up(w.taps * channels, multiple)
    copy = PadProblem.of(rows, dtype, (w.outputs - 1) * w.stride + ceil_div(width, channels), channels, w.before)
    if copy.destination.span[1] > MAX_PADDED_GROWTH * problem_bytes:
        return None
    patches = copy.destination.split(2, w.outputs, width, w.stride * channels).unflattened(1, images.shape[2:-2])
    return Im2colOperand.over(patches.with_new_axis(0), *outer, WindowDim.pointwise(w.outputs)), copy


def as_rows(x: Tensor) -> Tensor | None:
    """Returns the first group as (image, row, column, channel), or None if a volume's rows are not evenly spaced."""
    rows, *more = joined(axes_of(x.shape, [x])[-3:1:-1], 1)
    shape, strides = (x.shape[1], rows.length, *x.shape[-2:]), (x.strides[1], *rows.strides, *x.strides[-2:])
    return None if more else replace(x, shape=shape, strides=strides)

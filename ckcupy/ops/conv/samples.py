"""The samples of convolution, for `ckcupy compile` and `ckcupy selftest`."""

from functools import partial
from typing import Any

from ckcupy import epilogues
from ckcupy.ops.base import Argument
from ckcupy.ops.conv import DeviceConv2dBwdData, DeviceConv2dFwd
from ckcupy.ops.samples import Sample, in_three_types, sample_array
from ckcupy.runtime.dtypes import F16, I8, I32, DType

IMAGES = 2, 17, 15, 64


def _conv(dtype: DType = F16, channels: int = 64, groups: int = 1, **options: Any) -> Argument[Any]:
    x, w = sample_array((*IMAGES[:3], channels), dtype), sample_array((64, 3, 3, channels // groups), dtype)
    result = I32 if dtype == I8 else dtype
    epilogue, out = epilogues.bias_relu(sample_array((64,), result)), sample_array(IMAGES, result)
    return DeviceConv2dFwd.make_argument(x, w, out, padding=1, groups=groups, epilogue=epilogue, **options)


def _backward(dtype: DType = F16, groups: int = 1) -> Argument[Any]:
    dy, w = sample_array((2, 9, 8, 64), dtype), sample_array((64, 3, 3, 64 // groups), dtype)
    out = sample_array(IMAGES, I32 if dtype == I8 else dtype)
    return DeviceConv2dBwdData.make_argument(dy, w, out, stride=2, padding=1, groups=groups)


SAMPLES = [
    *in_three_types("conv", DeviceConv2dFwd, _conv),
    Sample("conv 3 channels", DeviceConv2dFwd, partial(_conv, channels=3)),
    Sample("conv depthwise", DeviceConv2dFwd, partial(_conv, groups=64), "direct"),
    Sample("conv atomic", DeviceConv2dFwd, partial(_conv, accumulate=True), "atomic"),
    *in_three_types("backward", DeviceConv2dBwdData, _backward, "ma_64"),
    Sample("backward depthwise", DeviceConv2dBwdData, partial(_backward, groups=64), "direct", is_extra=True),
]

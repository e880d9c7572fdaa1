"""The samples of convolution that the command line compiles and checks."""

from typing import Any

from ckcupy import epilogues
from ckcupy.ops.conv import DeviceConv2dBwdData, DeviceConv2dFwd, DeviceConvBwdWeight, DeviceConvFwd
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments, in_three_types
from ckcupy.runtime.dtypes import F16, I8, I32, DType

IMAGES = 2, 17, 15, 64


def _conv(dtype: DType = F16, channels: int = 64, groups: int = 1, **options: Any) -> Arguments:
    x, w = SampleArray((*IMAGES[:3], channels), dtype), SampleArray((64, 3, 3, channels // groups), dtype)
    result = I32 if dtype == I8 else dtype
    epilogue, out = epilogues.bias_relu(SampleArray((64,), result)), SampleArray(IMAGES, result)
    return arguments(x, w, out, padding=1, groups=groups, epilogue=epilogue, **options)


def _backward(dtype: DType = F16, groups: int = 1) -> Arguments:
    dy, w = SampleArray((2, 9, 8, 64), dtype), SampleArray((64, 3, 3, 64 // groups), dtype)
    out = SampleArray(IMAGES, I32 if dtype == I8 else dtype)
    return arguments(dy, w, out, stride=2, padding=1, groups=groups)


def _weights(dtype: DType = F16, groups: int = 1) -> Arguments:
    out = SampleArray((64, 3, 3, 64 // groups), I32 if dtype == I8 else dtype)
    return arguments(SampleArray(IMAGES, dtype), SampleArray(IMAGES, dtype), out, padding=1, groups=groups)


def _volume(groups: int = 1) -> Arguments:
    shape = 2, 5, 9, 7, 64
    w = SampleArray((64, 3, 3, 3, 64 // groups))
    return arguments(SampleArray(shape), w, SampleArray(shape), padding=1, groups=groups)


SAMPLES = [
    *in_three_types("conv", DeviceConv2dFwd, _conv),
    Sample("conv 3 channels", DeviceConv2dFwd, _conv(channels=3)),
    Sample("conv depthwise", DeviceConv2dFwd, _conv(groups=64), "direct"),
    Sample("conv small groups", DeviceConv2dFwd, _conv(groups=16), "direct"),
    Sample("conv atomic", DeviceConv2dFwd, _conv(accumulate=True), "atomic"),
    *in_three_types("backward", DeviceConv2dBwdData, _backward, "ma_64"),
    Sample("backward depthwise", DeviceConv2dBwdData, _backward(groups=64), "direct", is_extra=True),
    Sample("volume conv", DeviceConvFwd, _volume(), is_extra=True),
    Sample("volume depthwise", DeviceConvFwd, _volume(groups=64), "direct", is_extra=True),
    *in_three_types("weights", DeviceConvBwdWeight, _weights, "ma_64"),
    Sample("weights depthwise", DeviceConvBwdWeight, _weights(groups=64), "direct"),
]

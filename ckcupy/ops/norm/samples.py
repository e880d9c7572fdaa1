"""The samples of softmax and the norms, for `ckcupy compile` and `ckcupy selftest`."""

from functools import partial
from typing import Any

from ckcupy.ops.base import Argument
from ckcupy.ops.norm import DeviceNormalization, DeviceSoftmax
from ckcupy.ops.samples import Sample, sample_array
from ckcupy.runtime.dtypes import F16, F32, DType


def _softmax(length: int, *, log: bool = False) -> Argument[Any]:
    return DeviceSoftmax.make_argument(sample_array((5, length)), sample_array((5, length)), log=log)


def _norm(op: str, length: int, dtype: DType = F16) -> Argument[Any]:
    x, out, weight = (sample_array(shape, dtype) for shape in [(5, length), (5, length), (length,)])
    return DeviceNormalization.make_argument(x, out, weight, op=op)


SAMPLES = [
    Sample("softmax", DeviceSoftmax, partial(_softmax, 1000)),
    Sample("softmax, long", DeviceSoftmax, partial(_softmax, 70_000, log=True)),
    Sample("norm", DeviceNormalization, partial(_norm, "rms_norm", 1000, F32)),
    Sample("norm, long", DeviceNormalization, partial(_norm, "layer_norm", 70_000)),
]

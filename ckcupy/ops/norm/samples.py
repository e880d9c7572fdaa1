"""The samples of softmax and the norms that the command line compiles and checks."""

from ckcupy.ops.norm import DeviceNormalization, DeviceSoftmax
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F16, F32, DType


def _softmax(length: int, *, rows: int = 5, log: bool = False) -> Arguments:
    return arguments(SampleArray((rows, length)), SampleArray((rows, length)), log=log)


def _norm(op: str, length: int, dtype: DType = F16) -> Arguments:
    x, out, weight = (SampleArray(shape, dtype) for shape in [(5, length), (5, length), (length,)])
    return arguments(x, out, weight, op=op)


SAMPLES = [
    Sample("softmax", DeviceSoftmax, _softmax(1000)),
    Sample("softmax, long", DeviceSoftmax, _softmax(70_000, log=True)),
    Sample("softmax short rows", DeviceSoftmax, _softmax(61, rows=52_000), "block"),
    Sample("norm, odd", DeviceNormalization, _norm("layer_norm", 1031), "block"),
    Sample("norm", DeviceNormalization, _norm("rms_norm", 1000, F32)),
    Sample("norm, long", DeviceNormalization, _norm("layer_norm", 70_000)),
]

"""The samples of top-k that the command line compiles and checks."""

from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.ops.topk import DeviceTopK
from ckcupy.runtime.dtypes import F16, F32, I64, DType


def _topk(length: int, k: int, dtype: DType) -> Arguments:
    return arguments(SampleArray((3, length), dtype), (SampleArray((3, k), dtype), SampleArray((3, k), I64)), k)


SAMPLES = [
    Sample("topk", DeviceTopK, _topk(9001, 50, F32), "capacity512"),
    Sample("topk, sorting", DeviceTopK, _topk(9000, 5000, F16), "capacity4096"),
]

"""The samples of pooling that the command line compiles and checks."""

from ckcupy.ops.pool import DevicePool2dFwd, DevicePoolFwd
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F16, I64, DType

IMAGES = 2, 17, 15, 64


def _pool(op: str, *results: DType) -> Arguments:
    outs = tuple(SampleArray((2, 9, 8, 64), dtype) for dtype in results)
    return arguments(SampleArray(IMAGES), outs if outs[1:] else outs[0], 3, stride=2, padding=1, op=op)


SAMPLES = [
    Sample("pool max", DevicePool2dFwd, _pool("max", F16, I64)),
    Sample("pool avg", DevicePool2dFwd, _pool("avg", F16)),
    Sample(
        "volume pool",
        DevicePoolFwd,
        arguments(SampleArray((2, 6, 9, 9, 64)), SampleArray((2, 2, 3, 3, 64)), 3),
        is_extra=True,
    ),
]

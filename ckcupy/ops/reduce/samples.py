"""The samples of reductions that the command line compiles and checks."""

from ckcupy.ops.reduce import DeviceReduce
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F16, F32, I64, DType


def _reduce(op: str, axis: int, *results: DType) -> Arguments:
    x = SampleArray((72, 1031))
    outs = tuple(SampleArray((x.shape[1 - axis],), dtype) for dtype in results)
    return arguments(x, outs if outs[1:] else outs[0], op, axis)


SAMPLES = [
    Sample("reduce mean", DeviceReduce, _reduce("mean", 0, F16), "threadwise"),
    Sample("reduce max", DeviceReduce, _reduce("max", 1, F16, I64), "blockwise"),
    Sample("reduce norm2", DeviceReduce, _reduce("norm2", 1, F16), "two_call"),
    Sample("reduce logsumexp", DeviceReduce, _reduce("logsumexp", 1, F16), "blockwise"),
    Sample("reduce sum", DeviceReduce, _reduce("sum", 0, F32), "atomic"),
]

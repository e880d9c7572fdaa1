"""The samples of scans that the command line compiles and checks."""

from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.ops.scan import DeviceScan
from ckcupy.runtime.dtypes import F16, F32, DType
from ckcupy.runtime.tensors import Shape


def _cumsum(shape: Shape, axis: int, dtype: DType) -> Arguments:
    return arguments(SampleArray(shape, dtype), SampleArray(shape, dtype), "sum", axis)


SAMPLES = [
    Sample("scan rows", DeviceScan, _cumsum((3, 20_000), 1, F32), "multiblock"),
    Sample("scan columns", DeviceScan, _cumsum((301, 72), 0, F16), "blockwise"),
]

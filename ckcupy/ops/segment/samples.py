"""The sample of a segmented sum that the command line compiles and checks."""

from ckcupy.ops.samples import Sample, SampleArray, arguments
from ckcupy.ops.segment import DeviceSegmentSum
from ckcupy.runtime.dtypes import I64

_ARRAYS = SampleArray((1500, 40)), SampleArray((1500,), I64), SampleArray((4, 40))

SAMPLES = [Sample("segment sum", DeviceSegmentSum, arguments(*_ARRAYS, 4))]

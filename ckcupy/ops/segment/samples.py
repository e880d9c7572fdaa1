"""The sample of a segmented sum that the command line compiles and checks."""

from ckcupy.ops.samples import Sample, SampleArray, arguments
from ckcupy.ops.segment import DeviceSegmentSum
from ckcupy.runtime.dtypes import I64

_LABELS = 2100  # which take two passes of the sort, and so the search for their starts too
_ARRAYS = SampleArray((1500, 40)), SampleArray((1500,), I64), SampleArray((_LABELS, 40))

SAMPLES = [Sample("segment sum", DeviceSegmentSum, arguments(*_ARRAYS, _LABELS))]

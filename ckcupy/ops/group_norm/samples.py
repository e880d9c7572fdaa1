"""The sample of a group norm that the command line compiles and checks."""

from ckcupy.ops.group_norm import DeviceGroupNorm
from ckcupy.ops.samples import Sample, SampleArray, arguments

_IMAGES, _WEIGHT = SampleArray((2, 9, 8, 40)), SampleArray((40,))

SAMPLES = [Sample("group norm", DeviceGroupNorm, arguments(_IMAGES, _IMAGES, 4, _WEIGHT), "columnwise")]

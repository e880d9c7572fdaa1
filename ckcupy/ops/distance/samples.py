"""The samples of distances that the command line compiles and checks."""

from ckcupy.ops.distance import DeviceDistance
from ckcupy.ops.samples import Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F32, I64

_POINTS = SampleArray((70, 24), F32)
_NEAREST = SampleArray((70, 3), F32), SampleArray((70, 3), I64)

SAMPLES = [
    Sample("distances", DeviceDistance, arguments(_POINTS, _POINTS, SampleArray((70, 70), F32))),
    Sample(
        "distances, nearest", DeviceDistance, arguments(_POINTS, SampleArray((300, 24), F32), _NEAREST, "cosine", k=3)
    ),
]

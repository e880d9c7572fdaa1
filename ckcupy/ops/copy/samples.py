"""The samples of copies that the command line compiles and checks."""

from ckcupy.ops.copy import DevicePermute, DeviceTileCopy
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import BF16

M, N = 264, 200


def _permute() -> Arguments:
    return arguments(SampleArray((M, N)).T, SampleArray((N, M), BF16))


def _tile_copy() -> Arguments:
    return arguments(SampleArray((M, N)), SampleArray((M, N)))


SAMPLES = [
    *(Sample(f"permute {x}", DevicePermute, _permute(), x) for x in ("direct", "registers", "shared")),
    Sample("tile copy", DeviceTileCopy, _tile_copy()),
]

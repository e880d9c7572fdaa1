"""The samples of copies, for `ckcupy compile` and `ckcupy selftest`."""

from typing import Any

from ckcupy.ops.base import Argument
from ckcupy.ops.copy import DevicePermute, DeviceTileCopy
from ckcupy.ops.samples import Sample, sample_array
from ckcupy.runtime.dtypes import BF16

M, N = 264, 200


def _permute() -> Argument[Any]:
    return DevicePermute.make_argument(sample_array((M, N)).T, sample_array((N, M), BF16))


def _tile_copy() -> Argument[Any]:
    return DeviceTileCopy.make_argument(sample_array((M, N)), sample_array((M, N)))


SAMPLES = [
    *(Sample(f"permute {x}", DevicePermute, _permute, x) for x in ("direct", "registers", "shared")),
    Sample("tile copy", DeviceTileCopy, _tile_copy),
]

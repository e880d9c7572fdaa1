"""The samples of pooling, for `ckcupy compile` and `ckcupy selftest`."""

from functools import partial
from typing import Any

from ckcupy.ops.base import Argument
from ckcupy.ops.pool import DevicePool2dFwd
from ckcupy.ops.samples import Sample, sample_array
from ckcupy.runtime.dtypes import F16, I64, DType

IMAGES = 2, 17, 15, 64


def _pool(op: str, *results: DType) -> Argument[Any]:
    outs = tuple(sample_array((2, 9, 8, 64), dtype) for dtype in results)
    return DevicePool2dFwd.make_argument(
        sample_array(IMAGES), outs if outs[1:] else outs[0], 3, stride=2, padding=1, op=op
    )


SAMPLES = [
    Sample("pool max", DevicePool2dFwd, partial(_pool, "max", F16, I64)),
    Sample("pool avg", DevicePool2dFwd, partial(_pool, "avg", F16)),
]

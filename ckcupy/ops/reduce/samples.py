"""The samples of reductions, for `ckcupy compile` and `ckcupy selftest`."""

from functools import partial
from typing import Any

from ckcupy.ops.base import Argument
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.ops.samples import Sample, sample_array
from ckcupy.runtime.dtypes import F16, F32, I64, DType


def _reduce(op: str, axis: int, *results: DType) -> Argument[Any]:
    x = sample_array((72, 1031))
    outs = tuple(sample_array((x.shape[1 - axis],), dtype) for dtype in results)
    return DeviceReduce.make_argument(x, outs if outs[1:] else outs[0], op, axis)


SAMPLES = [
    Sample("reduce mean", DeviceReduce, partial(_reduce, "mean", 0, F16), "threadwise"),
    Sample("reduce max", DeviceReduce, partial(_reduce, "max", 1, F16, I64), "blockwise"),
    Sample("reduce norm2", DeviceReduce, partial(_reduce, "norm2", 1, F16), "two_call"),
    Sample("reduce sum", DeviceReduce, partial(_reduce, "sum", 0, F32), "atomic"),
]

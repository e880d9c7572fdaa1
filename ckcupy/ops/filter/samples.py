"""The samples of image filters that the command line compiles and checks."""

from typing import Any

from ckcupy.ops.filter import DeviceFilter
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F32, F64, DType
from ckcupy.runtime.tensors import Shape


def _filter(shape: Shape, taps: Shape, dtype: DType, **options: Any) -> Arguments:
    return arguments(SampleArray(shape, dtype), SampleArray(taps, dtype), SampleArray(shape, dtype), **options)


def _separable(shape: Shape, taps: int, dtype: DType, **options: Any) -> Arguments:
    weights = tuple(range(1, taps + 1)), tuple(range(taps, 0, -1))
    return arguments(SampleArray(shape, dtype), weights, SampleArray(shape, dtype), separable=True, **options)


SAMPLES = [
    Sample("filter image", DeviceFilter, _filter((70, 260), (5, 5), F32)),
    Sample("filter separable", DeviceFilter, _separable((70, 261), 9, F32)),
    Sample("filter long lines", DeviceFilter, _separable((70, 260), 33, F64, mode="constant"), is_extra=True),
    Sample("filter large window", DeviceFilter, _filter((70, 260), (15, 15), F32, mode="wrap"), is_extra=True),
    Sample("filter volume", DeviceFilter, _filter((5, 33, 41), (3, 3, 3), F64, mode="constant"), is_extra=True),
]

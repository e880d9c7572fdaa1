"""The samples of attention that the command line compiles and checks."""

from typing import Any

from ckcupy.epilogues import alibi
from ckcupy.formula.index import index
from ckcupy.ops.attention import DeviceAttention
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import BF16, F16, F32, DType


def _attention(queries: int, keys: int, size: int, dtype: DType = F16, group: int = 1, **options: Any) -> Arguments:
    q, k = SampleArray((group, queries, size), dtype), SampleArray((1, keys, size), dtype)
    return arguments(q, k, k, q, **options)


_SCORE = alibi(SampleArray((2, 1, 1), F32), index(-2), index(-1))

SAMPLES = [
    Sample("attention", DeviceAttention, _attention(150, 170, 64, causal=True)),
    Sample("attention, score", DeviceAttention, _attention(40, 90, 128, BF16, 2, score=_SCORE, window=(50, 5)), "64x"),
    Sample("attention, decode", DeviceAttention, _attention(1, 700, 128, group=4), "64x"),
    Sample("attention, float32", DeviceAttention, _attention(70, 50, 64, F32)),
    Sample("attention, wide", DeviceAttention, _attention(70, 90, 256), is_extra=True),
    Sample("attention, unfused", DeviceAttention, _attention(20, 30, 264, causal=True), is_extra=True),
]

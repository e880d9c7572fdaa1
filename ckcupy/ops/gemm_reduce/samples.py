"""The samples of reduced products that the command line compiles and checks."""

from typing import Any

from ckcupy import epilogues
from ckcupy.ops.gemm_reduce import DeviceGemmReduce
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments
from ckcupy.runtime.dtypes import F16, F32, F64, I8, I32, I64, DType

M, N, K = 150, 600, 48


def _reduced(op: str, dtype: DType, k: int | None = None, result: DType = F32) -> Arguments:
    shape = (M, k) if k else (M,)
    out: Any = (SampleArray(shape, result), SampleArray(shape, I64)) if op == "min" else SampleArray(shape, result)
    pre = epilogues.bias(SampleArray((N,), result))
    return arguments(SampleArray((M, K), dtype), SampleArray((N, K), dtype).T, out, op, k=k, pre=pre)


SAMPLES = [
    Sample("reduced gemm min", DeviceGemmReduce, _reduced("min", F16)),
    Sample("reduced gemm top 10", DeviceGemmReduce, _reduced("min", F32, 10), is_for_all=True),
    Sample("reduced gemm f64", DeviceGemmReduce, _reduced("mean", F64, result=F64), is_extra=True),
    Sample("reduced gemm int8", DeviceGemmReduce, _reduced("min", I8, 4, I32), is_extra=True),
]

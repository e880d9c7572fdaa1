"""The samples of GEMM, for `ckcupy compile` and `ckcupy selftest`."""

from functools import partial
from typing import Any

from ckcupy import epilogues
from ckcupy.ops.base import Argument
from ckcupy.ops.gemm import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK
from ckcupy.ops.gemm.int4 import PackedInt4, Packing
from ckcupy.ops.samples import Sample, in_three_types, sample_array
from ckcupy.runtime.dtypes import BF16, BYTE, F16, F32, F64, I8, I32, DType
from ckcupy.runtime.tensors import Shape

M, N, K = 264, 200, 416  # several tiles and steps, the last of each cut short


def _gemm(dtype: DType, m: int = M, k: int = K, batch: Shape = (), *, is_k_major: bool = True) -> Argument[Any]:
    result = I32 if dtype == I8 else dtype
    formula = epilogues.add_add_fastgelu if dtype in (F16, BF16) else epilogues.bias_add_relu
    a, b = (sample_array((*batch, n, k), dtype) if is_k_major else sample_array((k, n), dtype).T for n in (m, N))
    epilogue = formula(sample_array((N,), result), sample_array((m, N), result))
    return DeviceGemm.make_argument(a, b.swapaxes(-1, -2), sample_array((*batch, m, N), result), epilogue=epilogue)


def _int4() -> Argument[Any]:
    a, b = (PackedInt4(sample_array((n, K // 2), I8).view(BYTE), Packing(1, K)) for n in (M, N))
    return DeviceGemm.make_argument(a, b.T, sample_array((M, N), I32))


SAMPLES = [
    *(Sample(f"gemm {x}", DeviceGemm, partial(_gemm, x), is_for_all=x != BF16) for x in (F16, BF16, I8, F32, F64)),
    Sample("gemm int4", DeviceGemm, _int4),
    Sample("gemm plain", DeviceGemm, partial(_gemm, F32), "fma"),
    Sample("gemm transposed", DeviceGemm, partial(_gemm, F16, is_k_major=False)),
    Sample("gemm unaligned", DeviceGemm, partial(_gemm, F16, k=K - 1), "ma_64x64"),
    Sample("gemm vector", DeviceGemm, partial(_gemm, F16, m=1), "direct"),
    *in_three_types("batched", DeviceBatchedGemm, partial(_gemm, m=40, batch=(3,)), "ma_32"),
    *in_three_types("stream-K", DeviceGemmStreamK, partial(_gemm, k=4 * K)),
    Sample("stream-K atomic", DeviceGemmStreamK, partial(_gemm, F16, k=4 * K), "atomic"),
]

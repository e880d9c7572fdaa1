"""The samples of GEMM that the command line compiles and checks."""

from functools import lru_cache, partial

import numpy as np

from ckcupy import epilogues
from ckcupy.ops.gemm import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK
from ckcupy.ops.gemm.int4 import PackedInt4, Packing
from ckcupy.ops.gemm.portable.layout import LONG_K
from ckcupy.ops.samples import Arguments, Sample, SampleArray, arguments, in_three_types, sample_values
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, BYTE, F16, F32, F64, I8, I32, DType
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import Shape

M, N, K = 264, 200, 416  # several tiles and steps, the last of each cut short


def _gemm(dtype: DType, m: int = M, k: int = K, batch: Shape = (), *, is_k_major: bool = True) -> Arguments:
    result = I32 if dtype == I8 else dtype
    formula = epilogues.add_add_fastgelu if dtype in (F16, BF16) else epilogues.bias_add_relu
    a, b = (SampleArray((*batch, n, k), dtype) if is_k_major else SampleArray((k, n), dtype).T for n in (m, N))
    epilogue = formula(SampleArray((N,), result), SampleArray((m, N), result))
    return arguments(a, b.T, SampleArray((*batch, m, N), result), epilogue=epilogue)


class _Int4Array(SampleArray):
    def make(self) -> PackedInt4:
        values = np.pad(sample_values(self.shape, I8).view(BYTE), [(0, 0), (0, self.shape[1] % 2)])
        pairs = current_target().asarray(values[:, ::2] & 15 | values[:, 1::2] << 4)
        packed = PackedInt4(pairs, Packing(1, self.shape[1]))
        return packed.T if self.is_transposed else packed

    def __repr__(self) -> str:
        return f"ck.pack_int4({SampleArray(self.shape, I8)})" + ".T" * self.is_transposed


def _int4() -> Arguments:
    return arguments(_Int4Array((M, K)), _Int4Array((N, K)).T, SampleArray((M, N), I32))


def _complex() -> Arguments:
    return arguments(*(SampleArray(shape, np.dtype("complex64")) for shape in ((M, K), (K, N), (M, N))))


class _SharedArray(SampleArray):
    """It and its transpose are views of one array."""

    def make(self) -> Array:
        array = _shared_array(self.shape, self.dtype, current_target())
        return array.T if self.is_transposed else array

    def __repr__(self) -> str:
        return "x.T" if self.is_transposed else f"(x := {SampleArray(self.shape, self.dtype)})"


@lru_cache(1)
def _shared_array(shape: Shape, dtype: DType, target: Target) -> Array:
    return target.asarray(sample_values(shape, dtype))


def _symmetric() -> Arguments:
    x = _SharedArray((M, K), F32)
    return arguments(x, x.T, SampleArray((M, M), F32))


SAMPLES = [
    *(Sample(f"gemm {x}", DeviceGemm, _gemm(x), is_for_all=x != BF16) for x in (F16, BF16, I8, F32, F64)),
    Sample("gemm int4", DeviceGemm, _int4()),
    Sample("gemm plain", DeviceGemm, _gemm(F32), "fma"),
    Sample("gemm in pieces", DeviceGemm, _gemm(F32, is_k_major=False), "bf16x6"),
    Sample("gemm long K", DeviceGemm, _gemm(F32, m=40, k=LONG_K + K), "ma_64x64"),
    Sample("gemm complex", DeviceGemm, _complex(), "ma_64x64"),
    Sample("gemm symmetric", DeviceGemm, _symmetric(), "ma_64x64"),
    Sample("gemm transposed", DeviceGemm, _gemm(F16, is_k_major=False)),
    Sample("gemm unaligned", DeviceGemm, _gemm(F16, k=K - 1), "ma_64x64"),
    Sample("gemm vector", DeviceGemm, _gemm(F16, m=1), "direct"),
    *in_three_types("batched", DeviceBatchedGemm, partial(_gemm, m=40, batch=(3,)), "ma_32"),
    *in_three_types("stream-K", DeviceGemmStreamK, partial(_gemm, k=4 * K)),
    Sample("stream-K atomic", DeviceGemmStreamK, _gemm(F16, k=4 * K), "atomic"),
]

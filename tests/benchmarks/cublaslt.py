"""Autotuned cuBLASLt as a peer. Each function returns None unless nvmath-python is installed."""

import importlib.util

import cupy
import numpy as np

from tests.benchmarks.racing import Contender

HAS_CUBLASLT = importlib.util.find_spec("nvmath") is not None and not cupy.cuda.runtime.is_hip
ALGORITHMS, WORKSPACE_BYTES = 16, 2**26


def on_cublaslt(epilog, sets):
    """`epilog(a @ b + bias + residual)`. cuBLASLt's bias is a column, so it computes the transpose."""
    if not HAS_CUBLASLT:
        return None
    from nvmath.linalg.advanced import Matmul, MatmulEpilog

    stream, calls, best = cupy.cuda.get_current_stream(), [], None
    for a, b, bias, *residual in sets:
        addend = {"c": residual[0].T, "beta": 1.0} if residual else {}
        product = Matmul(b.T, a.T, **addend, stream=stream)
        fused = {"epilog": MatmulEpilog[epilog], "epilog_inputs": {"bias": bias}, "stream": stream}
        product.plan(**fused, **({"algorithms": best} if best else {"preferences": {"limit": ALGORITHMS}}))
        if not best:
            product.autotune(iterations=5, stream=stream)
            best = product.algorithms[:1]
        calls.append(lambda product=product: product.execute(stream=stream).T)
    return Contender(calls, can_be_captured=False)


def on_cublaslt_int8(sets):
    """`a @ b` in int32, for A[m,k] and B[n,k]. nvmath's `Matmul` has no integers, so this uses its raw bindings."""
    if not HAS_CUBLASLT:
        return None
    from nvmath import CudaDataType
    from nvmath.bindings import cublas
    from nvmath.bindings import cublasLt as lt

    (m, k), n, int8, int32 = sets[0][0].shape, sets[0][1].shape[1], CudaDataType.CUDA_R_8I, CudaDataType.CUDA_R_32I
    one, zero, found, transposed = (np.array([x], "i4") for x in (1, 0, 0, cublas.Operation.T))
    handle, product = lt.create(), lt.matmul_desc_create(cublas.ComputeType.COMPUTE_32I, int32)
    lt.matmul_desc_set_attribute(product, lt.MatmulDescAttribute.TRANSA, transposed.ctypes.data, transposed.nbytes)
    left, right = (lt.matrix_layout_create(int8, k, columns, k) for columns in (n, m))
    result = lt.matrix_layout_create(int32, n, m, n)
    preference, room = lt.matmul_preference_create(), np.array([WORKSPACE_BYTES], "u8")
    lt.matmul_preference_set_attribute(
        preference, lt.MatmulPreferenceAttribute.MAX_WORKSPACE_BYTES, room.ctypes.data, 8
    )
    heuristics, workspace = lt.MatmulHeuristicResult(ALGORITHMS), cupy.empty(WORKSPACE_BYTES, "u1")
    layouts = left, right, result, result
    lt.matmul_algo_get_heuristic(handle, product, *layouts, preference, ALGORITHMS, heuristics.ptr, found.ctypes.data)

    def multiply(a, b, number):
        out = cupy.empty((m, n), "i4")
        factors = one.ctypes.data, b.data.ptr, left, a.data.ptr, right, zero.ctypes.data
        resources = workspace.data.ptr, WORKSPACE_BYTES, cupy.cuda.get_current_stream().ptr
        lt.matmul(handle, product, *factors, *(out.data.ptr, result) * 2, heuristics[number].ptr, *resources)
        return out

    contenders = [Contender([lambda x=x, i=i: multiply(*x, i) for x in sets]) for i in range(found[0])]
    for contender in contenders:
        contender.warm_up()
    return min(contenders, key=lambda contender: min(contender.turn() for _ in range(3)))

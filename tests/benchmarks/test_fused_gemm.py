"""Fused and plain products of large 16-bit matrices, and the cost of a call."""

import functools
import os
import statistics
import subprocess
import sys
import timeit

import cupy
import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.benchmarks.cublaslt import on_cublaslt
from tests.benchmarks.data import label, normal, operands
from tests.benchmarks.peers import as_float64, in_both_modes, on_cupy, on_torch
from tests.benchmarks.racing import HostContender, rotation

SQUARE, SHALLOW = (3840, 4096, 4096), (16384, 4096, 512)


@ck.epilogue
def gated(acc, bias, gate, scale):
    x = acc * scale + bias
    return np.where(x > 0, x, 0.1 * x) * np.tanh(gate)


def race_fused(race, shape, operand_shapes, formula, in_torch, in_cuda, *, bar, epilog=None, scalars=()):
    """`in_cuda` is the formula in C++, of the product `p`, the bias `b`, the full operand `d` and the scalar `s`."""
    inputs = ", ".join(["raw T bias, int32 n", *["T full"] * (len(operand_shapes) - 1), *["float32 s"] * len(scalars)])
    widened = "float p = e, b = bias[int(i) % n]" + ", d = full" * (len(operand_shapes) - 1)
    kernel = cupy.ElementwiseKernel(inputs, "T e", f"{widened}; {in_cuda};", formula.__name__)

    def in_cupy(a, b, bias, *full):
        return kernel(bias, bias.size, *full, *scalars, a @ b)

    def torch_call(torch, a, b, *extras):
        return in_torch(torch, a, b, *extras, *scalars)

    sets = rotation(lambda: (*operands(*shape), *map(normal, operand_shapes)))
    ours = on_cupy(lambda a, b, *extras: ck.matmul(a, b, epilogue=formula(*extras, *scalars)), sets)
    peers = {
        "CuPy": on_cupy(in_cupy, sets, can_be_captured=False),
        "PyTorch": on_torch(torch_call, sets),
        **in_both_modes(torch_call, sets),
        "cuBLASLt": epilog and on_cublaslt(epilog, sets),
    }
    a, b, *extras = map(as_float64, sets[0])
    race(ours, peers, expected=formula.__wrapped__(a @ b, *extras, *scalars), bar=bar)


def race_plain(race, sets, *, bar, instance=None):
    ours = on_cupy(lambda a, b: ck.matmul(a, b, instance=instance), sets)
    peers = {
        "CuPy": on_cupy(cupy.matmul, sets, can_be_captured=False),
        "PyTorch": on_torch(lambda torch, a, b: a @ b, sets),
    }
    race(ours, peers, expected=cupy.matmul(*map(as_float64, sets[0])), bar=bar)


@pytest.mark.parametrize(("shape", "bar"), [(SQUARE, 1.0), (SHALLOW, 1.1)], ids=label)
def test_add_add_fastgelu(race, shape, bar):
    def in_torch(torch, a, b, bias, residual):
        return torch.nn.functional.gelu(torch.addmm(bias, a, b) + residual, approximate="tanh")

    formula = ck.epilogues.add_add_fastgelu
    in_cuda = "float x = p + b + d; e = __fdividef(x, 1 + __expf(-x * (1.5957691f + 0.0713548f * x * x)))"
    race_fused(race, shape, [shape[1], shape[:2]], formula, in_torch, in_cuda, epilog="GELU_BIAS", bar=bar)


@pytest.mark.parametrize("shape", [SQUARE, SHALLOW], ids=label)
def test_bias_relu(race, shape):
    def in_torch(torch, a, b, bias):
        return torch.relu(torch.addmm(bias, a, b))

    in_cuda = "e = fmaxf(p + b, 0)"
    race_fused(race, shape, [shape[1]], ck.epilogues.bias_relu, in_torch, in_cuda, epilog="RELU_BIAS", bar=1.0)


def test_gated(race):
    def in_torch(torch, a, b, bias, gate, scale):
        x = a @ b * scale + bias
        return torch.where(x > 0, x, 0.1 * x) * torch.tanh(gate)

    in_cuda = "float x = p * s + b; e = (x > 0 ? x : 0.1f * x) * tanhf(d)"
    race_fused(race, SQUARE, [SQUARE[1], SQUARE[:2]], gated, in_torch, in_cuda, scalars=[0.5], bar=1.05)


@ck.epilogue
def dequantised(acc, row_scale, column_scale):
    return acc * row_scale * column_scale


def test_dequantised_int8(race):
    def in_torch(torch, a, b, row_scale, column_scale):
        return (torch._int_mm(a, b) * row_scale * column_scale).half()

    m, n, _ = SQUARE
    sets = rotation(lambda: (*operands(*SQUARE, "i1"), normal((m, 1), "f4", 0.004), normal(n, "f4", 0.004)))
    ours = on_cupy(lambda a, b, *scales: ck.matmul(a, b, dtype="f2", epilogue=dequantised(*scales)), sets)
    a, b, *scales = map(as_float64, sets[0])
    race(ours, in_both_modes(in_torch, sets), expected=dequantised.__wrapped__(a @ b, *scales))


@pytest.mark.parametrize("layout", ["mk,kn", "mk,nk", "km,kn", "km,nk"])
def test_plain(race, layout):
    race_plain(race, rotation(lambda: operands(*SQUARE, layout=layout)), bar=0.97)


def test_plain_bfloat16(race):
    race_plain(race, rotation(lambda: operands(*SQUARE, BF16)), bar=0.97)


def test_plain_8192(race):
    race_plain(race, rotation(lambda: operands(8192, 8192, 8192)), bar=0.97)


def test_portable_kernel(race):
    instance = next(op for op in ck.DeviceGemm.instances() if op.method == "mma")
    race_plain(race, rotation(lambda: operands(*SQUARE)), bar=0.5, instance=instance.name)


def test_host_time_of_matmul(race):
    a, b = operands(64, 64, 64)
    ours, peer = HostContender([lambda: ck.matmul(a, b)]), HostContender([lambda: cupy.matmul(a, b)])
    race(ours, {"CuPy": peer}, expected=as_float64(a) @ as_float64(b), bar=1.0)


def test_host_time_with_an_epilogue(race):
    (a, b), bias = operands(64, 64, 64), normal(64)
    kernel = cupy.ElementwiseKernel("T bias", "T e", "e = fmaxf(float(e) + float(bias), 0)", "bias_relu")
    ours = HostContender([lambda: ck.matmul(a, b, epilogue=ck.epilogues.bias_relu(bias))])
    expected = cupy.maximum(as_float64(a) @ as_float64(b) + bias, 0)
    race(ours, {"CuPy": HostContender([lambda: kernel(bias, a @ b)])}, expected=expected)


def test_host_time_of_a_new_shape(record):
    """Every kernel is compiled before, by the same lengths with another K."""
    microseconds = {}
    for name, function in {"ckcupy": ck.matmul, "CuPy": cupy.matmul}.items():
        for k in (512, 768):
            problems = [operands(m, 768, k) for m in range(200, 240)]
            times = [timeit.timeit(functools.partial(function, a, b), number=1) for a, b in problems]
        microseconds[name] = 1e6 * statistics.median(times)
    record(microseconds=microseconds, ratio=microseconds["CuPy"] / microseconds["ckcupy"])


FIRST_CALL = """
import time, cupy, numpy, ckcupy as ck
shapes = (3840, 4096), (4096, 4096), 4096, (3840, 4096)
a, b, bias, residual = (cupy.asarray(numpy.ones(shape, "f2")) for shape in shapes)
began = time.perf_counter()
e = ck.matmul(a, b.T, epilogue=ck.epilogues.add_add_fastgelu(bias, residual))
cupy.cuda.Device().synchronize()
print(time.perf_counter() - began)
assert (e.get() == numpy.float16(4098)).all()
"""


def test_first_call(tmp_path, record):
    """The bar is 3 s with an empty cache. A second process must not compile."""

    def run():
        environment = {**os.environ, "CKCUPY_CACHE_DIR": str(tmp_path), "CUDA_CACHE_DISABLE": "1"}
        seconds = float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))
        return seconds, {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    (first, entries), (second, entries_after) = run(), run()
    assert entries
    assert entries_after == entries
    record(first_seconds=first, second_seconds=second)


def test_import(record, monkeypatch):
    """The time beyond NumPy's and CuPy's, with bytecode, as pip installs it. The bar is 0.1 s."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    program = "import time, numpy, cupy; began = time.perf_counter(); import ckcupy; print(time.perf_counter() - began)"
    seconds = sorted(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3))[1]
    record(seconds=seconds)

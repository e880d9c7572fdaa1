"""Fused and plain products of large 16-bit matrices, and the cost of a call."""

import os
import subprocess
import sys

import cupy
import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.benchmarks.data import label, normal, operands
from tests.benchmarks.peers import as_float64, on_cublaslt, on_cupy, on_torch
from tests.benchmarks.racing import HostContender, rotation

SQUARE, SHALLOW = (3840, 4096, 4096), (16384, 4096, 512)


@ck.epilogue
def gated(acc, bias, gate, scale):
    x = acc * scale + bias
    return np.where(x > 0, x, 0.1 * x) * np.tanh(gate)


def race_fused(race, shape, operand_shapes, formula, in_torch, *, bar, epilog=None, scalars=()):
    def unfused(a, b, *extras):
        return formula.__wrapped__(a @ b, *extras, *scalars)

    def torch_call(torch, a, b, *extras):
        return in_torch(torch, a, b, *extras, *scalars)

    sets = rotation(lambda: (*operands(*shape), *map(normal, operand_shapes)))
    ours = on_cupy(lambda a, b, *extras: ck.matmul(a, b, epilogue=formula(*extras, *scalars)), sets)
    peers = {
        "CuPy": on_cupy(unfused, sets, can_be_captured=False),
        "PyTorch": on_torch(torch_call, sets),
        "torch.compile": on_torch(torch_call, sets, compiled=True),
        "cuBLASLt": epilog and on_cublaslt(epilog, sets),
    }
    race(ours, peers, expected=unfused(*map(as_float64, sets[0])), bar=bar)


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
    race_fused(race, shape, [shape[1], shape[:2]], formula, in_torch, epilog="GELU_BIAS", bar=bar)


@pytest.mark.parametrize("shape", [SQUARE, SHALLOW], ids=label)
def test_bias_relu(race, shape):
    def in_torch(torch, a, b, bias):
        return torch.relu(torch.addmm(bias, a, b))

    race_fused(race, shape, [shape[1]], ck.epilogues.bias_relu, in_torch, epilog="RELU_BIAS", bar=1.0)


def test_gated(race):
    def in_torch(torch, a, b, bias, gate, scale):
        x = a @ b * scale + bias
        return torch.where(x > 0, x, 0.1 * x) * torch.tanh(gate)

    race_fused(race, SQUARE, [SQUARE[1], SQUARE[:2]], gated, in_torch, scalars=[0.5], bar=1.05)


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


def test_host_time(race):
    a, b = operands(64, 64, 64)
    ours, peer = HostContender([lambda: ck.matmul(a, b)]), HostContender([lambda: cupy.matmul(a, b)])
    race(ours, {"CuPy": peer}, expected=as_float64(a) @ as_float64(b), bar=1.0)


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


def test_first_call(tmp_path, report):
    def run():
        environment = {**os.environ, "CKCUPY_CACHE_DIR": str(tmp_path), "CUDA_CACHE_DISABLE": "1"}
        seconds = float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))
        return seconds, {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    (first, entries), (second, entries_after) = run(), run()
    assert entries
    assert entries_after == entries
    report(f"{first:.2f} s with an empty cache (bar 3); {second:.2f} s and no compile in a second process")


def test_import(report, monkeypatch):
    """With bytecode, as pip installs it."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    program = "import time, numpy, cupy; began = time.perf_counter(); import ckcupy; print(time.perf_counter() - began)"
    seconds = sorted(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3))[1]
    report(f"{seconds:.3f} s beyond NumPy's and CuPy's (bar 0.1)")

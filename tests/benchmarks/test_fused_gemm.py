"""Fused and plain products of large 16-bit matrices."""

import cupy
import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.benchmarks.cublaslt import on_cublaslt
from tests.benchmarks.data import label, normal, operands
from tests.benchmarks.peers import HAS_TORCH, as_float64, in_both_modes, on_cupy, on_torch
from tests.benchmarks.racing import rotation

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
    """ckcupy's tanh of a 16-bit value is approximate, so that of `torch.compile` is too."""
    if HAS_TORCH:
        from tests.benchmarks.torch_tanh import approximate_tanh

    def in_torch(torch, a, b, bias, gate, scale):
        x = a @ b * scale + bias
        factor = approximate_tanh(gate.float()).half() if torch.compiler.is_compiling() else torch.tanh(gate)
        return torch.where(x > 0, x, 0.1 * x) * factor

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

"""`ck.fuse` alone, against `cupy.fuse`, `torch.compile`, and the package's own functions."""

import functools
import os
import subprocess
import sys
import timeit

import cupy
import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.benchmarks.data import normal, operands
from tests.benchmarks.peers import HAS_TORCH, as_float64, in_both_modes, in_every_mode, on_cupy
from tests.benchmarks.racing import HostContender, rotation

needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="torch.compile is the peer")


def formula(x, y, z):
    """This has only arithmetic operators, because cupy.fuse, which is a peer, cannot trace Python's abs."""
    return x * y + z * z * 0.5


def race_torch(race, function, sets, in_torch, *, bar, **more):
    peers = {**in_every_mode(in_torch, sets), **more}
    expected = function(*(x if x.dtype.kind == "i" else as_float64(x) for x in sets[0]))
    race(
        on_cupy(ck.fuse(function), sets),
        peers,
        expected=expected[0] if isinstance(expected, tuple) else expected,
        bar=bar,
    )


@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_fused_formula(race, layout):
    x, y, z = (normal((16384, 16384), "f4") for _ in range(3))
    sets = [(x, y.T if layout == "transposed" else y, z)]
    race_torch(race, formula, sets, lambda _, *x: formula(*x), bar=0.97, CuPy=on_cupy(cupy.fuse(formula), sets))


def test_host_time_of_a_fused_formula(race):
    arrays = [normal((64, 64), "f4") for _ in range(3)]
    ours, peer = (HostContender([functools.partial(fuse(formula), *arrays)]) for fuse in (ck.fuse, cupy.fuse))
    race(ours, {"cupy.fuse": peer}, expected=formula(*map(as_float64, arrays)), bar=1.0)


def test_host_time_of_further_kernels(record):
    """The bar is 12 microseconds for each."""

    @ck.fuse
    def products(x, count):
        for _ in range(count):
            x = np.tanh(x @ x)
        return x

    def microseconds(count):
        call = functools.partial(products, normal((64, 64)), count)
        return min(timeit.repeat(call, cupy.cuda.Device().synchronize, number=20, repeat=15)) / 20 * 1e6

    record(each=(microseconds(21) - microseconds(1)) / 20)


@needs_torch
def test_fused_layer_norm_gradients(race):
    def gradients(x, dy, gain):
        wide = np.promote_types(x.dtype, "f4")
        values, dy = x.astype(wide), dy.astype(wide)
        scale = 1 / np.sqrt(values.var(1, keepdims=True) + 1e-5)
        normalised, d = (values - values.mean(1, keepdims=True)) * scale, dy * gain
        dx = (d - d.mean(1, keepdims=True) - normalised * (d * normalised).mean(1, keepdims=True)) * scale
        return tuple(each.astype(x.dtype) for each in (dx, (dy * normalised).sum(0), dy.sum(0)))

    def in_torch(torch, x, dy, gain):
        _, mean, scale = torch.native_layer_norm(x, x.shape[1:], None, None, 1e-5)
        return torch.ops.aten.native_layer_norm_backward(dy, x, x.shape[1:], mean, scale, gain, gain, [True] * 3)

    race_torch(race, gradients, [(normal((32768, 4096)), normal((32768, 4096)), normal(4096))], in_torch, bar=1.0)


@needs_torch
def test_fused_cross_entropy(race):
    def cross_entropy(logits, labels):
        shifted = logits - logits.max(1, keepdims=True)
        totals = np.exp(shifted).sum(1, keepdims=True)
        return (np.log(totals) - np.take_along_axis(shifted, labels[:, None], 1)).mean()

    sets = [(normal((8192, 128256), BF16), cupy.random.randint(0, 128256, 8192, "i8"))]
    race_torch(race, cross_entropy, sets, lambda torch, *x: torch.nn.functional.cross_entropy(*x), bar=2.0)


@needs_torch
def test_fused_gravity(race):
    def gravity(position, mass):
        offsets = position - position[:, None]
        return (offsets * (mass * ((offsets * offsets).sum(-1) + 0.01) ** -1.5)[..., None]).sum(1)

    def by_components(torch, position, mass):
        """Takes one sum for each component, as ck.fuse does for itself."""
        offsets = [position[:, axis] - position[:, axis, None] for axis in range(3)]
        pull = mass * torch.rsqrt(sum(x * x for x in offsets) + 0.01) ** 3
        return torch.stack([(x * pull).sum(1) for x in offsets], 1)

    sets = [(normal((16384, 3), "f4"), normal(16384, "f4"))]
    more = {f"{name}, by components": peer for name, peer in in_both_modes(by_components, sets).items()}
    race_torch(race, gravity, sets, lambda _, *x: gravity(*x), bar=None, **more)


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def layer_norm(x, weight, bias):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight + bias


WRITTEN_OUT = {
    "softmax": (softmax, ck.softmax, lambda: (normal((32768, 4096)),)),
    "layer_norm": (layer_norm, ck.layer_norm, lambda: (normal((32768, 4096)), normal(4096), normal(4096))),
    "bias_relu": (
        lambda a, b, bias: np.maximum(a @ b + bias, 0),
        lambda a, b, bias: ck.matmul(a, b, epilogue=ck.epilogues.bias_relu(bias)),
        lambda: (*operands(3840, 4096, 4096), normal(4096)),
    ),
}


@pytest.mark.parametrize("name", WRITTEN_OUT)
def test_written_out(race, name):
    function, own, inputs = WRITTEN_OUT[name]
    sets = rotation(inputs)
    rounded = as_float64(function(*map(as_float64, sets[0])).astype("f2"))
    race(on_cupy(ck.fuse(function), sets), {"the function": on_cupy(own, sets)}, expected=rounded, bar=0.97)


TEN_KERNELS = """
import time, sys, numpy
def network(xp, x, weights):
    for number, w in enumerate(weights):
        h = (xp.tanh, xp.sin, xp.cos, xp.arctan, xp.abs)[number](x @ w)
        x = h / (xp.abs(h) + number).mean(1)[:, None]
    return x
arrays = [numpy.full((1024, 1024), 1e-3, "f2") for _ in range(6)]
if sys.argv[1] == "ckcupy":
    import cupy, ckcupy as ck
    x, *weights = map(cupy.asarray, arrays)
    function, wait = ck.fuse(lambda *a: network(numpy, *a)), cupy.cuda.Device().synchronize
else:
    import torch
    x, *weights = (torch.from_numpy(x).cuda() for x in arrays)
    function, wait = torch.compile(lambda *a: network(torch, *a)), torch.cuda.synchronize
began = time.perf_counter()
result = function(x, weights)
wait()
print(time.perf_counter() - began)
assert abs(float(result[0, 0]) - 0.0231) < 0.002, result[0, 0]
"""


@needs_torch
def test_first_fused_call(tmp_path, record):
    """The bar is a ratio of 2. Both start with empty caches."""
    folders = "CKCUPY_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
    environment = {**os.environ, **{name: str(tmp_path / name) for name in folders}, "CUDA_CACHE_DISABLE": "1"}
    microseconds = {
        name: 1e6 * float(subprocess.check_output([sys.executable, "-c", TEN_KERNELS, name], env=environment))
        for name in ("ckcupy", "torch.compile")
    }
    record(microseconds=microseconds, ratio=microseconds["torch.compile"] / microseconds["ckcupy"])

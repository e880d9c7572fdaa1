"""The time that Python takes: for a warm call, for a shape that it has not seen, and at start-up."""

import functools
import os
import random
import statistics
import subprocess
import sys
import timeit

import cupy
import numpy as np
import pytest

import ckcupy as ck
from tests.benchmarks.data import normal, operands
from tests.benchmarks.peers import HAS_TORCH, as_float64
from tests.benchmarks.racing import HostContender
from tests.support import forget_shapes

LENGTHS = 64  # new shapes in one benchmark


@ck.epilogue
def leaky(acc, bias, scale):
    x = acc * scale + bias
    return np.where(x > 0, x, 0.1 * x)


@ck.epilogue
def masked(x, scale, mask):
    return x * scale + mask


def race_cupys_product(race, call, expected, bar):
    """Each call is on 64x64 in float16, and its peer is CuPy's plain `a @ b`, which does less."""
    a, b = operands(64, 64, 64)
    v, peer = normal(64), HostContender([lambda: a @ b], is_checked=False)
    ours = HostContender([functools.partial(call, a, b, v)])
    race(ours, {"CuPy's a @ b": peer}, expected=expected(*map(as_float64, (a, b, v))), bar=bar)


def test_host_time_of_matmul(race):
    race_cupys_product(race, lambda a, b, _: ck.matmul(a, b), lambda a, b, _: a @ b, 1.2)


def test_host_time_with_an_epilogue(race):
    def call(a, b, v):
        return ck.matmul(a, b, epilogue=ck.epilogues.bias_relu(v))

    race_cupys_product(race, call, lambda a, b, v: cupy.maximum(a @ b + v, 0), 1.0)


def test_host_time_with_a_users_formula(race):
    def call(a, b, v):
        return ck.matmul(a, b, epilogue=leaky(v, 0.5))

    race_cupys_product(race, call, lambda a, b, v: leaky.__wrapped__(a @ b, v, 0.5), 0.85)


def test_host_time_of_layer_norm(race):
    def expected(a, _, v):
        return (a - a.mean(1, keepdims=True)) / cupy.sqrt(a.var(1, keepdims=True) + 1e-5) * v + v

    race_cupys_product(race, lambda a, _, v: ck.layer_norm(a, v, v), expected, 1.0)


def test_host_time_of_softmax(race):
    def expected(a, _, v):
        return (powers := cupy.exp(a * 0.125 + v)) / powers.sum(1, keepdims=True)

    race_cupys_product(race, lambda a, _, v: ck.softmax(a, pre=masked(0.125, v)), expected, 0.85)


@pytest.mark.skipif(not HAS_TORCH, reason="the tensors are PyTorch's")
def test_host_time_on_pytorchs_tensors(race):
    """PyTorch's stream is not CuPy's here, so each call also orders the two."""
    import torch

    a, b = operands(64, 64, 64)
    tensors, peer = (torch.from_dlpack(a), torch.from_dlpack(b)), HostContender([lambda: a @ b])
    with torch.cuda.stream(torch.cuda.Stream()):
        ours = HostContender([lambda: ck.matmul(*tensors)])
        race(ours, {"CuPy's a @ b": peer}, expected=as_float64(a) @ as_float64(b), bar=0.5)


def test_host_time_of_sum(race):
    x = normal((64, 64), "f4")
    ours, peer = HostContender([lambda: ck.sum(x)]), HostContender([lambda: cupy.sum(x)])
    race(ours, {"CuPy": peer}, expected=as_float64(x).sum(), bar=1.0)


def first_call_microseconds(function, calls):
    """Returns the median time of the first call with each of these arguments. The pool has their memory by then."""
    cupy.empty(2**30, "u1")
    cupy.cuda.Device().synchronize()
    return 1e6 * statistics.median(timeit.timeit(functools.partial(function, *args), number=1) for args in calls)


def load_kernels(function, calls, **options):
    """Loads the calls' kernels, and then forgets all else that it has learnt about their shapes."""
    for args in calls:
        function(*args, **options)
    forget_shapes()


@pytest.mark.parametrize("kind", ["growing", "unrelated"])
def test_host_time_of_a_new_shape(record, kind):
    """The bar is 0.6. A growing length is what a program meets; unrelated shapes share no choice of instance."""
    draw = random.Random(0)
    growing = [(m, 768, 768) for m in range(200, 200 + LENGTHS)]
    unrelated = [tuple(8 * round(500 ** draw.random()) for _ in range(3)) for _ in range(LENGTHS)]
    shapes = growing if kind == "growing" else unrelated
    for m, n, k in shapes:  # cuBLAS loads its kernels too, for shapes that are nearly the same
        cupy.matmul(*operands(m, n, k + 8))
    load_kernels(ck.matmul, calls := [operands(*shape) for shape in shapes])
    functions = {"ckcupy": ck.matmul, "CuPy": cupy.matmul}
    microseconds = {name: first_call_microseconds(function, calls) for name, function in functions.items()}
    record(microseconds=microseconds, ratio=microseconds["CuPy"] / microseconds["ckcupy"])


OTHER_FUNCTIONS = {
    "sum": (ck.sum, lambda n: [(n, 50, 72)], {"axis": 1}),
    "softmax": (ck.softmax, lambda n: [(12, n, n)], {}),
    "layer_norm": (ck.layer_norm, lambda n: [(n, 768), 768, 768], {}),
    "copyto": (ck.copyto, lambda n: [(n, 12, 64), (12, 64)], {}),
    "max_pool2d": (ck.max_pool2d, lambda n: [(2, n, 30, 64)], {"window": 3, "stride": 2}),
    "conv2d": (ck.conv2d, lambda n: [(2, n, 30, 64), (128, 3, 3, 64)], {"padding": 1}),
}


def test_new_shapes_of_other_functions(record):
    """The bar is 1,000 microseconds for each."""
    figures = {}
    for name, (function, shapes, options) in OTHER_FUNCTIONS.items():
        calls = [list(map(normal, shapes(n))) for n in range(200, 200 + LENGTHS)]
        load_kernels(function, calls, **options)
        figures[name] = first_call_microseconds(functools.partial(function, **options), calls)
    record(**figures)


def test_new_shapes_that_take_several_kernels(record):
    """These rank more choices, and plan more launches, than the calls above."""
    draw = random.Random(0)

    def lengths(most, count=3):
        return [round(most ** draw.random()) + 1 for _ in range(count)]

    def gradient(dy, w):
        return ck.conv2d_backward_data(dy, w, (len(dy), 56, 56, 128), stride=2, padding=1)

    cases = {
        "unaligned": (ck.matmul, [operands(*lengths(4000)) for _ in range(LENGTHS)]),
        "sum": (functools.partial(ck.sum, axis=1), [(normal(lengths(400)),) for _ in range(LENGTHS)]),
        "gradient": (gradient, [(normal((n, 28, 28, 128)), normal((128, 3, 3, 128))) for n in range(1, LENGTHS)]),
    }
    figures = {}
    for name, (function, calls) in cases.items():
        load_kernels(function, calls)
        figures[name] = first_call_microseconds(function, calls)
    record(**figures)


def test_planning_a_gradient_of_large_patches(record):
    """The bar is 50 ms."""
    w = normal((768, 32, 32, 3))
    calls = [(normal((n, 7, 7, 768)), w, (n, 224, 224, 3)) for n in range(60, 65)]
    load_kernels(ck.conv2d_backward_data, calls, stride=32)
    record(milliseconds=first_call_microseconds(functools.partial(ck.conv2d_backward_data, stride=32), calls) / 1000)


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

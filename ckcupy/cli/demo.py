"""A fused product and a fused function: each is verified, and timed beside CuPy."""

import argparse

import numpy as np

import ckcupy as ck
from ckcupy import reference
from ckcupy.cli.command import Command
from ckcupy.runtime.current import current_target
from ckcupy.runtime.target import Array

_GELU = """
float x = float(e) + float(bias[int(i) % n]) + float(residual);
e = __fdividef(x, 1 + __expf(-x * (1.5957691f + 0.0713548f * x * x)));
"""


def _classify(x: Array, w: Array) -> Array:
    h = np.maximum(x @ w.T, 0)
    p = np.exp(h - h.max(axis=1, keepdims=True))
    return p / p.sum(axis=1, keepdims=True)


def run(_: argparse.Namespace) -> int:
    is_wrong = _product()
    print()
    return int(_function() or is_wrong)


def _function() -> bool:
    emulated, random = current_target().chip.emulated, np.random.default_rng(0)
    rows, width = (96, 128) if emulated else (16384, 512)
    host = [random.standard_normal((count, width), np.float32) * width**-0.25 for count in (rows, 4 * width)]
    arrays, fused = list(map(ck.asarray, host)), ck.fuse(_classify, kernel_name="@ck.fuse on plain NumPy")
    print(ck.explain(fused, *arrays), flush=True)
    expected = _classify(*(x.astype(np.float64) for x in host))
    is_right = np.allclose(ck.asnumpy(fused(*arrays)), expected, rtol=1e-4, atol=0)
    config = ck.StreamConfig(warmup=0, repeat=1) if emulated else None
    ours, theirs = (ck.time(function, *arrays, config=config) for function in (fused, _classify))
    print(f"{'verified' if is_right else 'WRONG'} against float64")
    print(f"fused {ours:.3g} ms{' (emulated)' * emulated}; undecorated {theirs:.3g} ms")
    return not is_right


def _product() -> bool:
    target = current_target()
    emulated, xp = target.chip.emulated, target.xp
    m, n, k = (192, 256, 256) if emulated else (3840, 4096, 4096)
    random = np.random.default_rng(0)
    scales = [((m, k), 1), ((n, k), k**-0.5), ((n,), 1), ((m, n), 1)]
    host = [(random.standard_normal(shape, np.float32) * scale).astype(np.float16) for shape, scale in scales]
    a, b, bias, residual = map(ck.asarray, host)
    formula = ck.epilogues.add_add_fastgelu

    def fused() -> Array:
        return ck.matmul(a, b.T, epilogue=formula(bias, residual))

    elementwise = None if emulated else xp.ElementwiseKernel("raw T bias, int32 n, T residual", "T e", _GELU, "gelu")

    def plain() -> Array:
        if elementwise is not None:
            return elementwise(bias, n, residual, a @ b.T)
        x = a @ b.T + bias + residual
        return 0.5 * x * (1 + xp.tanh(0.797885 * (x + 0.044715 * x * x * x)))

    print(f"e = ck.matmul(a, b.T, epilogue=ck.epilogues.add_add_fastgelu(bias, residual))  # f16, {m} x {n} x {k}")
    print(ck.explain(ck.matmul, a, b.T, epilogue=formula(bias, residual)), flush=True)

    result = ck.asnumpy(fused())
    found = reference.gemm.matmul(host[0], host[1].T, np.float16, formula.__wrapped__, host[2:]).compare(result)
    verdict = f"WRONG in {found.wrong} elements" if found.wrong else "verified"
    print(f"{verdict} against float64; the largest difference is {found.max_difference:.2g}")

    config = ck.StreamConfig(warmup=0, repeat=1) if emulated else None
    ours, theirs = ck.time(fused, config=config), ck.time(plain, config=config)
    if emulated:
        print(f"ckcupy {ours:.3g} ms (emulated); plain NumPy {theirs:.3g} ms")
    else:
        print(f"ckcupy, one kernel:                  {ours:7.3f} ms, {2 * m * n * k / 1e9 / ours:.0f} TFlops")
        print(f"CuPy's @, then an ElementwiseKernel: {theirs:7.3f} ms, {theirs / ours:.2f} times as long")
    return found.wrong > 0


COMMAND = Command("demo", "verify a fused product and a fused function, and time them beside CuPy", [], run)

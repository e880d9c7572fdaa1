"""One fused product: verified, and timed beside the fastest way to write it in CuPy."""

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


def run(_: argparse.Namespace) -> int:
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
    return int(found.wrong > 0)


COMMAND = Command("demo", "verify a fused product, and time it beside CuPy", [], run)

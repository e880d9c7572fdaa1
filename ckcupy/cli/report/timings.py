"""The short list of problems that the report times, each with the way to compute it in CuPy alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ckcupy as ck
from ckcupy.cli.report.check import Check
from ckcupy.functions.dispatch import choose
from ckcupy.ops.samples import Sample, SampleArray, arguments
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16, F32, F64, DType
from ckcupy.runtime.target import Array

SMALL = 32  # by which `--small` divides the lengths


class Benchmark(NamedTuple):
    """`ours` and `peer` each take their module, and then the sample's arguments.

    Both call public functions, which allocate the result, so that both pay for the same work on the host.
    """

    sample: Sample
    ours: Callable[..., Array]
    peer: Callable[..., Array]
    peer_name: str

    def check(self) -> Check:
        """Returns the check of the instance that the package's function would choose."""
        argument = self.sample.argument()
        return Check(self.sample, choose(argument.problem, argument.target.chip, None)[0].name)

    def milliseconds(self) -> float:
        args, _ = self.sample.arguments.map(SampleArray.make)
        return _milliseconds(self.ours, ck, *args)

    def peer_milliseconds(self) -> float:
        args, _ = self.sample.arguments.map(SampleArray.make)
        return _milliseconds(self.peer, current_target().xp, *args)


def benchmarks(*, is_small: bool) -> list[Benchmark]:
    """Returns the list. Each problem is small enough for the host to verify it in float64 within seconds."""
    scale = SMALL if is_small else 1
    side, rows, images = 4096 // scale, 8192 // scale, 32 // scale
    return [
        _gemm(3840 // scale, side, side, F16, is_b_transposed=True),
        _gemm(3840 // scale, side, side, F16),
        _gemm(32, side, side, F16),
        _gemm(side // 2, side // 2, side // 2, F32),
        _gemm(side // 2, side // 2, side // 2, F64),
        _convolution((images, 28, 28, 32 if is_small else 256), taps=3),
        _convolution((images, 28, 28, 32 if is_small else 512), taps=1),
        _reduction((rows, side), "sum", axis=1),
        _reduction((rows, side), "max", axis=0),
    ]


def _milliseconds(function: Callable[..., object], *args: Any) -> float:
    """Times as many launches as take about a quarter of a second, each with cold caches."""
    first = ck.time(function, *args, config=ck.StreamConfig(warmup=1, repeat=1))
    repeat = max(1, min(50, round(250 / max(first, 1))))
    return ck.time(function, *args, config=ck.StreamConfig(warmup=0, repeat=repeat, flush_cache=True))


def _gemm(m: int, n: int, k: int, dtype: DType, *, is_b_transposed: bool = False) -> Benchmark:
    b = SampleArray((n, k), dtype).T if is_b_transposed else SampleArray((k, n), dtype)
    name = f"a @ b{'.T' * is_b_transposed}, {m} x {n} x {k}, {dtype}"
    sample = Sample(name, ck.DeviceGemm, arguments(SampleArray((m, k), dtype), b, SampleArray((m, n), dtype)))
    return Benchmark(sample, _matmul, _matmul, "matmul")


def _matmul(xp: Any, a: Array, b: Array, _: Array) -> Array:
    return xp.matmul(a, b)


def _convolution(shape: tuple[int, int, int, int], taps: int) -> Benchmark:
    x, w = SampleArray(shape), SampleArray((shape[3], taps, taps, shape[3]))
    name = f"{taps}x{taps} convolution, {' x '.join(map(str, shape))}, {x.dtype}"
    sample = Sample(name, ck.DeviceConv2dFwd, arguments(x, w, x, padding=taps // 2))
    return Benchmark(sample, _conv2d, _im2col_matmul, "im2col, matmul" if taps > 1 else "matmul")


def _conv2d(xp: Any, x: Array, w: Array, _: Array) -> Array:
    return xp.conv2d(x, w, padding=w.shape[1] // 2)


def _im2col_matmul(xp: Any, x: Array, w: Array, _: Array) -> Array:
    """Returns the convolution as an explicit GEMM, since CuPy has none that sums over channels."""
    if (taps := w.shape[1]) > 1:
        (images, height, width, channels), border = x.shape, taps // 2
        padded = xp.zeros((images, height + 2 * border, width + 2 * border, channels), x.dtype)
        padded[:, border:-border, border:-border] = x  # xp.pad would launch a kernel for each edge
        strides = *padded.strides[:3], *padded.strides[1:]
        x = xp.lib.stride_tricks.as_strided(padded, (*x.shape[:3], *w.shape[1:]), strides)
    return xp.matmul(x.reshape(-1, w[0].size), w.reshape(len(w), -1).T)


def _reduction(shape: tuple[int, int], op: str, axis: int) -> Benchmark:
    x, out = SampleArray(shape, F32), SampleArray((shape[1 - axis],), F32)
    name = f"{op} along axis {axis}, {shape[0]} x {shape[1]}, {x.dtype}"
    return Benchmark(Sample(name, ck.DeviceReduce, arguments(x, out, op, axis)), _reduce, _reduce, op)


def _reduce(xp: Any, x: Array, _: Array, op: str, axis: int) -> Array:
    return getattr(xp, op)(x, axis)

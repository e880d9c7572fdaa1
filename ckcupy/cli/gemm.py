"""ckProfiler's matrix products, and the example program."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from ckcupy import epilogues, reference
from ckcupy.cli.command import LOG, REPEAT, TIME, VERIFY, Command, Parameter, UsageError, all_or_none, code, size
from ckcupy.cli.data import CENTRED, INIT, UNIT, Filler, poison
from ckcupy.cli.profiler import Job, profiler, run_example
from ckcupy.epilogues.formula import Formula
from ckcupy.ops.gemm import DeviceGemm
from ckcupy.ops.gemm.buffers import elements_spanned, leading_stride, matrix_in
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, F16, F32, DType
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.target import Array

DTYPES: dict[str, DType] = {"f32": F32, "f16": F16, "bf16": BF16, "int8": np.dtype("int8")}
LAYOUTS = {
    "A[m,k] B[k,n]": ("row", "row"),
    "A[m,k] B[n,k]": ("row", "col"),
    "A[k,m] B[k,n]": ("col", "row"),
    "A[k,m] B[n,k]": ("col", "col"),
}


def stride(tensor: str, note: str = "") -> Parameter:
    return Parameter(f"Stride{tensor}", help=f"elements from one line of {tensor} to the next; negative: packed{note}")


def addend_strides(*tensors: str) -> list[Parameter]:
    return [stride(tensor, "; 0: every row is the same") for tensor in tensors]


HEAD = [code("dtype", list(DTYPES)), code("layout", list(LAYOUTS)), VERIFY, INIT, LOG]
SIZES = [size("M", "rows of the result"), size("N", "columns of the result"), size("K", "terms in each sum")]
PRODUCT = [*SIZES, stride("A"), stride("B")]
FASTGELU_STRIDES = [*addend_strides("D0", "D1"), stride("E")]


def product_job(
    options: argparse.Namespace, result: str, formula: Formula | None = None, addends: Sequence[str] = (), **style: Any
) -> Job:
    """`result` and `addends` are tensors' names. Each has its stride in the options."""
    m, n, k, target = options.M, options.N, options.K, current_target()
    dtype, (a_layout, b_layout) = list(DTYPES.values())[options.dtype], list(LAYOUTS.values())[options.layout]
    target.check_size(m * n * k)
    fill = Filler(options.init)

    def matrix(name: str, shape: tuple[int, int], layout: str = "row", interval: tuple[float, float] = UNIT) -> Array:
        step = leading_stride(name, shape, layout, getattr(options, f"Stride{name}"), may_repeat=name in addends)
        count = elements_spanned(shape, layout, step)
        target.check_size(count)
        return matrix_in(name, target.asarray(fill(count, dtype, interval)), shape, layout, step)

    a, b, e = matrix("A", (m, k), a_layout), matrix("B", (k, n), b_layout, CENTRED), matrix(result, (m, n))
    operands = [matrix(name, (m, n)) for name in addends]

    def expected() -> list[reference.Expected]:
        function = formula.__wrapped__ if formula else None
        return [reference.gemm.matmul(asnumpy(a), asnumpy(b), dtype, function, list(map(asnumpy, operands)))]

    return Job(
        DeviceGemm,
        DeviceGemm.make_argument(a, b, e, epilogue=formula(*operands) if formula else None),
        inputs={"A": a, "B": b, **dict(zip(addends, operands, strict=True))},
        outputs={result: e},
        first_contents={result: poison((m, n), dtype)},
        expected=expected,
        bytes=dtype.itemsize * (m * k + k * n + m * n + sum(m * n if x.strides[0] else n for x in operands)),
        flop=2 * m * n * k,
        **style,
    )


def gemm_job(options: argparse.Namespace) -> Job:
    if options.KBatch != 1:
        raise UsageError(f"KBatch is {options.KBatch}, but no instance splits K; give 1")
    return product_job(options, "C", time_width=10)


def fastgelu_job(options: argparse.Namespace) -> Job:
    return product_job(options, "E", epilogues.add_add_fastgelu, ["D0", "D1"], time_width=10, lists_declined=True)


def fastgelu_example(options: argparse.Namespace) -> int:
    m, n, k = (192, 256, 256) if current_target().chip.emulated else (3840, 4096, 4096)
    all_or_none(options, ["verify", "init", "time"], [1, 1, 0])
    all_or_none(options, [*"MNK", *(f"Stride{x}" for x in ("A", "B", "D0", "D1", "E"))], [m, n, k, k, k, 0, n, n])
    options.dtype = options.layout = 1
    return run_example(fastgelu_job(options), options)


PROFILERS = [
    profiler(
        "gemm",
        "profile C = A B",
        [*HEAD, REPEAT, *PRODUCT, stride("C"), size("KBatch", "parts into which K is split").optional(1)],
        gemm_job,
    ),
    profiler(
        "gemm_add_add_fastgelu",
        "profile E = FastGelu(A B + D0 + D1)",
        [*HEAD, TIME, *PRODUCT, *FASTGELU_STRIDES],
        fastgelu_job,
    ),
]
EXAMPLES = [
    Command(
        "gemm_add_add_fastgelu",
        "E = FastGelu(A B + D0 + D1) in f16, with A[m,k] B[n,k]. Give no arguments, the first three, or all. "
        "The defaults are 1 1 0 3840 4096 4096 4096 4096 0 4096 4096, with smaller sizes on the emulator.",
        [parameter.optional() for parameter in (VERIFY, INIT, TIME, *PRODUCT, *FASTGELU_STRIDES)],
        fastgelu_example,
    )
]

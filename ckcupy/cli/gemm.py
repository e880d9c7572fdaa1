"""ckProfiler's matrix products, and the example program."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy import epilogues
from ckcupy.cli.command import (
    LOG,
    REPEAT,
    TIME,
    VERIFY,
    Command,
    Parameter,
    UsageError,
    all_or_none,
    at_least,
    code,
    known_code,
    size,
)
from ckcupy.cli.data import CENTRED, DTYPES, INIT, UNIT, Filler
from ckcupy.cli.profiler import CHOOSING, Job, profiler, run_example
from ckcupy.formula.binding import Formula, epilogue
from ckcupy.functions.int4 import LARGEST, LEAST, pack_int4
from ckcupy.ops.gemm import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK
from ckcupy.ops.gemm.base import GemmOperation
from ckcupy.ops.gemm.buffers import leading_stride, matrix_in
from ckcupy.runtime.current import current_target
from ckcupy.runtime.target import Array

SEARCHED_K_BATCHES = 1, 2, 4, 8, 16, 32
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
PLAIN = [*HEAD, REPEAT, *PRODUCT, stride("C")]
FASTGELU_STRIDES = [*addend_strides("D0", "D1"), stride("E")]
K_BATCH = size("KBatch", "parts into which K is split").optional(1)

K_BATCH_OR_WARMUP = Parameter(
    "KBatch", help="parts into which K is split; if iters follows, the untimed launches instead", type=at_least(0)
).optional(1)
ANY_K_BATCH = Parameter("KBatch", help="parts into which K is split; 0 or less tries several")
COUNTS = [
    Parameter("warmup", help="untimed launches before the timed ones", type=at_least(0)).optional(),
    size("iters", "timed launches").optional(),
]
UNIVERSAL_DTYPE = known_code(
    "dtype",
    dict(enumerate(DTYPES)),
    dict(enumerate(["f8 x f16", "f16 x f8", "f16 computed in f8", "f8 to bf16", "f16 x int4", "bf16 x int4"], 4)),
)
ROTATING = Parameter("rotatingMB", help="if not 0, L2 is flushed before each launch", type=at_least(0)).optional()


def product_job(
    options: argparse.Namespace,
    formula: Formula | None = None,
    addends: Sequence[str] = (),
    scalars: Sequence[float] = (),
    result: str = "C",
    **style: Any,
) -> Job:
    """Returns a GEMM's job. `result` and `addends` name tensors; one with no stride in the options is a row."""
    m, n, k, target = options.M, options.N, options.K, current_target()
    dtype, (a_layout, b_layout) = list(DTYPES.values())[options.dtype], list(LAYOUTS.values())[options.layout]
    count, fill = getattr(options, "BatchCount", 1), Filler(options.init)
    target.check_size(count * m * n * k)

    def matrix(name: str, shape: tuple[int, int], layout: str = "row") -> Array:
        step = leading_stride(name, shape, layout, getattr(options, f"Stride{name}", 0), may_repeat=name in addends)
        elements = count * shape[layout == "col"] * step or n
        target.check_size(elements)
        buffer = target.asarray(fill(elements, dtype, CENTRED if name in ("B", "C0") else UNIT))
        return matrix_in(name, buffer, (count, *shape) if "BatchCount" in options else shape, layout, step)

    a, b, e = matrix("A", (m, k), a_layout), matrix("B", (k, n), b_layout), matrix(result, (m, n))
    operands = [matrix(name, (m, n)) for name in addends]

    factors = (pack_int4(a), pack_int4(b.T).T) if getattr(options, "packs", False) else (a, b)
    splits = getattr(options, "KBatch", 1)
    return Job(
        DeviceGemm,
        DeviceGemm.make_argument(factors[0], factors[1], e, epilogue=formula(*operands, *scalars) if formula else None),
        inputs={"A": a, "B": b, **dict(zip(addends, operands, strict=True))},
        outputs={result: e},
        instances=split_instances(DeviceGemm, [splits]) if splits > 1 else (),
        **style,
    )


def gemm_job(options: argparse.Namespace) -> Job:
    """Reads both of ckProfiler's forms: one number after the strides is KBatch, and two are the counts of launches."""
    if options.iters is not None:
        options.warmup, options.KBatch = options.KBatch, 1
    elif options.KBatch < 1:
        raise UsageError("KBatch is 0; give 1 or more, or give both warmup and iters")
    return product_job(options, time_width=10)


def universal_job(options: argparse.Namespace) -> Job:
    if options.warmup is not None and options.iters is None:
        raise UsageError("iters is missing; give warmup, iters and perhaps rotatingMB, or none of them")
    job = product_job(options, time_width=10)
    return job if options.KBatch > 0 else replace(job, instances=split_instances(DeviceGemm, SEARCHED_K_BATCHES))


def split_instances(operation: type[GemmOperation[Any]], k_batches: Iterable[int]) -> list[GemmOperation[Any]]:
    """Returns each instance that has a tile, with K split into each of those numbers of parts."""
    return [op.retuned(k_batch=parts) for op in operation.instances() if op.tile for parts in k_batches]


def bias_2d_job(options: argparse.Namespace) -> Job:
    options.StrideC0 = options.StrideC
    return product_job(options, epilogues.bilinear, ["C0"], [options.alpha, options.beta])


def stream_k_job(options: argparse.Namespace) -> Job:
    a_layout, b_layout = LAYOUTS[list(LAYOUTS)[options.layout]]
    m, n, k = options.M, options.N, options.K
    heading = [f"Best Perf for datatype = {list(DTYPES)[options.dtype]}"]
    heading += [f"{x}Layout =  {'Row' if y == 'row' else 'Column'}Major" for x, y in (("A", a_layout), ("B", b_layout))]
    heading += [f"M = {m} N = {n} K = {k}"]
    for name, shape, layout in (("A", (m, k), a_layout), ("B", (k, n), b_layout), ("C", (m, n), "row")):
        step = leading_stride(name, shape, layout, getattr(options, f"Stride{name}") or -1)
        setattr(options, f"Stride{name}", step)
        heading.append(f"Stride{name} = {step}")
    job = product_job(options, time_width=10, lists_declined=True, best_heading=" ".join([*heading, ":"]))
    instances = [op.retuned(num_sk_blocks=options.num_sk_blocks) for op in DeviceGemmStreamK.instances()]
    return replace(job, operation=DeviceGemmStreamK, instances=instances)


def fastgelu_job(options: argparse.Namespace, formula: Formula = epilogues.add_add_fastgelu) -> Job:
    return product_job(options, formula, ["D0", "D1"], result="E", time_width=10, lists_declined=True)


@epilogue
def add_add_fastgelu_int4(acc: Any, d0: Any, d1: Any) -> Any:
    return np.clip(epilogues.add_add_fastgelu.__wrapped__(acc, d0, d1), LEAST, LARGEST)


def fastgelu_example(options: argparse.Namespace) -> int:
    m, n, k = (192, 256, 256) if current_target().chip.emulated else (3840, 4096, 4096)
    all_or_none(options, ["verify", "init", "time"], [1, 1, 0])
    all_or_none(options, [*"MNK", *(f"Stride{x}" for x in ("A", "B", "D0", "D1", "E"))], [m, n, k, k, k, 0, n, n])
    options.packs = options.type == "int4"
    options.dtype, options.layout = list(DTYPES).index("int8" if options.packs else options.type), 1
    formula = add_add_fastgelu_int4 if options.packs else epilogues.add_add_fastgelu
    return run_example(fastgelu_job(options, formula), options)


SCALES = [
    Parameter(name, help=f"the factor of {term}", type=float) for name, term in (("alpha", "A B"), ("beta", "C0"))
]
SK_BLOCKS = Parameter(
    "num_sk_blocks", help="the shares into which K steps are cut; 0xffffffff or none: automatic", type=at_least(0)
)
PROFILERS = [
    profiler("gemm", "profile C = A B", [*PLAIN, K_BATCH_OR_WARMUP, COUNTS[1]], gemm_job),
    profiler(
        "gemm_universal",
        "profile C = A B, with K split",
        [UNIVERSAL_DTYPE, *HEAD[1:], TIME, *PRODUCT, stride("C"), ANY_K_BATCH, *COUNTS, ROTATING, *CHOOSING],
        universal_job,
    ),
    profiler("gemm_bias_2d", "profile C = alpha A B + beta C0", [*PLAIN, *SCALES, K_BATCH], bias_2d_job),
    profiler(
        "gemm_bias_relu",
        "profile C = relu(A B + bias)",
        [*PLAIN, K_BATCH],
        lambda options: product_job(options, epilogues.bias_relu, ["bias"]),
    ),
    profiler(
        "gemm_bias_relu_add",
        "profile C = relu(A B + bias) + C1",
        [*PLAIN, *addend_strides("C1"), K_BATCH],
        lambda options: product_job(options, epilogues.bias_relu_add, ["bias", "C1"]),
    ),
    profiler(
        "batched_gemm",
        "profile C[i] = A[i] B[i]",
        [*PLAIN, size("BatchCount", "products")],
        lambda options: replace(product_job(options), operation=DeviceBatchedGemm),
    ),
    profiler(
        "gemm_streamk",
        "profile C = A B by stream-K; a stride of 0 means packed, too",
        [*HEAD, TIME, *PRODUCT, stride("C"), SK_BLOCKS.optional()],
        stream_k_job,
    ),
    profiler(
        "gemm_add_add_fastgelu",
        "profile E = FastGelu(A B + D0 + D1)",
        [*HEAD, TIME, *PRODUCT, *FASTGELU_STRIDES],
        fastgelu_job,
    ),
]
EXAMPLE_TYPE = Parameter(
    "--dtype",
    help="the type of all tensors (default: f16). With int4, A and B are packed, and E is int8, clipped to -8..7",
    type=str,
    choices=[*DTYPES, "int4"],
    default="f16",
    dest="type",
)
EXAMPLES = [
    Command(
        "gemm_add_add_fastgelu",
        "E = FastGelu(A B + D0 + D1), with A[m,k] B[n,k]. Give no arguments, the first three, or all. "
        "The defaults are 1 1 0 3840 4096 4096 4096 4096 0 4096 4096, with smaller sizes on the emulator.",
        [*(parameter.optional() for parameter in (VERIFY, INIT, TIME, *PRODUCT, *FASTGELU_STRIDES)), EXAMPLE_TYPE],
        fastgelu_example,
    )
]

"""ckProfiler's contractions, in which M, N and K each have several axes."""

import argparse
import math
import string
from collections.abc import Sequence
from functools import partial
from typing import Any

from ckcupy import epilogues
from ckcupy.cli.command import LOG, TIME, VERIFY, Parameter, UsageError, at_least, code
from ckcupy.cli.data import CENTRED, INIT, UNIT, Filler
from ckcupy.cli.gemm import LAYOUTS
from ckcupy.cli.profiler import Job, profiler
from ckcupy.formula.binding import epilogue
from ckcupy.functions.contractions import einsum
from ckcupy.functions.dispatch import call_of
from ckcupy.ops.base import Argument
from ckcupy.ops.gemm import DeviceBatchedGemm, DeviceGemm
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, DType
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor, packed_strides

DTYPES: dict[str, DType] = {"f32": F32, "f64": F64, "f16": F16, "bf16": BF16}  # in the order of their codes
MAX_RANK = 6


@epilogue
def scaled(acc: Any, alpha: Any) -> Any:
    return alpha * acc


def contraction_job(options: argparse.Namespace, names: str) -> Job:
    """Returns the job of a contraction whose tensors have those names: A, B, perhaps D, and E."""
    dtype, rank, target, fill = _dtype(options), options.ndim, current_target(), Filler(options.init)
    (m, n, k), given_strides = _sizes(options.sizes, rank, names)
    a_layout, b_layout = list(LAYOUTS.values())[options.layout]
    target.check_size(math.prod(m + n + k))

    def tensor(name: str, rows: Shape, columns: Shape, is_row_major: bool = True) -> Array:
        axes = tuple(range(2 * rank))
        order = axes if is_row_major else axes[rank:] + axes[:rank]
        strides = given_strides.get(name) or packed_strides(rows + columns, order)
        elements = Tensor(name, 0, dtype, rows + columns, strides).span[1] // dtype.itemsize
        target.check_size(elements)
        buffer = target.asarray(fill(elements, dtype, CENTRED if name == "B" else UNIT))
        return target.view(buffer, rows + columns, tuple(step * dtype.itemsize for step in strides), dtype)

    inputs = {"A": tensor("A", m, k, a_layout == "row"), "B": tensor("B", n, k, b_layout == "col")}
    inputs |= {"D": tensor("D", m, n)} if "D" in names else {}
    e = tensor("E", m, n)
    formula = epilogues.bilinear(inputs["D"], options.alpha, options.beta) if "D" in names else scaled(options.alpha)
    m_indices, n_indices, k_indices = (string.ascii_letters[side * rank :][:rank] for side in range(3))
    subscripts = f"{m_indices}{k_indices},{n_indices}{k_indices}->{m_indices}{n_indices}"
    argument = Argument.of(call_of(einsum, (subscripts, inputs["A"], inputs["B"]), {"out": e, "epilogue": formula})[0])
    return Job(DeviceBatchedGemm if argument.problem.is_batched else DeviceGemm, argument, inputs, {"E": e})


def _dtype(options: argparse.Namespace) -> DType:
    name, compute = (list(DTYPES)[number] for number in (options.dtype, options.compute))
    if compute not in (name, "f64" if name == "f64" else "f32"):
        raise UsageError(f"compute is {compute}, but {name} is multiplied in its own type, and summed in f32 or f64")
    return DTYPES[name]


def _sizes(numbers: Sequence[int], rank: int, names: str) -> tuple[list[Shape], dict[str, Shape]]:
    """Returns the lengths of M's, N's and K's axes, and each tensor's strides if they are given."""
    lengths, strides = numbers[: 3 * rank], numbers[3 * rank :]
    if len(lengths) < 3 * rank or 0 in lengths or len(strides) not in (0, 2 * rank * len(names)):
        raise UsageError(
            f"ndim is {rank}, and {len(numbers)} sizes follow; give {3 * rank} positive lengths, and then either no "
            f"strides or {2 * rank} for each of {', '.join(names)}"
        )
    return _in_groups(lengths, rank), dict(zip(names, _in_groups(strides, 2 * rank), strict=False))


def _in_groups(numbers: Sequence[int], size: int) -> list[Shape]:
    return [tuple(numbers[start : start + size]) for start in range(0, len(numbers), size)]


HEAD = [
    code("dtype", list(DTYPES)),
    code("compute", list(DTYPES)),
    Parameter("ndim", help="the axes that each of M, N and K has", choices=range(1, MAX_RANK + 1), metavar="ndim"),
    code("layout", list(LAYOUTS)),
    *(VERIFY, INIT, LOG, TIME),
    Parameter("alpha", help="the factor of A B", type=float),
]
BETA = Parameter("beta", help="the factor of D", type=float)
SIZES = Parameter(
    "sizes",
    help="the lengths of M's, N's and K's axes; then perhaps the strides of A[m,k], B[n,k], any D[m,n], and E[m,n]",
    type=at_least(0),
    nargs="+",
)
PROFILERS = [
    profiler(
        "contraction_bilinear",
        "profile E = alpha A B + beta D, over several axes",
        [*HEAD, BETA, SIZES],
        partial(contraction_job, names="ABDE"),
    ),
    profiler(
        "contraction_scale",
        "profile E = alpha A B, over several axes",
        [*HEAD, SIZES],
        partial(contraction_job, names="ABE"),
    ),
]

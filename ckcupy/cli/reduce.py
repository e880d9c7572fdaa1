"""ckProfiler's `reduce`, and the two-call example."""

import argparse
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckcupy import reference
from ckcupy.cli.command import REPEAT, TIME, VERIFY, Command, Parameter, UsageError, all_or_none, numbered, size
from ckcupy.cli.data import poison
from ckcupy.cli.profiler import Job, profiler, report, stream_config
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.reference import Expected
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16, F32, F64, I64, DType
from ckcupy.runtime.host import asnumpy

OPS = {
    "ADD": "sum",
    "MUL": "prod",
    "MIN": "min",
    "MAX": "max",
    "AMAX": "absmax",
    "AVG": "mean",
    "NORM1": "norm1",
    "NORM2": "norm2",
}
TYPE_CODES = "f16", "f32", "int32", "int8", "int8x4", "bf16", "f64"


def integer_list(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def scales(text: str) -> tuple[float, float]:
    alpha, beta = map(float, text.split(","))
    return alpha, beta


def flag(*names: str, help: str, dest: str, count: int = 2, default: int | None = 0) -> Parameter:
    return Parameter(*names, help=help, dest=dest, choices=range(count), default=default)


FLAGS = [
    Parameter(
        "-D",
        "--inLengths",
        help="the input's lengths, as 64,4,280,82",
        type=integer_list,
        required=True,
        dest="lengths",
    ),
    Parameter(
        "-R",
        "--toReduceDims",
        "--reduceDims",
        help="the axes to reduce, as 0,2",
        type=integer_list,
        required=True,
        dest="axes",
    ),
    flag(
        "-O",
        "--reduceOp",
        help=numbered(OPS) + ". MUL takes only the data's signs, lest it overflow",
        dest="op",
        count=len(OPS),
    ),
    flag(
        "-C",
        "--compType",
        help=numbered(TYPE_CODES) + ". Sums are at least f32; 6 widens them",
        dest="sums",
        count=7,
        default=None,
    ),
    flag("-W", "--outType", help="as in ckProfiler, it has no effect", dest="out_type", count=7, default=None),
    flag("-N", "--nanOpt", help="1: a NaN wins a MIN, MAX or AMAX", dest="propagate_nan"),
    flag("-I", "--indicesOpt", help="1: a MIN, MAX or AMAX gives indices too", dest="indices"),
    Parameter("-S", "--scales", help="alpha,beta (default: 1,0)", type=scales, default=(1.0, 0.0)),
    Parameter("--half", help="f16 data, not f32", action="store_true"),
    Parameter("--double", help="f64 data, not f32", action="store_true"),
    flag("-v", "--verify", help="1: compare each result with float64", dest="verify"),
    flag("-l", "--log", help="1: print the tensors", dest="log"),
    flag("-o", "--dumpout", help="1: write the tensors and the reference, raw, to dump_*.bin", dest="dump"),
    Parameter("init", help="0: ones; 1: integers from -5 to 4; any other: integers from 1 to 4"),
    REPEAT,
]


def check_lengths(lengths: Sequence[int]) -> None:
    if min(lengths) < 1:
        raise UsageError(f"the lengths are {list(lengths)}; each must be 1 or more")
    current_target().check_size(math.prod(lengths))


def read_flags(options: argparse.Namespace) -> tuple[DType, Any]:
    """Checks them, and returns the data's type, and the `pre` formula that gives -C's sums."""
    shape, axes = options.lengths, options.axes
    check_lengths(shape)
    if not set(axes) <= set(range(len(shape))):
        raise UsageError(f"the axes are {axes}, but with {len(shape)} lengths they must lie in 0..{len(shape) - 1}")
    if options.half and options.double:
        raise UsageError("--half and --double are both given; give one")
    if options.sums is not None and "int" in TYPE_CODES[options.sums]:
        raise UsageError(
            f"-C is {TYPE_CODES[options.sums]}, which cannot hold a sum of floats; it may only widen the sum"
        )
    widen = (lambda term: term.astype(F64)) if options.sums == TYPE_CODES.index("f64") else None
    return F16 if options.half else F64 if options.double else F32, widen


def integer_range(init: int) -> tuple[int, int]:
    return {0: (1, 2), 1: (-5, 5)}.get(init, (1, 5))


def reduce_job(options: argparse.Namespace) -> Job:
    target, shape, axes, op = current_target(), options.lengths, options.axes, list(OPS.values())[options.op]
    (dtype, widen), (alpha, beta), (low, high) = read_flags(options), options.scales, integer_range(options.init)
    random, out_shape = np.random.default_rng(0), tuple(n for axis, n in enumerate(shape) if axis not in axes)
    host = random.integers(low, high, shape, np.int8)
    host = (np.where(host < 0, -1, 1) if op == "prod" else host).astype(dtype)
    x, outputs = target.asarray(host), {"out": target.asarray(np.asarray(random.integers(low, high, out_shape), dtype))}
    if options.indices:
        outputs["indices"] = target.empty(out_shape, I64)
    argument = DeviceReduce.make_argument(
        *(x, tuple(outputs.values()) if options.indices else outputs["out"], op, axes),
        alpha=alpha,
        beta=beta,
        propagate_nan=options.propagate_nan,
        pre=widen,
    )

    return Job(DeviceReduce, argument, {"in": x}, outputs, shows_flop=False, names_best=False)


def two_call_example(options: argparse.Namespace) -> int:
    target = current_target()
    all_or_none(options, ["verify", "init", "time"], [1, 2, 1])
    all_or_none(options, LENGTHS, [4, 20, 10, 4, 128] if target.chip.emulated else [64, 320, 80, 4, 128])
    shape = tuple(getattr(options, name) for name in LENGTHS)
    check_lengths(shape)
    host = _two_call_data(shape, options.init, F16)
    x, squares, out = target.asarray(host), target.empty(shape[:4], F32), target.asarray(poison(shape[:3], F16))
    arguments = [
        DeviceReduce.make_argument(x, squares, "sum", 4, pre=np.square),
        DeviceReduce.make_argument(squares, out, "sum", 3, epilogue=np.sqrt),
    ]
    ops = [DeviceReduce.choose(argument.problem, target.chip) for argument in arguments]
    config = stream_config(options, emulated=target.chip.emulated)
    milliseconds = sum(op.run(argument, config) for op, argument in zip(ops, arguments, strict=True))
    gb_per_s = milliseconds and (x.nbytes + out.nbytes) / 1e6 / milliseconds
    print(f"Perf: {milliseconds:.6g} ms, {gb_per_s:.6g} GB/s, {ops[0].name} => {ops[1].name}")
    if not options.verify:
        return 0

    def part(slabs: slice) -> Expected:
        return Expected(reference.reduce.reduced(reference.reduce.exactly(host[slabs], F16), "norm2", (3, 4)), F16)

    report("out", found := Expected.by_parts(part, len(host)).compare(asnumpy(out)))
    return int(found.wrong > 0)


def _two_call_data(shape: tuple[int, ...], init: int, dtype: DType) -> NDArray[Any]:
    """Returns the example's input, which is made in slices so that no wider copy of the whole is needed."""
    random, data = np.random.default_rng(0), np.full(shape, init == 1, dtype)
    for slab in data if init not in (0, 1) else ():
        slab[...] = random.integers(-5, 5, slab.shape, np.int8) if init == 2 else random.uniform(-5, 5, slab.shape)
    return data


LENGTHS = [f"L{axis}" for axis in range(5)]
PROFILERS = [profiler("reduce", "profile out = alpha * op(in) + beta * out, over any axes", FLAGS, reduce_job)]
EXAMPLES = [
    Command(
        "reduce_two_call",
        "The 2-norm of an f16 tensor over axes 3 and 4, in two calls with f32 between them. Give no arguments, the "
        "first three, or all. The defaults are 1 2 1 64 320 80 4 128, with smaller sizes on the emulator.",
        [
            VERIFY.optional(),
            Parameter(
                "init", help="0: zeros; 1: ones; 2: integers from -5 to 4; any other: uniform in -5..5"
            ).optional(),
            TIME.optional(),
            *(size(name, f"the length of axis {axis}").optional() for axis, name in enumerate(LENGTHS)),
        ],
        two_call_example,
    )
]

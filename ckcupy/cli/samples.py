"""The small problems that `compile` and `selftest` work through: each instruction, loader, scheduler and operation."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import ckcupy as ck
from ckcupy.cli.command import Parameter, UsageError
from ckcupy.cli.data import CENTRED, Filler
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32, I64, DType
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape

M, N, K = 264, 200, 416  # several tiles and steps, the last of each cut short
IMAGES = 2, 17, 15, 64


class Sample(NamedTuple):
    name: str
    operation: type[DeviceOperation[Any]]
    argument: Callable[[], Argument[Any]]
    first: str = ""  # the sample's own instance is the first that takes it and has this in its name
    is_for_all: bool = False  # if not, it gets only those other instances that no sample before it has had
    is_extra: bool = False  # it combines parts that others have, so --sample takes it only by name


class Case(NamedTuple):
    sample: str
    argument: Argument[Any]
    instances: list[DeviceOperation[Any]]


def _array(shape: Shape, dtype: DType = F16) -> Array:
    return current_target().asarray(Filler(init=2, seed=shape)(shape, dtype, CENTRED))


def _gemm(dtype: DType, m: int = M, k: int = K, batch: Shape = (), *, is_k_major: bool = True) -> Argument[Any]:
    result = I32 if dtype == I8 else dtype
    formula = ck.epilogues.add_add_fastgelu if dtype in (F16, BF16) else ck.epilogues.bias_add_relu
    a, b = (_array((*batch, n, k), dtype) if is_k_major else _array((k, n), dtype).T for n in (m, N))
    epilogue = formula(_array((N,), result), _array((m, N), result))
    return ck.DeviceGemm.make_argument(a, b.swapaxes(-1, -2), _array((*batch, m, N), result), epilogue=epilogue)


def _int4() -> Argument[Any]:
    a, b = (ck.pack_int4(_array((n, K), I8)) for n in (M, N))
    return ck.DeviceGemm.make_argument(a, b.T, _array((M, N), I32))


def _conv(dtype: DType = F16, channels: int = 64, groups: int = 1, **options: Any) -> Argument[Any]:
    x, w = _array((*IMAGES[:3], channels), dtype), _array((64, 3, 3, channels // groups), dtype)
    result = I32 if dtype == I8 else dtype
    epilogue, out = ck.epilogues.bias_relu(_array((64,), result)), _array(IMAGES, result)
    return ck.DeviceConv2dFwd.make_argument(x, w, out, padding=1, groups=groups, epilogue=epilogue, **options)


def _backward(dtype: DType = F16, groups: int = 1) -> Argument[Any]:
    dy, w = _array((2, 9, 8, 64), dtype), _array((64, 3, 3, 64 // groups), dtype)
    out = _array(IMAGES, I32 if dtype == I8 else dtype)
    return ck.DeviceConv2dBwdData.make_argument(dy, w, out, stride=2, padding=1, groups=groups)


def _reduce(op: str, axis: int, *results: DType) -> Argument[Any]:
    x = _array((72, 1031))
    outs = tuple(_array((x.shape[1 - axis],), dtype) for dtype in results)
    return ck.DeviceReduce.make_argument(x, outs if outs[1:] else outs[0], op, axis)


def _pool(op: str, *results: DType) -> Argument[Any]:
    outs = tuple(_array((2, 9, 8, 64), dtype) for dtype in results)
    return ck.DevicePool2dFwd.make_argument(
        _array(IMAGES), outs if outs[1:] else outs[0], 3, stride=2, padding=1, op=op
    )


def _permute() -> Argument[Any]:
    return ck.DevicePermute.make_argument(_array((M, N)).T, _array((N, M), BF16))


def _tile_copy() -> Argument[Any]:
    return ck.DeviceTileCopy.make_argument(_array((M, N)), _array((M, N)))


def _softmax(length: int, *, log: bool = False) -> Argument[Any]:
    return ck.DeviceSoftmax.make_argument(_array((5, length)), _array((5, length)), log=log)


def _norm(op: str, length: int, dtype: DType = F16) -> Argument[Any]:
    x, out, weight = (_array(shape, dtype) for shape in [(5, length), (5, length), (length,)])
    return ck.DeviceNormalization.make_argument(x, out, weight, op=op)


def _in_types(
    name: str, operation: type[DeviceOperation[Any]], argument: Callable[[DType], Argument[Any]], first: str = ""
) -> list[Sample]:
    return [Sample(f"{name} {x}", operation, partial(argument, x), first, is_extra=x != F16) for x in (F16, I8, F64)]


SAMPLES = [
    *(Sample(f"gemm {x}", ck.DeviceGemm, partial(_gemm, x), is_for_all=x != BF16) for x in (F16, BF16, I8, F32, F64)),
    Sample("gemm int4", ck.DeviceGemm, _int4),
    Sample("gemm plain", ck.DeviceGemm, partial(_gemm, F32), "fma"),
    Sample("gemm transposed", ck.DeviceGemm, partial(_gemm, F16, is_k_major=False)),
    Sample("gemm unaligned", ck.DeviceGemm, partial(_gemm, F16, k=K - 1), "ma_64x64"),
    Sample("gemm vector", ck.DeviceGemm, partial(_gemm, F16, m=1), "direct"),
    *_in_types("batched", ck.DeviceBatchedGemm, partial(_gemm, m=40, batch=(3,)), "ma_32"),
    *_in_types("stream-K", ck.DeviceGemmStreamK, partial(_gemm, k=4 * K)),
    Sample("stream-K atomic", ck.DeviceGemmStreamK, partial(_gemm, F16, k=4 * K), "atomic"),
    *_in_types("conv", ck.DeviceConv2dFwd, _conv),
    Sample("conv 3 channels", ck.DeviceConv2dFwd, partial(_conv, channels=3)),
    Sample("conv depthwise", ck.DeviceConv2dFwd, partial(_conv, groups=64), "direct"),
    Sample("conv atomic", ck.DeviceConv2dFwd, partial(_conv, accumulate=True), "atomic"),
    *_in_types("backward", ck.DeviceConv2dBwdData, _backward, "ma_64"),
    Sample("backward depthwise", ck.DeviceConv2dBwdData, partial(_backward, groups=64), "direct", is_extra=True),
    Sample("reduce mean", ck.DeviceReduce, partial(_reduce, "mean", 0, F16), "threadwise"),
    Sample("reduce max", ck.DeviceReduce, partial(_reduce, "max", 1, F16, I64), "blockwise"),
    Sample("reduce norm2", ck.DeviceReduce, partial(_reduce, "norm2", 1, F16), "two_call"),
    Sample("reduce sum", ck.DeviceReduce, partial(_reduce, "sum", 0, F32), "atomic"),
    Sample("pool max", ck.DevicePool2dFwd, partial(_pool, "max", F16, I64)),
    Sample("pool avg", ck.DevicePool2dFwd, partial(_pool, "avg", F16)),
    *(Sample(f"permute {x}", ck.DevicePermute, _permute, x) for x in ("direct", "registers", "shared")),
    Sample("tile copy", ck.DeviceTileCopy, _tile_copy),
    Sample("softmax", ck.DeviceSoftmax, partial(_softmax, 1000)),
    Sample("softmax, long", ck.DeviceSoftmax, partial(_softmax, 70_000, log=True)),
    Sample("norm", ck.DeviceNormalization, partial(_norm, "rms_norm", 1000, F32)),
    Sample("norm, long", ck.DeviceNormalization, partial(_norm, "layer_norm", 70_000)),
]
CHOICE = [
    Parameter("--sample", help="take one instance for each kind of problem, not all", action="store_true"),
    Parameter("--only", help="take the problems whose names start so, as gemm", type=str, nargs="+", metavar="NAME"),
]


def cases(chip: Chip, options: argparse.Namespace) -> Iterator[Case]:
    """As `CHOICE` says. The arguments are on the current target, which need not be that chip."""
    for start in options.only or ():
        if not any(sample.name.startswith(start) for sample in SAMPLES):
            names = ", ".join(dict.fromkeys(sample.name.split()[0].rstrip(",") for sample in SAMPLES))
            raise UsageError(f"--only is {start!r}, and no problem's name starts so; try {names}")
    seen: set[DeviceOperation[Any]] = set()
    for sample in SAMPLES:
        if not _is_wanted(sample, options):
            continue
        argument = sample.argument()
        able = [op for op in sample.operation.instances_for(chip) if not op.unsupported_reason(argument.problem, chip)]
        own = [op for op in able if sample.first in op.name][:1]
        others = [] if options.sample else [op for op in able if sample.is_for_all or op not in seen]
        instances = list(dict.fromkeys(own + others))
        seen.update(instances)
        yield Case(sample.name, argument, instances)


def _is_wanted(sample: Sample, options: argparse.Namespace) -> bool:
    if options.only:
        return sample.name.startswith(tuple(options.only))
    return not (options.sample and sample.is_extra)

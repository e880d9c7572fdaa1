"""The kernels compile for real chips. Nothing here is run."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.chips import named_chip
from ckcupy.runtime.dtypes import BF16
from tests.kernels.toolchains import clang, hiprtc, nvrtc
from tests.support import COLUMNS, Layout, place, sample

TOOLCHAINS = {
    "gfx90a-clang14": clang(14),
    "gfx90a-hiprtc": hiprtc,
    "gfx942-clang22": clang(22),
    "sm_80-nvrtc": nvrtc,
    "sm_90a-nvrtc": nvrtc,
}


def compiled(toolchain, op, argument):
    chip = named_chip(toolchain.partition("-")[0])
    assert not op.objection(argument.problem, chip)
    return [TOOLCHAINS[toolchain](launch.source(chip), chip) for launch in op.launches(argument.problem, chip)]


def instances(operation):
    for toolchain in TOOLCHAINS:
        for op in operation.instances_for(named_chip(toolchain.partition("-")[0])):
            if not toolchain.startswith("sm_90") or op not in operation.instances_for(named_chip("sm_80")):
                yield pytest.param(toolchain, op, id=f"{toolchain}-{op}")


@pytest.mark.parametrize(("toolchain", "op"), [*instances(ck.DeviceGemm), *instances(ck.DeviceGemmStreamK)])
def test_every_gemm_instance_fits_its_registers(emulator, toolchain, op):
    for dtype in ("f2", "i1", "f4", "f8")[2 * (op.method == "fma") :]:
        a = sample((8 if op.method == "direct" else 256, 1024), dtype)
        e = np.empty((len(a), len(a)), dtype)
        formula = ck.epilogues.add_add_fastgelu if dtype == "f2" else ck.epilogues.bias_add_relu
        argument = ck.DeviceGemm.make_argument(a, a.T, e, epilogue=formula(e[0].copy(), e.copy()))
        if not op.objection(argument.problem, named_chip(toolchain.partition("-")[0])):
            builds = compiled(toolchain, op, argument)
            assert {build.spilled_bytes for build in builds} == {0}
            assert ("v_mfma" in builds[0].text) == (toolchain.startswith("gfx") and op.method in ("mma", None))
            return
    pytest.fail("it takes none of the types")


@ck.epilogue
def library_calls(acc, column, mask, count):
    return np.where(mask, np.tanh(acc) ** column, ck.activations.gelu(acc.astype("f8"))) + count // 3


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
@pytest.mark.parametrize(("dtype", "layout"), [(BF16, COLUMNS), ("f2", Layout(offset=1)), ("i1", COLUMNS)], ids=str)
def test_other_types_loaders_and_formulas(emulator, toolchain, dtype, layout):
    a, e = place(sample((64, 64), dtype), layout), sample((64, 64), "f4")
    argument = ck.DeviceGemm.make_argument(a, a, e, epilogue=library_calls(e[:, :1].copy(), e > 0, 7))
    assert compiled(
        toolchain, ck.DeviceGemm.choose(argument.problem, named_chip(toolchain.partition("-")[0])), argument
    )


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_convolutions(emulator, toolchain):
    chip, forward, backward = named_chip(toolchain.partition("-")[0]), ck.DeviceConv2dFwd, ck.DeviceConv2dBwdData
    image, y = np.empty((16, 112, 112, 3), "f2"), np.empty((16, 56, 56, 64), "f2")
    first, w, options = np.empty((64, 7, 7, 3), "f2"), np.empty((64, 3, 3, 64), "f2"), {"padding": "same"}
    for op, argument in [
        (forward(), forward.make_argument(y, w, y.copy(), epilogue=ck.epilogues.bias_relu(w[0, 0, 0]), **options)),
        (forward(), forward.make_argument(image, first, y, stride=2, **options)),
        (forward(), forward.make_argument(y, w[..., :1].copy(), y.copy(), groups=64, **options)),
        (forward(strategy="atomic"), forward.make_argument(y, w, y.copy(), accumulate=True, **options)),
        (backward(), backward.make_argument(y[:, :28, :28], w[:, :1, :2], y.copy(), stride=2)),
    ]:
        assert {build.spilled_bytes for build in compiled(toolchain, op, argument)} == {0}, (chip, op)


def memory_bound_cases():
    x, image = sample((64, 1031)), sample((2, 16, 16, 64))
    row, column, pooled = np.empty(1031, "f4"), np.empty(64, "f2"), np.empty((2, 7, 7, 64), "f2")
    reduce, pool, permute = ck.DeviceReduce, ck.DevicePool2dFwd, ck.DevicePermute
    yield reduce(method="threadwise"), reduce.make_argument(x[:4], row, "mean", 0, beta=1)
    yield reduce(method="blockwise"), reduce.make_argument(x, (column, column.astype("i8")), "max", 1)
    yield reduce(method="multiblock_two_call"), reduce.make_argument(image, column, "min", (0, 1, 2))
    yield reduce(method="multiblock_atomic"), reduce.make_argument(x, row, "sum", 0)
    yield pool(), pool.make_argument(image, (pooled, pooled.astype("i8")), 3, stride=2)
    yield pool(), pool.make_argument(image, pooled, 3, stride=2, op="avg")
    for op in permute.instances():
        yield op, permute.make_argument(image.T, np.empty(image.shape[::-1], BF16))
    yield ck.DeviceSoftmax(method="block"), ck.DeviceSoftmax.make_argument(image, image, (2, 3))
    yield ck.DeviceNormalization(), ck.DeviceNormalization.make_argument(x, x, x[0].copy(), x[1].copy())
    yield ck.DeviceTileCopy(), ck.DeviceTileCopy.make_argument(x, x.copy())


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_reductions_pooling_and_copies(emulator, toolchain):
    for op, argument in memory_bound_cases():
        assert {build.spilled_bytes for build in compiled(toolchain, op, argument)} == {0}, op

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


@pytest.mark.parametrize(("toolchain", "op"), list(instances(ck.DeviceGemm)))
def test_every_gemm_instance_fits_its_registers(emulator, toolchain, op):
    a = sample((256, 256), "f4" if op.method == "fma" else "f2")
    formula = ck.epilogues.bias_add_relu if op.method == "fma" else ck.epilogues.add_add_fastgelu
    argument = ck.DeviceGemm.make_argument(a, a.T, a.copy(), epilogue=formula(a[0], a))
    [build] = compiled(toolchain, op, argument)
    assert build.spilled_bytes == 0
    assert ("v_mfma" in build.text) == (toolchain.startswith("gfx") and op.method == "mma")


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

"""What real compilers make of the kernels. Nothing here is run. .ci/run compiles a sample of every operation."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.support import COLUMNS, Layout, place, planned_launches, sample, toolchain_or_skip


def default_build(tools, a, b, e, epilogue):
    return tools.build(planned_launches(tools.chip, ck.matmul, a, b, out=e, epilogue=epilogue)[0])


@ck.epilogue
def library_calls(acc, column, mask, count):
    return np.where(mask, np.tanh(acc) ** column, ck.activations.gelu(acc.astype("f8"))) + count // 3


@pytest.mark.sampled(3)
@pytest.mark.parametrize("chip_and_compiler", ["gfx90a hiprtc", "sm_80 nvrtc"])
@pytest.mark.parametrize(("dtype", "layout"), [(BF16, COLUMNS), ("f2", Layout(offset=1))], ids=str)
def test_a_formula_finds_the_math_library(emulator, chip_and_compiler, dtype, layout):
    a, e = place(sample((64, 64), dtype), layout), sample((64, 64), "f4")
    tools = toolchain_or_skip(*chip_and_compiler.split())
    assert default_build(tools, a, a, e, library_calls(e[:, :1].copy(), e > 0, 7)).matrix_instructions

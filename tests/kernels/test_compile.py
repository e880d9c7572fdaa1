"""What real compilers make of the kernels. Nothing here is run. .ci/run compiles a sample of every operation."""

import re

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.support import COLUMNS, Layout, place, sample, toolchain_or_skip


def default_build(tools, a, b, e, epilogue=None):
    """The main kernel of the instance that ck.matmul would choose."""
    with ck.emulate(tools.chip.name):
        problem = ck.DeviceGemm.make_argument(a, b, e, epilogue=epilogue).problem
        name = ck.explain(ck.matmul, a, b, e, epilogue=epilogue).instance
    op = getattr(ck, name.partition("_")[0]).named(name, tools.chip)
    return tools.build(next(x for x in op.launches(problem, tools.chip) if x.program.entry.startswith("gemm")))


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


def steady_loop(listing):
    """The mnemonics of the shortest loop that both multiplies and reads global memory."""
    lines = re.findall(r"^\s+(\w+).*// 0*(\w+):.*?(?:<\w+\+0x(\w+)>)?$", listing, re.MULTILINE)
    place_of = {int(address, 16) - int(lines[0][1], 16): place for place, (_, address, _) in enumerate(lines)}
    loops = [[x[0] for x in lines[place_of[int(to, 16)] : end + 1]] for end, (_, _, to) in enumerate(lines) if to]
    return min((x for x in loops if all(kind in " ".join(x) for kind in ("v_mfma", "global_load"))), key=len)


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942"])
def test_the_steady_loop_is_mostly_matrix_instructions(chip):
    """`pytest -s` shows the counts."""
    a, b, e = np.empty((3840, 4096), "f2"), np.empty((4096, 4096), "f2"), np.empty((3840, 4096), "f2")
    loop = steady_loop(default_build(toolchain_or_skip(chip, "clang-22"), a, b.T, e).listing)
    matrix = sum(name.startswith("v_mfma_f32_16x16x16") for name in loop)
    print(f"{chip}: {matrix} MFMAs and {len(loop) - matrix} others", {x: loop.count(x) for x in sorted(set(loop))})
    assert len(loop) - matrix <= 1.5 * matrix
    assert {name for name in loop if name.startswith("global_load")} == {"global_load_dwordx4"}

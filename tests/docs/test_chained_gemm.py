import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import F16, F32
from ckcupy.runtime.tensors import Tensor
from tests.conftest import GPU, enter
from tests.support import ROOT, toolchain_or_skip

EXAMPLE = ROOT / "docs/examples/chained_gemm.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(params=["gfx90a", pytest.param("gfx1100", marks=pytest.mark.full), "sm_80", GPU])
def chip(request):
    """AMD's accumulators reach the second product through shared memory, and NVIDIA's stay in their registers."""
    yield from enter(request.param)


@pytest.mark.parametrize(("m", "k"), [(1, 8), (64, 64), (150, 200)])
def test_two_products_are_chained(chip, m, k):
    """The values are small integers, so every sum is exact in float16."""
    shapes = (m, k), (example.HIDDEN, k), (example.OUT, example.HIDDEN)
    x, w1, w2 = (np.random.default_rng(shape).integers(-2, 3, shape).astype("f2") for shape in shapes)
    result = example.chained_gemm(*map(ck.asarray, (x, w1, w2)))
    np.testing.assert_array_equal(ck.asnumpy(result), (x.astype("f8") @ w1.T).clip(0) @ w2.T)


def test_the_script_runs(emulator, capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "e-03" in capsys.readouterr().out


@pytest.mark.sampled(2)
@pytest.mark.parametrize("chip_and_compiler", ["gfx90a clang-14", "sm_80 nvrtc"])
def test_real_compilers_keep_it_in_registers(chip_and_compiler):
    tools = toolchain_or_skip(*chip_and_compiler.split())
    tensors = [Tensor.packed("x", index, dtype, (64, 64)) for index, dtype in enumerate([F16, F16, F16, F32])]
    build = tools.build(example.describe(tools.chip, *tensors))
    assert build.matrix_instructions
    assert (build.spills, build.scratch_bytes) == (0, 0)

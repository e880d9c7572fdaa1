"""The operations on accumulator tiles that the two GEMMs do not use, on every family of matrix instruction."""

from pathlib import Path

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.ops.gemm.instructions.nvidia import wgmma
from ckcupy.runtime.chips import KB
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16, F32
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import Tensor
from tests.support import toolchain_or_skip

M = N = 64
NAMES = "x", "b", "sums", "product"
TRANSPOSED = "TransposedAcc<Mma>"


def probe(chip, instruction):
    """Accumulators fit the next A operand on NVIDIA, and on AMD's CDNA chips if the instruction is transposed."""
    is_hopper = chip.sm == 90
    mma = wgmma(N, F16, a_in_registers=True) if is_hopper else matrix_instructions(chip)[F16, F16]
    fits = not chip.is_amd or instruction == TRANSPOSED
    definitions = {"M": M, "N": N, "SHARED_BYTES": 16 * KB, "FITS": fits, "Instruction": instruction}
    headers = ["tile/acc_tile.h", *["arch/hopper.h"] * is_hopper]
    file = str(Path(__file__).with_name("tile_probe.hip"))
    program = Program("probe", file, mma.lanes, definitions, headers, [mma.definition(chip)])
    return Launch(program, 1, 16 * KB, {name: Address(index) for index, name in enumerate(NAMES)})


def check(target, instruction):
    x, b = np.random.default_rng(0).integers(-9, 9, (2, M, N)).astype("f4")
    arrays = [ck.asarray(each) for each in (x, b, np.zeros_like(x), np.zeros_like(x))]
    tensors = [Tensor.packed(name, index, F32, (M, N)) for index, name in enumerate(NAMES)]
    target.load(probe(target.chip, instruction), tensors, {})([target.address(each) for each in arrays])
    np.testing.assert_array_equal(ck.asnumpy(arrays[2]), np.broadcast_to(x.sum(1, "f8", keepdims=True), x.shape))
    np.testing.assert_array_equal(ck.asnumpy(arrays[3]), x.astype("f8") @ b.T)


@pytest.mark.sampled(5)
@pytest.mark.parametrize(
    ("chip", "instruction"),
    [("gfx90a", TRANSPOSED), *((x, "Mma") for x in ("gfx90a", "gfx1100", "gfx1201", "sm_80", "sm_90"))],
)
def test_rows_reduce_and_accumulators_become_an_operand(chip, instruction):
    with ck.emulate(chip):
        check(current_target(), instruction)


def test_the_same_on_a_card(gpu):
    if (F16, F16) not in matrix_instructions(gpu.chip):
        pytest.skip("no matrix instructions")
    check(gpu, "Mma")


@pytest.mark.parametrize(
    ("chip", "compiler", "instruction"), [("gfx90a", "clang-14", TRANSPOSED), ("sm_90", "nvrtc", "Mma")]
)
def test_real_compilers_keep_the_tiles_in_registers(chip, compiler, instruction):
    tools = toolchain_or_skip(chip, compiler)
    build = tools.build(probe(tools.chip, instruction))
    assert build.matrix_instructions
    assert (build.spills, build.scratch_bytes) == (0, 0)

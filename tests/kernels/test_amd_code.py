"""What AMD's compilers make of the kernels that large problems get by default. Nothing here is run.

The toolchains are those that users have: ROCm 5.0's generation of clang, a real hipRTC, and a recent clang.
`ckcupy compile` makes the checks that hold for every kernel. These hold for a kind of problem.
"""

import functools
from dataclasses import replace

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.cli.gate import AmdInspection
from ckcupy.runtime.disassembly import DIRECT_TO_LDS, GLOBAL_LOAD, GLOBAL_STORE, LDS_READ, MATRIX
from ckcupy.runtime.dtypes import BF16
from tests.support import planned_launches, toolchain_or_skip

CDNA = [
    "gfx90a clang-14",
    "gfx942 clang-22",
    "gfx90a hiprtc",
    "gfx90a clang-22",
    "gfx908 clang-14",
    "gfx908 hiprtc",
    "gfx908 clang-22",
]
WITHOUT_MATRIX_UNITS = [f"{chip} {x}" for chip in ("gfx1030", "gfx906") for x in ("clang-14", "hiprtc", "clang-22")]
ALL = [*CDNA, *WITHOUT_MATRIX_UNITS[:3], "gfx950 clang-22", "gfx1100 clang-22", "gfx1201 clang-22"]


def inspect(toolchain, *call, **options):
    """The first kernel of a call, which must pass the gate. So a copy that came before a GEMM would be noticed."""
    tools = toolchain_or_skip(*toolchain.split())
    launch = planned_launches(tools.chip, *call, **options)[0]
    inspection = AmdInspection(launch.program, tools.build(launch), tools.chip)
    assert inspection.faults() == []
    return inspection


@functools.cache
def fused_gemm(toolchain, dtype="f2", m=3840, *, is_b_k_major=True):
    a, b, e = np.empty((m, 4096), dtype), np.empty((4096, 4096), dtype), np.empty((m, 4096), dtype)
    if dtype == "i1":
        return inspect(toolchain, ck.matmul, a, b.T, out=e.astype("i4"))
    epilogue = ck.epilogues.add_add_fastgelu(np.empty(4096, dtype), np.empty_like(e))
    return inspect(toolchain, ck.matmul, a, b.T if is_b_k_major else b, out=e, epilogue=epilogue)


@functools.cache
def fused_convolution(toolchain):
    x, w = np.empty((128, 28, 28, 256), "f2"), np.empty((256, 3, 3, 256), "f2")
    epilogue = ck.epilogues.bias_relu(np.empty(256, "f2"))
    return inspect(toolchain, ck.conv2d, x, w, out=np.empty_like(x), padding=1, epilogue=epilogue)


def mnemonics(instructions, kind):
    return {text.split()[0] for text in instructions.of_kind(kind)}


@pytest.mark.sampled(7)
@pytest.mark.parametrize("toolchain", ALL)
def test_the_aligned_fused_kernel_moves_16_bytes_at_a_time(toolchain):
    instructions = fused_gemm(toolchain).code.instructions
    accesses = mnemonics(instructions, f"{GLOBAL_LOAD}|{GLOBAL_STORE}")
    assert [name for name in accesses if not name.endswith(("dwordx4", "b128"))] == []
    assert instructions.number("global_load") == 2  # the bias and the residual


@pytest.mark.sampled(7)
@pytest.mark.parametrize("toolchain", CDNA)
def test_the_steady_loop_is_mostly_matrix_instructions_with_two_waves_to_a_simd(toolchain):
    gemm = fused_gemm(toolchain)
    assert gemm.waves >= 2
    assert gemm.code.steady_loop.others_per_matrix_instruction <= 1.5


@pytest.mark.parametrize("blocks", [1, 2])
def test_the_compiler_is_held_to_the_promised_blocks(blocks):
    """Left to itself, this compiler takes too many registers for a second block of this tile."""
    tools = toolchain_or_skip("gfx90a", "clang-14")
    a = np.empty((512, 512), "i1")
    with ck.emulate("gfx90a"):
        problem = ck.DeviceGemm.make_argument(a, a.copy().T, a.astype("i4")).problem
    [launch] = ck.DeviceGemm(tile=(256, 128, 32), stages=2).launches(problem, tools.chip)
    launch = replace(launch, program=replace(launch.program, blocks_per_unit=blocks))
    assert AmdInspection(launch.program, tools.build(launch), tools.chip).waves == blocks


@pytest.mark.sampled(7)
@pytest.mark.parametrize("toolchain", CDNA)
def test_whole_cache_lines_are_loaded_most_of_a_step_ahead(toolchain):
    """The distance counts the instructions of all the waves that share a SIMD's matrix unit."""
    gemm = fused_gemm(toolchain)
    loop = gemm.code.steady_loop
    assert gemm.program.definitions["TILE_K"] * 2 == 128
    assert loop.load_distance >= 0.75 * loop.number(MATRIX)
    assert loop.load_distance * gemm.waves >= 64
    assert gemm.chip.name != "gfx942" or loop.load_distance >= 64


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("dtype", "name"), [("f2", "16x16x32_f16"), (BF16, "16x16x32_bf16"), ("i1", "16x16x64_i8")])
def test_gfx950_multiplies_at_its_full_rate_and_loads_straight_to_lds(dtype, name):
    loop = fused_gemm("gfx950 clang-22", dtype).code.steady_loop
    assert loop.number(rf"v_mfma_\w32_{name}") == loop.number(MATRIX) > 0
    assert mnemonics(loop, LDS_READ) == {"ds_read_b128"}
    assert loop.number(DIRECT_TO_LDS) == loop.number(GLOBAL_LOAD)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("toolchain", WITHOUT_MATRIX_UNITS)
@pytest.mark.parametrize("dtype", ["f2", "i1"])
def test_without_matrix_units_the_loop_is_mostly_dot_products(toolchain, dtype):
    loop = fused_gemm(toolchain, dtype).code.steady_loop
    assert loop.number("v_dot") > 0.7 * len(loop)


@pytest.mark.sampled(7)
@pytest.mark.parametrize("toolchain", [*CDNA, "gfx950 clang-22"])
def test_a_convolutions_loop_is_nearly_a_gemms(toolchain):
    conv = fused_convolution(toolchain)
    assert conv.waves >= 2
    assert conv.code.steady_loop.others_per_matrix_instruction <= 2


@pytest.mark.sampled(13)
@pytest.mark.parametrize("toolchain", ALL)
@pytest.mark.parametrize("m", [3840, 32])
def test_a_row_major_b_is_neither_copied_nor_read_in_halves(toolchain, m):
    gemm = fused_gemm(toolchain, m=m, is_b_k_major=False)
    assert gemm.program.entry == "gemm_mma"
    assert gemm.code.steady_loop.number(rf"({LDS_READ})_u16") == 0


@pytest.mark.sampled(8)
@pytest.mark.parametrize("chip", ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx906", "gfx1030", "gfx1100", "gfx1201"])
def test_each_family_has_two_waves_to_a_simd(chip):
    """`pytest -s` shows the figures of docs/amd.md."""
    for kernel in (fused_gemm(f"{chip} clang-22"), fused_convolution(f"{chip} clang-22")):
        tile = "x".join(str(kernel.program.definitions[f"TILE_{axis}"]) for axis in "MNK")
        print(
            f"{chip} {tile}: {kernel.code.steady_loop.others_per_matrix_instruction:.2f} others, {kernel.waves} waves"
        )
        assert kernel.waves >= 2


def softmax(toolchain, dtype):
    x = np.empty((32768, 4096), dtype)
    return inspect(toolchain, ck.softmax, x, out=np.empty_like(x)).code.instructions


@pytest.mark.sampled(6)
@pytest.mark.parametrize("toolchain", ALL)
def test_softmax_takes_bare_exponentials_and_maxima_and_shuffles_by_dpp(toolchain):
    """Each reduction over a wave's lanes uses each pattern of DPP once."""
    instructions = softmax(toolchain, "f2")
    assert instructions.number("v_ldexp|v_cmp_[uo]_f32") == 0
    assert 0 < instructions.number("ds_bpermute") <= 2 * instructions.number(".*row_ror:8")


def test_gfx950_rounds_to_bfloat16_in_one_instruction():
    assert softmax("gfx950 clang-22", BF16).number("v_cvt_pk_bf16_f32")

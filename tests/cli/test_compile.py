import re
from dataclasses import replace

import pytest

from ckcupy.cli import compile
from ckcupy.runtime.chips import named_chip
from ckcupy.runtime.toolchains import Build
from tests.cli.support import run
from tests.support import toolchain_or_skip

LINE = "compile --chip gfx942 --compiler clang-22 --sample --only"


def test_it_prints_each_kernels_needs_and_keeps_its_code(capsys, tmp_path):
    toolchain_or_skip("gfx942", "clang-22")
    output = run(capsys, f"{LINE} pool 'batched float' --output {tmp_path / 'new'}")
    rows = re.findall(r"(Device\w+) +(\w+) +(\d+) +(\d+) +0 +0 +(\d+) ", output, re.MULTILINE)
    assert [(int(lds) > 0, int(matrix) > 0) for *_, lds, matrix in rows] == [(True, True)] * 2 + [(False, False)] * 2
    assert [path.read_bytes()[:4] for path in tmp_path.glob("new/*.hsaco")] == [b"\x7fELF"] * 4
    assert "none with faults" in output


def listing(*instructions):
    """A kernel that is one loop, as llvm-objdump prints it."""
    texts = ["global_load_dwordx4 v[0:3], v4, s[0:1]", *instructions]
    lines = [f"\t{text} // {4 * number:012X}: 0" for number, text in enumerate(texts)]
    end = 4 * len(lines)
    return "\n".join([*lines, f"\ts_cbranch_scc1 1 // {end:012X}: 0 <k+0x0>", f"\ts_endpgm // {end + 4:012X}: 0"])


WAIT, MFMA = "s_waitcnt lgkmcnt(0)", "v_mfma_f32_16x16x16_f16"


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"spills": 1}, "SPILLS"),
        ({"scratch_bytes": 4, "listing": listing(MFMA, "scratch_load_dword v0, off, off")}, "USES SCRATCH MEMORY"),
        ({"shared_bytes": 65537}, "TOO MUCH LDS, TOO FEW WAVES"),
        ({"listing": listing("v_fma_f32")}, "NO MATRIX INSTRUCTION"),
        ({"listing": listing(MFMA, "v_readlane_b32 s0, v9, 1")}, "SCALAR SPILLS IN THE LOOP"),
        ({"listing": listing(MFMA, WAIT, "ds_write_b128 v0, v[0:3]", "s_barrier")}, "NO WAIT BEFORE A BARRIER"),
        ({"listing": listing(MFMA, "s_barrier", WAIT, "ds_read_b64 v[0:1], v0")}, "NO WAIT BEFORE A BARRIER"),
        ({"listing": listing(MFMA, "buffer_load_dword v0, s[0:3] lds", WAIT, "s_barrier")}, "NO WAIT BEFORE A BARRIER"),
        ({"listing": listing(MFMA, "ds_read_b96 v[0:2], v0")}, "SPLIT ACCESS"),
        ({"listing": listing(MFMA, "flat_load_dword v0, v[0:1]")}, "FLAT ACCESS"),
    ],
)
def test_a_fault_fails(capsys, monkeypatch, change, fault):
    class Tools:
        name = "a mock"

        def build(self, launch):
            return Build(b"", listing(MFMA, "ds_read_b64 v[0:1], v0", WAIT, "s_barrier"), 32, 1024, 0, 0)._replace(
                **change
            )

    monkeypatch.setattr(compile, "toolchain", lambda *_: Tools())
    assert run(capsys, f"{LINE} 'batched float'", status=1).count(f"  {fault}\n") == 2


def test_a_real_spill_is_seen(emulator):
    tools = toolchain_or_skip("gfx90a", "clang-22")
    options = compile.argparse.Namespace(only=["gemm plain"], sample=True)
    launch = compile._kernels(named_chip("gfx90a"), options)[0].launch
    capped = '#undef CK_KERNEL\n#define CK_KERNEL(...) extern "C" __attribute__((global, amdgpu_num_vgpr(24))) void'
    build = tools.build(replace(launch, program=replace(launch.program, code=[*launch.program.code, capped])))
    assert build.spills > 0
    assert build.scratch_bytes > 0


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--chip mi300", 2, "names no GPU"),
        ("--chip gfx90a --compiler clang-3", 1, "clang-3 is not installed"),
        ("--chip gfx90a --compiler /nowhere/libhiprtc.so", 1, "is not"),
        ("--chip sm_80 --compiler clang", 2, "compiled by NVRTC"),
    ],
)
def test_bad_arguments(capsys, line, status, message):
    assert message in run(capsys, f"compile {line}", status)

import pytest

from ckcupy.cli.main import COMMANDS, EXAMPLES
from tests.cli.support import run
from tests.support import finish, start_python


def test_demo(either, capsys):
    assert "verified against float64" in run(capsys, "demo")


def test_info(either, capsys):
    output = run(capsys, "info")
    assert all(fact in output for fact in (either.title, either.compiler.version, "DeviceGemm_fma"))


@pytest.mark.parametrize("line", ["", *(x.name for x in COMMANDS), *(f"example {x.name}" for x in EXAMPLES)])
def test_help(capsys, line):
    assert run(capsys, f"{line} --help").startswith(f"usage: ckcupy {line}")


def test_with_no_gpu_it_emulates_and_says_so_once(emulator):
    hidden = {"CKCUPY_EMULATE": "", "CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    output, messages = finish(start_python("-m", "ckcupy", "demo", **hidden))
    assert output.count("the CPU plays gfx90a") == 1
    assert "ms (emulated)" in output
    assert messages == ""

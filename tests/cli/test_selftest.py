import re
import shlex

import pytest

import ckcupy as ck
from ckcupy.runtime.chips import KNOWN_CHIPS
from tests.cli.support import run


def passes(capsys, arguments):
    output = run(capsys, f"selftest {arguments}")
    assert "FAILED" not in output
    return re.findall(r"^(.+?) +(\d+) of +\2 right$", output, re.MULTILINE)


def test_every_operation_and_instance(gpu, capsys):
    assert len(passes(capsys, "")) > 35


@pytest.mark.sampled(6)
@pytest.mark.parametrize("chip", [name for name in KNOWN_CHIPS if name.startswith("gfx") and name != "gfx90a"])
def test_a_sample_as_each_other_amd_chip(capsys, chip):
    """The other tests run as gfx90a."""
    starts = "gemm float16", "gemm bfloat16", "gemm int8", "gemm float32", "gemm float64", "conv float16", "reduce max"
    with ck.emulate(chip):
        assert len(passes(capsys, f"--sample --only {shlex.join(starts)} softmax,")) == 8


def test_the_report_names_the_machine_and_each_failure(emulator, capsys, monkeypatch):
    assert passes(capsys, "--sample --only pool") == [("pool max", "1"), ("pool avg", "1")]
    monkeypatch.setattr(ck.DevicePool2dFwd, "run", lambda *_: 0.0)
    output = run(capsys, "selftest --sample --only pool", status=1)
    assert all(x in output for x in (emulator.title, emulator.compiler.version, "FAILED DevicePool2dFwd", "2 FAILED"))
    assert "no problem's name starts so" in run(capsys, "selftest --only fft", status=2)

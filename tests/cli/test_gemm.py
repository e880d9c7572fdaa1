import argparse
import json

import pytest

import ckcupy as ck
from ckcupy import StreamConfig
from ckcupy.cli.profiler import stream_config
from ckcupy.ops.plan import Plan
from tests.cli.support import BEST, PERF, run
from tests.support import finish, start_python


def test_gemm_prints_ckprofilers_lines(either, capsys, tmp_path):
    output = run(capsys, f"gemm 1 1 1 1 0 5 40 48 56 -1 64 -1 --json {tmp_path / 'report.json'}")
    lines = PERF.findall(output)
    names = [line[3] for line in lines]
    assert len(names) > 4
    assert names == [op.name for op in ck.DeviceGemm.instances() if op.name in names]
    assert output.count("error: 0\nmax_diff: 0, ") == len(names)
    assert ("emulated" in output) == either.chip.emulated
    [(milliseconds, tflops, gb_per_s, best)] = BEST.findall(output)
    assert float(milliseconds) == min(float(line[0]) for line in lines)
    assert float(tflops) == pytest.approx(2 * 40 * 48 * 56 / 1e9 / float(milliseconds), 1e-4)
    assert float(gb_per_s) == pytest.approx(2 * (40 * 56 + 56 * 48 + 40 * 48) / 1e6 / float(milliseconds), 1e-4)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["best"]["instance"], report["arguments"]["M"]) == (best, 40)
    assert [each["wrong_elements"] for each in report["instances"] if not each["declined"]] == [0] * len(names)

    script = "import sys, numpy, ckcupy as ck; a = ck.asarray(numpy.ones((8, 8), 'f2')); "
    assert finish(start_python("-c", script + "print(ck.matmul(a, a, instance=sys.argv[1])[0, 0])", best))[0] == "8.0\n"


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "line",
    [
        "gemm 0 2 1 2 0 0 9 10 111 -1 -1 12 3",
        "gemm_bias_2d 0 2 1 2 0 1 9 10 11 -1 -1 -1 0.5 -2",
        "gemm_bias_relu 2 1 1 2 0 1 9 16 16 -1 -1 -1",
        "gemm_bias_relu_add 2 1 1 2 0 1 9 16 16 -1 -1 -1 24 1",
        "batched_gemm 1 3 1 1 0 1 16 16 24 -1 32 -1 3",
        "gemm_add_add_fastgelu 3 3 1 1 0 1 40 24 7 -1 -1 0 25 -1",
    ],
)
def test_other_operations_types_and_layouts(lean, capsys, line):
    output = run(capsys, line)
    assert BEST.search(output)
    assert output.count("max_diff") == len(PERF.findall(output))
    assert ("kbatch3" in output) == line.startswith("gemm ")
    assert ("does not support this problem" in output) == ("fastgelu" in line)


@pytest.mark.parametrize(("blocks", "name"), [("0xffffffff", "_atomic_glc"), ("3", "_skblocks3_atomic_glc")])
def test_stream_k(lean, capsys, blocks, name):
    output = run(capsys, f"gemm_streamk 1 0 1 1 0 1 40 48 256 0 -1 56 {blocks}")
    assert PERF.findall(output)[-1][3] == "DeviceGemmStreamK" + name
    assert (
        "\nBest Perf for datatype = f16 ALayout =  RowMajor BLayout =  RowMajor M = 40 N = 48 K = 256 "
        "StrideA = 256 StrideB = 48 StrideC = 56 : "
    ) in output


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "int8", "int4"])
def test_example_in_other_types(either, capsys, dtype):
    assert "max_diff" in run(capsys, f"example gemm_add_add_fastgelu 1 1 0 40 48 55 55 56 0 48 48 --dtype {dtype}")


def test_log_prints_the_tensors(emulator, capsys):
    tensors = dict(
        line.split(": ") for line in run(capsys, "gemm 1 1 0 1 1 0 1 1 8 8 8 1").splitlines() if line[1] == ":"
    )
    a, b, c = ([int(x) for x in tensors[name].split(",")] for name in "ABC")
    assert c == [sum(x * y for x, y in zip(a, b, strict=True))]


def test_a_wrong_result_fails(emulator, capsys, monkeypatch):
    monkeypatch.setattr(Plan, "run", lambda *_: None)
    output = run(capsys, "gemm 1 1 1 1 0 1 40 48 56 -1 -1 -1", status=1)
    assert "WRONG: 1920 elements of C" in output
    assert "Best" not in output
    assert "WRONG" in run(capsys, "example gemm_add_add_fastgelu", status=1)
    assert run(capsys, "demo", status=1).count("WRONG") == 2


@pytest.mark.parametrize(("arguments", "is_timed"), [("1 2 1 40 48 56 56 56 0 48 48", True), ("0 0 0", False)])
def test_example(either, capsys, arguments, is_timed):
    output = run(capsys, f"example gemm_add_add_fastgelu {arguments}")
    [line] = PERF.findall(output)
    assert (float(line[0]) > 0) == ("max_diff" in output) == is_timed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("gem", "invalid choice"),
        ("gemm 1 1 1", "required"),
        ("gemm 7 1 1 1 0 1 8 8 8 -1 -1 -1", "argument dtype"),
        ("gemm 1 1 1 1 0 1 0 8 8 -1 -1 -1", "argument M: 0 is too small"),
        ("gemm 1 1 1 1 0 1 8 8 x -1 -1 -1", "argument K"),
        ("gemm 1 1 1 1 0 1 8 8 8 4 -1 -1", "A's stride is 4, but its rows have 8"),
        ("gemm 1 1 1 1 0 1 8 8 8 -1 -1 -1 --json /no/such/folder/x", "cannot be written"),
        ("gemm 1 1 1 1 0 1 99999 99999 99999 -1 -1 -1", "CKCUPY_EMULATE_LIMIT"),
        ("example gemm_add_add_fastgelu 1 1", "time is missing"),
    ],
)
def test_bad_arguments(emulator, capsys, line, message):
    assert message in run(capsys, line, status=2)


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("gemm {} 5 50", ""),
        ("gemm {} 0 50", ""),
        ("gemm_universal {} 1", ""),
        ("gemm_universal {} 2 5 50 512", "kbatch2"),
    ],
)
def test_todays_forms(lean, capsys, line, part):
    names = [each[3] for each in PERF.findall(run(capsys, line.format("1 1 1 1 0 1 40 48 56 -1 -1 -1")))]
    assert {name.rpartition("_")[2] if "kbatch" in name else "" for name in names} == {part}


def test_todays_counts_reach_the_timer():
    options = argparse.Namespace(time=1, warmup=3, iters=7, rotatingMB=512)
    assert stream_config(options, emulated=False) == StreamConfig(None, True, warmup=3, repeat=7, flush_cache=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [("gemm_universal 7 {} 1", "7 stands for f8 to bf16"), ("gemm_universal 1 {} 1 5", "iters is missing")],
)
def test_todays_forms_are_refused_by_name(emulator, capsys, line, message):
    assert message in run(capsys, line.format("1 1 1 0 1 40 48 56 -1 -1 -1"), status=2)

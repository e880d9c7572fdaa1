"""`ckcupy report`. A fault is planted by a subclass of Check, which the worker's process imports from this module."""

import contextlib
import os
import platform
import re
import time

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.cli.report import command
from ckcupy.cli.report.check import Check
from ckcupy.cli.report.markdown import Failure, Report
from ckcupy.cli.report.timings import benchmarks
from ckcupy.cli.report.worker import OutOfTimeError, TaskError, Worker
from ckcupy.ops.samples import SampleArray, all_samples
from tests.cli.support import run

SAMPLES = {sample.name: sample for sample in all_samples()}
DIRECT = "DeviceGemm_direct"


def report(capsys, tmp_path, arguments, status=0):
    run(capsys, f"report --output {tmp_path / 'report.md'} {arguments}", status)
    return (tmp_path / "report.md").read_text(encoding="utf-8")


def timed_rows(text):
    return re.findall(r"^\| (.+?) \| [\d.e+-]+ \| [\d.e+-]+ \| [\d.e+-]+ \| .+ \| Device\w+ \|$", text, re.MULTILINE)


def test_a_whole_report_on_the_card(gpu, capsys, tmp_path):
    text = report(capsys, tmp_path, "")
    assert gpu.title in text
    assert "none failed" in text
    assert len(timed_rows(text)) == len(benchmarks(is_small=False))


def test_it_names_the_machine_and_times_each_problem_beside_its_peer(emulator, capsys, tmp_path):
    text = report(capsys, tmp_path, "--only pool")
    assert all(x in text for x in (ck.__version__, emulator.chip.name, "say nothing about a card"))
    assert "11 checks against float64 passed, and none failed." in text
    assert timed_rows(text) == [x.sample.name for x in benchmarks(is_small=True)]


class Faulty(Check):
    """Pooling is wrong for the maximum, and crashes for the average."""

    def failure(self):
        if self.sample.name == "pool avg":
            os._exit(1)
        return f"wrong, says {__file__}" if self.sample.name == "pool max" else super().failure()

    def shrunk(self, fails):
        return [check for check in [self._with_length(max(self._lengths()), 11)] if fails(check)]


def faulty_checks(options):
    return [Faulty(*check) for check in command._selftest_checks(options)]


def test_it_goes_on_after_a_wrong_result_and_a_crash(emulator, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_selftest_checks", faulty_checks)
    monkeypatch.setattr(command, "benchmarks", lambda **_: [])
    text = report(capsys, tmp_path, "--only pool tile", status=1)
    assert "1 checks against float64 passed, and 2 failed." in text
    assert re.findall("```text\n(.*)\n```", text) == ["wrong, says <path>", "the process crashed"]
    assert [" 11" in call for call in re.findall("```python\n(.*?)```", text, re.DOTALL)] == [True, True]


def test_it_says_what_the_time_did_not_reach(emulator, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "CHECKED_BY", 0)
    monkeypatch.setattr(command, "TIMED_BY", 0)
    text = report(capsys, tmp_path, "--only pool")
    assert "0 checks against float64 passed, and none failed. The time ran out before 11 more." in text
    assert "- pool max" in text


def test_bad_arguments_are_refused_before_any_work(capsys, tmp_path):
    assert "no problem's name starts so" in run(capsys, f"report --only fft --output {tmp_path / 'a.md'}", status=2)
    assert "No such file" in run(capsys, f"report --output {tmp_path / 'missing' / 'a.md'}", status=1)
    assert list(tmp_path.iterdir()) == []


def test_the_worker_outlives_a_hang_and_an_error():
    with contextlib.closing(Worker(time.monotonic() + 600)) as worker:
        with pytest.raises(TaskError, match="no answer in 1 s"):
            worker.call(time.sleep, 600, patience=1)
        with pytest.raises(TaskError, match="ZeroDivisionError"):
            worker.call(divmod, 1, 0)
        assert worker.call(divmod, 7, 2) == (3, 1)
        worker.deadline = time.monotonic() + 0.2
        with pytest.raises(OutOfTimeError):
            worker.call(time.sleep, 600, patience=60)


def test_a_wrong_result_is_described(emulator, monkeypatch):
    check = Check(SAMPLES["gemm vector"], DIRECT)
    assert check.failure() is None
    monkeypatch.setattr(ck.DeviceGemm, "run", lambda *_: 0.0)
    assert re.match(r"200 wrong elements; \(0, \d+\) is", check.failure())


def test_shrinking_keeps_only_the_length_that_the_failure_needs():
    def shapes(check):
        return [array.shape for array in check.sample.arguments.args]

    *_, smallest = Check(SAMPLES["gemm float16"], DIRECT).shrunk(lambda check: shapes(check)[0][1] > 40)
    assert shapes(smallest) == [(1, 48), (1, 48), (1, 1)]


@pytest.mark.parametrize("name", SAMPLES)
def test_the_printed_call_is_the_samples_own(emulator, name, monkeypatch):
    sample, ran = SAMPLES[name], []
    op = sample.operation.instances_for(emulator.chip)[0]
    monkeypatch.setattr(type(op), "run", lambda self, argument: ran.append((self, argument.problem)))
    exec(Check(sample, op.name).as_python(), {})
    assert ran == [(op, sample.argument().problem)]


@pytest.mark.parametrize("timed", benchmarks(is_small=True), ids=lambda x: x.sample.name)
def test_both_timed_calls_compute_the_same_as_the_checked_kernel(emulator, timed):
    args, kwargs = timed.sample.arguments.map(SampleArray.make)
    argument = timed.sample.operation.make_argument(*args, **kwargs)
    timed.check().op_for(argument).run(argument)
    checked = args[1 if timed.sample.operation is ck.DeviceReduce else 2]
    np.testing.assert_array_equal(timed.ours(ck, *args), checked)
    np.testing.assert_allclose(timed.peer(np, *args).reshape(checked.shape), checked, atol=4e-3, rtol=2e-3)


@pytest.mark.parametrize(
    "message",
    [
        "/home/Ada Byron/work/kernel.hip:3: error",
        "cannot open '/opt/ada/rocm/lib/libhiprtc.so'",
        "see ~/work/log, or C:\\Users\\ada\\log",
        "ada@analytical: permission denied",
    ],
)
def test_no_name_or_path_is_written(monkeypatch, message):
    monkeypatch.setenv("HOME", "/home/Ada Byron")
    monkeypatch.setenv("USER", "ada")
    monkeypatch.setattr(platform, "node", lambda: "analytical")
    text = Report(failures=[Failure("gemm", message)], peer_errors=[message]).as_markdown()
    assert not re.search(r"(?i)ada|byron|analytical|work|rocm|[/\\]", text)
    assert text.count("<path>") + text.count("<name>") >= 2

"""The reduce profiler, and the examples for reductions, pooling and copies."""

import numpy as np
import pytest

from ckcupy.ops.plan import Plan
from tests.cli.support import BEST, PERF, run


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("flags", "methods"),
    [
        ("-R 0 -O 7 1 1", 3),
        ("-R 0,1,2 -O 4 -I 1 -N 1 --half 1 1", 3),
        ("-R 0,1,2 2 2", 4),
        ("--toReduceDims 3,1 -O 5 -C 6 -W 0 -S 0.5,2 0 3", 3),
        ("-R 0,1,2,3 -O 1 --double 1 0", 3),
    ],
)
def test_reduce(either, capsys, flags, methods):
    output = run(capsys, f"reduce -D 6,4,28,82 -v 1 {flags}")
    assert [line[3].startswith("DeviceReduce_") and not line[1] for line in PERF.findall(output)] == [True] * methods
    assert output.count("max_diff") == methods * (2 if "-I" in flags else 1)
    assert [line[3] for line in BEST.findall(output)] == [""]


def test_reduce_dumps_raw_tensors(emulator, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(capsys, "reduce -D 5,7 -R 1 -O 3 -I 1 -o 1 1 0")
    x = np.fromfile("dump_in.bin", "f4").reshape(5, 7)
    for suffix in ("", "_host"):
        assert np.fromfile(f"dump_out{suffix}.bin", "f4").tolist() == x.max(1).tolist()
        assert np.fromfile(f"dump_indices{suffix}.bin", "i8").tolist() == x.argmax(1).tolist()


EXAMPLES = {
    "reduce_two_call 1 3 1 3 4 5 4 4096": " => DeviceReduce_",  # its sums of squares pass float16's largest number
    "pool2d 1 1 2 2 16 3 2 9 8 2 1 1 0 1 1": " TFlops, ",
    "tile_copy -m=70 -n=9 -id=1 -prec=fp32 -show=1": "valid:y",
}


@pytest.mark.parametrize(("line", "text"), EXAMPLES.items(), ids=[line.split()[0] for line in EXAMPLES])
def test_examples(either, capsys, monkeypatch, line, text):
    output = run(capsys, f"example {line}")
    assert len(PERF.findall(output)) == 1
    assert text in output
    monkeypatch.setattr(Plan, "run", lambda *_: None)
    run(capsys, f"example {line}", status=254 if "tile_copy" in line else 1)


@pytest.mark.parametrize("line", ["reduce_two_call", "pool2d 1 2 0", "tile_copy"])
def test_examples_have_defaults(emulator, capsys, line):
    assert PERF.search(run(capsys, f"example {line}"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reduce -R 0 1 1", "-D/--inLengths"),
        ("reduce -D 4,x -R 0 1 1", "argument -D"),
        ("reduce -D 4,0 -R 0 1 1", "1 or more"),
        ("reduce -D 4,4 -R 2 1 1", "0..1"),
        ("reduce -D 4,4 -R 1,1 1 1", "duplicate"),
        ("reduce -D 4,4 -R 1 -I 1 1 1", "picks no element"),
        ("reduce -D 4,4 -R 1 -C 3 1 1", "only widen"),
        ("example pool2d 1 1 1 1 1 9 9 4 4 1 1 0 0 0 0", "spans 9 rows"),
        ("example tile_copy -id=2", "groups are 0 and 1"),
    ],
)
def test_bad_arguments(emulator, capsys, line, message):
    assert message in run(capsys, line, status=2)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("line", ["softmax -R 1 --half", "layer_norm -R 0,2 -S 2,0.5 --double", "rms_norm -R 2 -C 6"])
def test_rows(either, capsys, line):
    output = run(capsys, f"{line} -D 5,24,40 -v 1 1 1")
    assert output.count("max_diff") == len(PERF.findall(output)) > 1
    assert "mean nothing" in run(capsys, f"{line} -D 5,24,40 -O 3 1 1", status=2)

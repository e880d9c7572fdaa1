"""The script that turns benchmark runs into docs/performance.md."""

import json
import shutil

import pytest

from tests.benchmarks.cases import AGAINST_LIBRARIES
from tests.support import ROOT

pytest.importorskip("matplotlib")

from tests.benchmarks.publish import publish


@pytest.fixture
def docs(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    shutil.copy(ROOT / "docs/performance.md", tmp_path)
    return tmp_path


def saved_run(path, ours, names=("gated",)):
    figures = {"microseconds": {"ckcupy": ours, "CuPy": 3000, "cuBLASLt": 100}, "ratio": 100 / ours, "card": "a card"}
    path.write_text(json.dumps({"benchmarks": [{"name": f"test_{name}", "extra_info": figures} for name in names]}))
    return path


def test_the_median_run_is_published_even_if_it_loses(docs):
    publish([saved_run(docs / f"{ours}.json", ours) for ours in (50, 400, 125)], docs)
    label = AGAINST_LIBRARIES["Fused GEMM"]["gated"]
    assert f"| {label} | 125.0 | 3,000 |  | 100.0 cuBLASLt | 0.80 |\n" in (docs / "performance.md").read_text(
        encoding="utf-8"
    )


def test_a_benchmark_that_was_not_run_keeps_its_figures(docs):
    before = (docs / "performance.md").read_text(encoding="utf-8").splitlines()
    publish([saved_run(docs / "1.json", 5000)], docs)
    after = (docs / "performance.md").read_text(encoding="utf-8").splitlines()
    assert ["gated" in new for old, new in zip(before, after, strict=True) if old != new] == [True]
    assert ">0.02<" in (docs / "speedups.svg").read_text(encoding="utf-8")


def test_a_run_that_was_cut_short_is_refused(docs):
    runs = saved_run(docs / "1.json", 50, ["gated", "whole_resnet"]), saved_run(docs / "2.json", 50)
    with pytest.raises(SystemExit, match="some runs lack whole_resnet"):
        publish(runs, docs)


def test_no_benchmark_can_be_left_out(docs):
    with pytest.raises(SystemExit, match="no label for a_loss"):
        publish([saved_run(docs / "1.json", 500, ["gated", "a_loss"])], docs)


def test_the_sweep_gets_a_table_and_a_picture(docs):
    run = json.loads(saved_run(docs / "1.json", 50).read_text())
    families = {"Copies": {"one": [10, 7], "two": [10, 5], "three": [10, 80]}}
    run["benchmarks"].append({"name": "test_sweep", "extra_info": {"seed": 0, "families": families}})
    (docs / "1.json").write_text(json.dumps(run))
    publish([docs / "1.json"], docs)
    assert "| Copies | 3 | 2 | 1 | 0.50 | 1.41 |" in (docs / "performance.md").read_text(encoding="utf-8")
    assert "slower in 2" in (docs / "sweep.svg").read_text(encoding="utf-8")

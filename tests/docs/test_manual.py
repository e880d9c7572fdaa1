"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from tests.cli.support import run
from tests.docs import api
from tests.support import ROOT, toolchain_or_skip

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NEEDS = {"functions.md": "dask.array", "tuning.md": "matplotlib"}
# What each command must print. The profiler's operations and the examples print times, and fail if a result is wrong.
PRINTS = {
    "info": r"compiler .*\d",
    "selftest": "Passed",
    "compile": "none with faults",
    "tune": "float32 gemm 48x40x64: Device",
    "cache": r"\d+ .*winner",
    "example": r"\d ms",
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_examples(either, store, page, capsys, monkeypatch, tmp_path):
    """.ci/run has the README's set-up commands, and the benchmarks' need a GPU to themselves."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    pytest.importorskip(NEEDS.get(page, "numpy"))
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page, "exec"), names)
        elif language == "csv":
            (tmp_path / "problems.csv").write_text(text)
        else:
            for line in re.findall("^ckcupy (.*)", text, re.MULTILINE):
                if line.startswith("compile"):
                    toolchain_or_skip("gfx942", "clang-22")
                assert re.search(PRINTS.get(line.split()[0], "Perf: .* ms"), run(capsys, line)), line


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links(page):
    for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / name if name else page).read_text(encoding="utf-8")
        headings = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in re.findall("^#+ (.*)", text, re.M)]
        assert not anchor or anchor in headings, (name, anchor)


def test_the_api_reference_is_current():
    pytest.importorskip("dask.array")
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "run python -m tests.docs.api"

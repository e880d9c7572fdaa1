import os
import sys

import pytest

from tests.support import ROOT


def test_the_tour_runs_and_draws(either, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setenv("CKCUPY_EMULATE", either.chip.name * either.chip.emulated)
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert {"text/html", "image/png", "image/svg+xml"} <= {kind for x in outputs for kind in x.get("data", {})}
    printed = "".join(output.get("text", "") for output in outputs)
    assert all(text in printed for text in (f"on {either.title}", "struct Formula {", "math::tanh"))

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.functions import store as winners
from tests.cli.support import run
from tests.support import finish, start_python

X, OWN = np.ones((6, 100), "f4"), "DeviceReduce_threadwise_threads64_reads4"


def tuned(store):
    ck.tune(ck.sum, X, 1, instances=[OWN])
    [path] = store.glob("*.json")
    return path


def test_another_process_uses_a_winner_unless_told_not_to(emulator, store):
    tuned(store)
    program = "import ckcupy as ck, numpy; print(ck.explain(ck.sum, numpy.ones((6, 100), 'f4'), 1).instance)"
    assert finish(start_python("-c", program))[0].strip() == OWN
    assert finish(start_python("-c", program, CKCUPY_TUNED=0))[0].strip() != OWN


def test_a_winner_is_for_one_problem_on_one_chip(emulator, store):
    tuned(store)
    others = [(ck.sum, X, 0), (ck.max, X, 1), (ck.nansum, X, 1), (ck.sum, X.copy("F"), 1), (ck.sum, X.astype("f8"), 1)]
    assert OWN not in [ck.explain(*call).instance for call in others]
    with ck.emulate("gfx942"):
        assert ck.explain(ck.sum, X, 1).instance != OWN


def calls_in_format_1():
    a, image = np.ones((32, 32), "f2"), np.ones((2, 7, 7, 8), "f2")
    yield ck.matmul, (a, a.T), {"epilogue": ck.epilogues.add_add_fastgelu(a[0].copy(), a.copy())}
    yield ck.conv2d, (image, image.copy()), {"stride": 2, "padding": 1}
    yield ck.conv2d_backward_data, (image, np.ones((8, 1, 1, 8), "f2"), image.shape), {}
    yield ck.max_pool2d, (image, 3), {}
    yield ck.sum, (X, 1), {}
    yield ck.ascontiguousarray, (X.T,), {}
    yield ck.layer_norm, (X, X[0].copy()), {}
    small, scaled = a.astype("i1"), ck.epilogue(lambda x, scale, by: np.floor(x.astype(scale.dtype) * scale) ** 2 + by)
    yield ck.matmul, (small, small.T), {"dtype": "f2", "epilogue": scaled(a[0].astype("f4"), 0.5)}
    yield ck.softmax, (X,), {"pre": scaled(X[0].copy(), 3)}
    yield ck.vector_norm, (X,), {"axis": 1}
    yield ck.mean, (image.T, 0), {}


def test_a_store_of_format_1_still_serves(emulator, store):
    """Its files must never be written again: users have such stores."""
    shutil.copytree(Path(__file__).with_name("format_1"), store)
    found = [ck.explain(function, *arrays, **options) for function, arrays, options in calls_in_format_1()]
    assert all(each.why.startswith("the tuned winner") for each in found)
    assert {each.instance for each in found} == {entry.instance for entry in winners.entries()}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:50], "is damaged"),
        (lambda text: "\0" * 100, "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: json.dumps({**json.loads(text), "milliseconds": 10**400}), "is damaged"),
        (lambda text: json.dumps({**json.loads(text), "instance": ["a list"]}), "is damaged"),
        (lambda text: text.replace("gfx90a", "gfx942"), "does not match its name"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format 2"),
        (lambda text: text.replace(OWN, "DeviceReduce_gone"), "is outdated"),
        (lambda text: text.replace("threadwise", "multiblock_atomic"), "is outdated"),
    ],
)
def test_a_bad_entry_is_skipped_and_kept(emulator, store, damage, message):
    path = tuned(store)
    path.write_text(text := damage(path.read_text()))
    with pytest.warns(RuntimeWarning, match=message):
        assert list(ck.sum(X, 1)) == [100] * 6
    assert path.read_text() == text


def test_tuning_again_sets_an_unread_entry_aside(emulator, store):
    tuned(store).write_text(later := json.dumps({"format": 2}))
    with pytest.warns(RuntimeWarning, match="has format 2"):
        tuned(store)
    assert [path.read_text() for path in store.glob("*.unread")] == [later]
    assert ck.explain(ck.sum, X, 1).instance == OWN


def test_a_store_that_cannot_be_written_serves_this_process(emulator, store):
    store.touch()
    with pytest.warns(RuntimeWarning, match="winners will be lost"):
        ck.tune(ck.sum, X, 1, instances=[OWN])
    assert ck.explain(ck.sum, X, 1).instance == OWN


WRITER = """
import os, pathlib, signal, sys, warnings
from ckcupy.functions.store import Entry, Key, entries, save
warnings.simplefilter("error")
if sys.argv[1] == "killed":
    write = pathlib.Path.write_bytes
    pathlib.Path.write_bytes = lambda path, data: (write(path, data[:40]), os.kill(os.getpid(), signal.SIGKILL))
for turn in range(60):
    save(Entry(Key("chip", "shared" if turn % 2 == 0 else sys.argv[1], "", ""), sys.argv[1] * 1000, turn))
    assert entries()
"""


def test_many_processes_at_once_and_one_killed_in_mid_write(emulator, store, capsys):
    for process in [start_python("-c", WRITER, name) for name in "abcdef"]:
        finish(process)
    before = winners.entries()
    assert [entry.key.problem for entry in before] == [*"abcdef", "shared"]
    finish(start_python("-c", WRITER, "killed"), status=-9)
    assert winners.entries() == before
    assert list(store.glob("draft-*"))
    run(capsys, "cache clear --only winners")
    assert not list(store.iterdir())


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_a_winner_is_stored_though_the_cache_is_cleared_in_mid_write(emulator, store, capsys, monkeypatch, step):
    def cleared_first(path, argument):
        monkeypatch.setattr(Path, step, real)
        run(capsys, "cache clear")
        return real(path, argument)

    real, entry = getattr(Path, step), winners.Entry(winners.Key("chip", "problem", "", ""), "instance", 1.0)
    monkeypatch.setattr(Path, step, cleared_first)
    winners.save(entry)
    assert [json.loads(path.read_text())["instance"] for path in store.iterdir()] == ["instance"]


def test_the_list_survives_files_that_have_just_been_cleared(emulator, store, capsys, monkeypatch):
    tuned(store).unlink()
    monkeypatch.setattr(winners, "stored_files", lambda: [store / f"{'0' * 32}.json"])
    assert "1 files of winners" in run(capsys, "cache list")

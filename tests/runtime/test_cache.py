"""Kernels are compiled once, whatever happens to the folder."""

import pytest

import ckcupy as ck
from tests.support import finish, place, sample, start_python

PRODUCTS = """
import sys, numpy as np, ckcupy as ck
b = ck.asarray(np.ones((64, 64), "f2"))
for m in map(int, sys.argv[1:]):
    assert (ck.asnumpy(ck.matmul(ck.asarray(np.ones((m, 64), "f2")), b)) == 64).all()
"""


def products(count, folder, step=1, **environment):
    rows = range(1, count + 1, step)
    return start_python("-W", "always", "-c", PRODUCTS, *rows, CKCUPY_CACHE_DIR=folder, **environment)


def entries(folder):
    return {path: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_many_shapes_need_few_kernels_and_a_second_process_none(either, tmp_path):
    step = 5 if either.chip.emulated else 1
    finish(products(512, tmp_path, step))
    first = entries(tmp_path)
    assert 1 <= len(first) <= 6
    finish(products(512, tmp_path, step))
    assert entries(tmp_path) == first


def test_eight_processes_on_one_empty_folder(either, tmp_path):
    for process in [products(1, tmp_path / "new") for _ in range(8)]:
        assert finish(process)[1] == ""
    assert all(path.is_file() for path in entries(tmp_path / "new"))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:999], lambda x: x[:99] + bytes(4000) + x[4099:]])
def test_damaged_entries_are_rebuilt(either, tmp_path, damage):
    finish(products(1, tmp_path))
    for path in entries(tmp_path):
        path.write_bytes(damage(path.read_bytes()))
    finish(products(1, tmp_path))


def test_a_home_that_cannot_be_written_costs_one_warning(either, tmp_path):
    (home := tmp_path / "a file").touch()
    messages = finish(products(2, "", HOME=home, XDG_CACHE_HOME="", CUPY_CACHE_DIR=tmp_path))[1]
    assert messages.count("RuntimeWarning") == 1
    assert "CKCUPY_CACHE_DIR" in messages


def test_compiler_options_are_in_the_key(emulator, tmp_path):
    finish(products(1, tmp_path))
    count = len(entries(tmp_path))
    finish(products(1, tmp_path, CXXFLAGS="-DANYTHING"))
    assert len(entries(tmp_path)) == 2 * count


def test_a_missing_compiler_is_named(emulator, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    a = place(sample((3, 3)))
    with pytest.raises(ck.SetupError, match=r"'no-such-compiler' does not run.*CXX"):
        ck.matmul(a, a, epilogue=lambda x: x + 12345)

"""ckcupy tune, ckcupy cache, and the profiler's --save."""

import argparse
import re
from unittest import mock

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.cli.tune import read_calls
from ckcupy.runtime.cache import cached_kernels
from ckcupy.runtime.emulator import Emulator
from tests.cli.support import run
from tests.support import ROOT

CLEAN = "m,n,k,layout\n48,40,64,1\n1024,8,16,0\n"


def calls(path, ignore=None):
    with ck.emulate(), mock.patch.object(Emulator, "check_size"):
        return list(read_calls(argparse.Namespace(file=path, dtype="f16", layout=0, op="sum", ignore=ignore)))


def written(tmp_path, text):
    (path := tmp_path / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    ("text", "function", "shapes", "options"),
    [
        ("m,n,k,layout\n48,40,64,1", ck.matmul, [(48, 64), (40, 64)], {}),
        ("shape,axes\n8x4x28x82,0", ck.sum, [(8, 4, 28, 82)], {"axis": 0}),
        (
            "n,c,h,w,k,r,s,stride_h,stride_w,pad_h,pad_w,count\n2,8,7,7,16,3,3,2,2,1,1,4",
            ck.conv2d,
            [(2, 7, 7, 8), (16, 3, 3, 8)],
            {"stride": 2, "padding": 1},
        ),
    ],
    ids=["gemm", "reduce", "conv"],
)
def test_later_calls_use_the_winners(lean, store, capsys, tmp_path, text, function, shapes, options):
    dtype = "f16" if function is ck.conv2d else "f32"
    [winner] = re.findall(r": (Device\w+), ", run(capsys, f"tune {written(tmp_path, text)} --dtype {dtype}"))
    arrays = [lean.empty(shape, np.dtype(f"float{dtype[1:]}")) for shape in shapes]
    explanation = ck.explain(function, *([arrays[0], arrays[1].T] if function is ck.matmul else arrays), **options)
    assert str(explanation).startswith(f"{winner}: the tuned winner")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffM;N;K;Layout\r\n48;40;64;1\r\n;;;\r\n1024;8;16;0\r\n",
        'Sizes\n\n"K","N","M","layout","note"\n"64","40","48","1","a, b"\n\n16,8,1024.0,,\n',
        " m \t n \t k \tlayout\r48\t40\t64\t1\r# none\r1.024E+03\t8\t16\t0",
        "sep=;\n;m;n;k;layout;\n;48,00;40;64;1;\n;1024;8;16;0;\n",
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(tmp_path, text):
    clean = calls(written(tmp_path, CLEAN))
    assert [x.shape for x in clean[0].inputs] == [(48, 64), (64, 40)]
    assert calls(written(tmp_path, text)) == clean


@pytest.mark.parametrize(("name", "count"), [("ck_gemm", 104), ("ck_reduce", 43), ("resnet50_conv", 23)])
def test_the_benchmarks_lists_are_read(name, count):
    assert len(calls(ROOT / f"tests/benchmarks/shapes/{name}.csv")) == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "8,8,eight,0", "row 4: k is 'eight'"),
        (CLEAN + '"1,024",8,8,0', "row 4: m is '1,024'"),
        (CLEAN + "1,024,8,8,0", "row 4 has 5 cells"),
        (CLEAN + "#REF!,8,8,0", "row 4: m is '#REF!'"),
        (CLEAN + "8,,8,0", "row 4: n is empty"),
        (CLEAN + "8,8,8,4", "row 4: layout is 4"),
        (CLEAN + "99999,99999,99999,0", "row 4: this call has"),
        ("shape,axes\n4x5,2", "row 2: axes is (2,)"),
        ("n,c,h,w,k,r,s\n1,8,3,3,8,5,5", "row 2: the window spans 5 rows"),
        ("m,n,k,M\n1,2,3,4", "two columns are named m"),
        ("m,n\n1,2", "has no header"),
        ("m,n,k\n", "has no rows"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_tuned(emulator, store, capsys, tmp_path, text, message):
    assert message in run(capsys, f"tune {written(tmp_path, text)}", status=2)
    assert not store.exists()


def test_the_profiler_saves_and_the_cache_lists_and_clears(lean, store, capsys, tmp_path):
    (own := tmp_path / "notes.json").touch()
    [winner] = re.findall(r"^Saved: (\w+)", run(capsys, "reduce -D 8,4,28,82 -R 0 --save 1 1"), re.MULTILINE)
    x = lean.empty((8, 4, 28, 82), np.dtype("f4"))
    assert str(ck.explain(ck.sum, x, 0)).startswith(f"{winner}: the tuned winner")
    assert winner in run(capsys, "cache")

    kernels = cached_kernels()
    run(capsys, "cache clear --only winners")
    assert "cost model" in str(ck.explain(ck.sum, x, 0))
    assert cached_kernels() == kernels
    run(capsys, "cache clear")
    assert not cached_kernels()
    assert own.exists()
    assert "nothing is timed" in run(capsys, "reduce -D 8,4 -R 0 --save 1 0", status=2)

"""ckcupy tune, ckcupy cache, and the profiler's --save."""

import argparse
import re
from unittest import mock

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.cli.command import UsageError
from ckcupy.cli.lists.problems import Operand
from ckcupy.cli.tune import read_calls
from ckcupy.runtime.cache import cached_kernels
from ckcupy.runtime.dtypes import BF16, F16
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


def test_a_batch_a_bias_and_types_are_read(tmp_path):
    [batched] = calls(written(tmp_path, "B,M,N,K,TFLOPS\n3,8,16,32,1.5\nTotal,8,16,32,1.5"))
    assert [x.shape for x in batched.inputs] == [(3, 8, 32), (3, 32, 16)]
    [biased] = calls(written(tmp_path, "M,N,K,bias,dtype,outdtype\n8,16,32,True,torch.bfloat16,torch.float32"))
    assert [x.dtype.name for x in (*biased.inputs, biased.out)] == ["bfloat16", "bfloat16", "float32"]
    assert biased.bias.shape == (16,)


HIPBLASLT = """hipBLASLt version: 1000
[0]:transA,transB,grouped_gemm,batch_count,m,n,k,a_type,hipblaslt-Gflops,us
    T,N,0,1,16,8,32,bf16_r,0.5,12.1
[1]:transA,transB,grouped_gemm,batch_count,m,n,k,a_type,hipblaslt-Gflops,us
    T,N,0,1,16,8,32,bf16_r,0.6,11
"""
TUNABLE_OP = "Validator,PT_VERSION,2.11\nGemmTunableOp_Half_TN,tn_16_8_32_ld_32_32_16,Default,0.01\n"


@pytest.mark.parametrize(("text", "dtype"), [(HIPBLASLT, BF16), (TUNABLE_OP, F16)], ids=["hipBLASLt", "TunableOp"])
def test_blas_matrices_are_column_major(tmp_path, text, dtype):
    [call] = calls(written(tmp_path, text))
    assert call.inputs == (Operand((8, 32), dtype, (32, 1)), Operand((32, 16), dtype, (1, 32)))


@pytest.mark.parametrize(
    ("text", "stride", "padding"),
    [
        ("w,h,c,n,k,s,r,pad_w,pad_h,wstride,hstride\n20,10,4,2,8,5,3,2,1,3,2", (2, 3), (1, 2)),
        ("w,h,c,n,k,s,r,stride,pad\n20,10,4,2,8,5,3,2,1", (2, 2), (1, 1)),
    ],
)
def test_strides_and_paddings_in_other_spellings(tmp_path, text, stride, padding):
    [call] = calls(written(tmp_path, text))
    assert [x.shape for x in call.inputs] == [(2, 10, 20, 4), (8, 3, 5, 4)]
    assert {("stride", stride), ("padding", padding)} <= set(call.options)


def test_a_column_that_may_matter_is_ignored_only_on_request(tmp_path):
    plain, path = calls(written(tmp_path, "m,n,k\n8,8,8")), written(tmp_path, "m,n,k,activation\n8,8,8,gelu")
    with pytest.raises(UsageError, match=r"activation is 'gelu'.*--ignore activation"):
        calls(path)
    assert calls(path, ["activation"]) == plain


def test_a_listed_bias_and_batch_are_in_the_winners_key(lean, store, capsys, tmp_path):
    path = written(tmp_path, "b,m,n,k,bias\n3,8,16,32,1")
    run(capsys, f"tune {path} --dtype f32")
    a, b, bias = (lean.empty(shape, np.dtype("f4")) for shape in [(3, 8, 32), (3, 32, 16), (16,)])
    assert ck.explain(ck.matmul, a, b, epilogue=ck.epilogues.bias(bias)).why.startswith("the tuned winner")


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
        ("m,n,k,\x1b[2J,\x1b[2J\n1,2,3,4,5", r"two columns are named '\x1b[2J'"),
        ("m,n,k,beta\n8,8,8,0.5", "beta is '0.5'; that may change the problem"),
        ("m,n,k,dtype\n8,8,8,f8_r", "dtype is 'f8_r'"),
        pytest.param("m,n,k," + ",".join(map(str, range(10**5))) + "\n1,2,3", "more than 100000 cells", id="wide"),
        pytest.param("m,n,k," + ",".join(map(str, range(200))) + "\n1,2,3", "more than 200 columns", id="named"),
        pytest.param("\n" * 9_900_000, "has no header", id="empty"),
        pytest.param("m,n,k\n" + "8,8,8\n" * 1_650_000 + "8,8,x", "row 1650002: k is 'x'", id="long"),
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

"""Every public function on a real cupy-rocm wheel: chip detection, hipRTC, loading and launch."""

import os
import re
from pathlib import Path

import cupy
import numpy as np
import pytest

import ckcupy as ck
from ckcupy import reference
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16
from ckcupy.runtime.gpu import Gpu
from tests.cli.support import run
from tests.rocm.runtime import NAME
from tests.support import assert_equal, assert_matches, check_conv, check_matmul, place, sample

REDUCTIONS = ["sum", "prod", "mean", "var", "std", "max", "min", "argmax", "argmin", "nansum", "nanmax", "nanmin"]


def assert_close(result, expected):
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_allclose(ck.asnumpy(result), expected, rtol=1e-5, atol=1e-5)


def test_the_chip_is_detected(runtime, capsys):
    assert cupy.cuda.runtime.is_hip
    assert (current_target().chip, current_target().title) == (runtime.chip, NAME)
    assert cupy.cuda.runtime.getDeviceProperties(0)["l2CacheSize"] == 2**20
    assert "hipRTC" in run(capsys, "info")


@pytest.mark.parametrize("dtype", ["f2", BF16, "f4", "f8", "i1"], ids=str)
def test_matmul(runtime, dtype):
    a, b = sample((72, 96), dtype), sample((96, 40), dtype)
    check_matmul(a, b, ck.epilogues.bias_relu, [sample(40, dtype)], dtype="i4" if dtype == "i1" else dtype)
    assert any(entry.startswith("gemm") for entry, _ in runtime.launched)


def test_dot_and_a_formula_that_calls_the_math_library():
    a = sample((24, 24), "f4") / 4
    assert_close(ck.dot(place(a), place(a), epilogue=np.tanh), np.tanh(a.astype("f8") @ a))


def test_int4(monkeypatch):
    a = sample((32, 64), "i1") >> 4
    packed = ck.pack_int4(place(a))
    assert_equal(ck.matmul(packed, packed.T, dtype="i4"), a.astype("i8") @ a.T)
    monkeypatch.setattr("ckcupy.functions.dispatch._execute", None)  # so the second call must take the fast path
    assert_equal(ck.matmul(packed, packed.T, dtype="i4"), a.astype("i8") @ a.T)


@pytest.mark.parametrize("strategy", ["reduction", "atomic"])
def test_stream_k_with_its_workspace(strategy):
    op = ck.DeviceGemmStreamK(strategy=strategy, k_batch=3)
    check_matmul(sample((40, 520)), sample((520, 48)), instance=op)


@pytest.mark.parametrize("backward", [False, True])
def test_convolution(backward):
    options = reference.conv.Convolution((2, 2), ((1, 1), (1, 1)))
    check_conv((2, 9, 9, 16), (24, 3, 3, 16), options, backward=backward, fused=True)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    x = sample((5, 70), "f4")
    assert_close(getattr(ck, name)(place(x), axis=1), getattr(np, name)(x.astype("f8"), axis=1))


def test_reduce_and_vector_norm():
    x = sample((300, 8), "f4")
    assert_close(ck.reduce(place(x), "absmax", 0, alpha=2), 2 * abs(x).max(0))
    assert_close(ck.vector_norm(place(x)), np.linalg.norm(x))


@pytest.mark.parametrize(("function", "reduce"), [(ck.max_pool2d, np.max), (ck.avg_pool2d, np.mean)])
def test_pooling(function, reduce):
    x = sample((2, 6, 6, 8), "f4")
    assert_close(function(place(x), 2), reduce(x.reshape(2, 3, 2, 3, 2, 8), (2, 4)))


def test_copies():
    x, out = sample((40, 24), BF16), cupy.empty((40, 24), "f4")
    assert_equal(ck.ascontiguousarray(ck.asarray(x).T), x.T)
    ck.copyto(out, ck.asarray(x))
    assert_equal(out, x)


def test_bfloat16_comes_from_another_type():
    x = sample(16, "f4")
    assert_equal(ck.asarray(ck.asarray(x), BF16), x.astype(BF16))


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
def test_rows(op):
    x = sample((5, 100))
    value = reference.rows.normalised(reference.reduce.exactly(x, x.dtype), op, (1,), 1e-5 * ("norm" in op))
    result = getattr(ck, op)(place(x), **({"eps": 1e-5} if "norm" in op else {}))
    assert_matches(result, reference.Expected(value, x.dtype))


def test_attention():
    q, v = sample((2, 20, 16), "f4"), sample((2, 20, 8), "f4")
    weights = np.tril(np.exp(q.astype("f8") @ q.swapaxes(1, 2) / 4))
    assert_close(ck.attention(place(q), place(q), place(v), causal=True), weights @ v / weights.sum(2, keepdims=True))


def test_an_out_that_overlaps_its_input():
    x = ck.asarray(host := sample((16, 16), "f4"))
    assert_close(ck.matmul(x, x, out=x), host.astype("f8") @ host)


def test_calls_go_to_the_current_stream(runtime):
    x = place(sample((5, 70), "f4"))
    with cupy.cuda.Stream() as stream:
        ck.sum(x, axis=1)
    assert {launched_on for _, launched_on in runtime.launched} == {stream.ptr}


def test_cupy_is_asked_whether_it_can_capture(monkeypatch):
    """AMD's build of CuPy 13 can, where the one on PyPI raises."""
    assert Gpu(0).can_capture == (cupy.__version__ >= "14")
    monkeypatch.setattr(cupy.cuda.Stream, "is_capturing", lambda self: False, raising=False)
    assert Gpu(0).can_capture


def test_timing_and_tuning(store):
    x = place(sample((5, 70), "f4"))
    assert ck.time(ck.sum, x, axis=1, config=ck.StreamConfig(warmup=0, repeat=2, flush_cache=True)) > 0
    tuning = ck.tune(ck.sum, x, axis=1, config=ck.StreamConfig(warmup=0, repeat=1))
    assert ck.explain(ck.sum, x, axis=1).instance == tuning.best
    ck.release_graph_memory()


def test_another_librarys_array():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        __dlpack__ = None

    x = sample((5, 70), "f4")
    assert_close(ck.sum(Foreign(ck.asarray(x)), axis=1), x.sum(1))


def test_the_command_line(capsys):
    assert "valid:y" in run(capsys, "example tile_copy -warmup=0 -repeat=1")
    assert "Passed" in run(capsys, "selftest --sample --only pool tile 'gemm vector' 'gemm transposed'")


def test_the_report(capsys, monkeypatch, tmp_path):
    """CuPy's own kernels need hipcc and rocBLAS, which the stand-in lacks, so the report goes on without them."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path(os.environ["STAND_IN_LIBRARY"]).parent))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(__file__).parent), str(Path(__file__).parents[2])]))
    run(capsys, f"report --small --only pool --output {tmp_path / 'report.md'}")
    text = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert all(x in text for x in (NAME, f"cupy {cupy.__version__}", "11 checks against float64 passed, and none"))
    assert len(re.findall(r"^\| .+? \| [\d.e+]+ \|", text, re.MULTILINE)) == 9

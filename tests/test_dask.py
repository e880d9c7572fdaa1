"""ckcupy.dask, on a cluster of two worker processes."""

import pickle

import numpy as np
import pytest

import ckcupy as ck
from ckcupy import reference
from tests.support import assert_equal, assert_matches, finish, sample, start_python

da, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")

import ckcupy.dask as ckd  # noqa: E402


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, processes=True) as cluster, distributed.Client(cluster) as client:
        yield client


def chunked(x, chunks):
    return da.from_array(ck.asarray(x), chunks, asarray=False)


def test_the_epilogue_comes_once_after_the_sum(either, client):
    @ck.epilogue
    def gated(acc, bias, gate, scale):
        return np.maximum(acc * scale + bias, 0) * gate

    a, b, bias, gate = sample((48, 160)), sample((160, 32)), sample(32), sample((48, 32))
    e = ckd.matmul(chunked(a, (24, 32)), chunked(b, (64, 16)), epilogue=gated(ck.asarray(bias), chunked(gate, 16), 0.5))
    assert_matches(e.compute(), reference.gemm.matmul(a, b, "f2", gated.__wrapped__, [bias, gate, 0.5]))


def test_an_index_counts_across_chunks(either, client):
    a, spelt = chunked(np.zeros((6, 6), "f4"), 4), ck.epilogue(lambda acc, i, j: acc + 6 * i + j)
    assert_equal(ckd.matmul(a, a, epilogue=spelt(ck.index(0), ck.index(-1))).compute(), np.arange(36).reshape(6, 6))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("shapes", [[(3, 1, 8, 16), (2, 16, 8)], [(16,), (2, 16, 8)], [(8, 16), (16,)], [(16,), (16,)]])
def test_batches_and_vectors(either, client, shapes):
    a, b = (sample(shape, "i1") for shape in shapes)
    a_chunks, b_chunks = ([2 if n < 8 else 8 for n in shape] for shape in shapes)
    assert_equal(ckd.matmul(chunked(a, a_chunks), chunked(b, b_chunks), dtype="i4").compute(), a.astype("i8") @ b)


def test_partial_results_stay_wide(either, client):
    """In float16, each chunk's sum would overflow."""
    x = chunked(np.repeat([60000, -60000, 0.5], 8).astype("f2"), 8)
    results = [ckd.sum(x), ckd.matmul(x, chunked(np.ones(24, "f2"), 8)), ckd.mean(x[:8])]
    assert {result.dtype for result in results} == {np.dtype("f2")}
    assert [float(x) for x in client.gather(client.compute(results))] == [4, 4, 60000]
    assert ckd.vector_norm(chunked(np.full(16, 1000, "f2"), 8)).compute() == 4000


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("dtype", "axis", "keepdims"), [("f4", None, False), ("i1", 0, True), ("f4", (-1, 1), False)])
def test_reductions_are_numpys(either, client, dtype, axis, keepdims):
    host = sample((10, 4, 8), dtype)
    x = chunked(host, (2, 4, 4))
    for name in ("sum", "mean", "max", "min"):
        lazy = getattr(ckd, name)(x, axis, keepdims=keepdims)
        expected = getattr(np, name)(host, axis, keepdims=keepdims)
        result = ck.asnumpy(lazy.compute())
        assert (lazy.shape, lazy.dtype) == (result.shape, result.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("order", [1, 3, np.inf])
def test_vector_norm(either, client, order):
    host = sample((10, 8), "f4")
    result = ckd.vector_norm(chunked(host, (2, 4)), axis=0, ord=order).compute()
    np.testing.assert_allclose(ck.asnumpy(result), np.linalg.norm(host.astype("f8"), order, 0), 1e-5)


def test_a_norm_of_chunks_does_not_overflow(either, client):
    np.testing.assert_allclose(
        ck.asnumpy(ckd.vector_norm(chunked(np.array([3e20, 4e20], "f4"), 1)).compute()), 5e20, 1e-6
    )


PLANNED = """
import dask; dask.config.set({"array.query-planning": True, "scheduler": "sync"})
import dask.array as da, numpy as np, ckcupy.dask as ckd
x = da.from_array(np.ones((4, 6), "f4"), 2)
print(ckd.sum(x).compute(), ckd.matmul(x, x[0]).compute().tolist())
"""


def test_with_query_planning(emulator):
    assert finish(start_python("-c", PLANNED))[0] == "24.0 [6.0, 6.0, 6.0, 6.0]\n"


def test_bad_input_is_refused_before_anything_runs(emulator):
    x = chunked(sample((8, 6)), 4)
    with pytest.raises(ValueError, match=r"\(8, 6\)"):
        ckd.matmul(x, x)
    with pytest.raises(np.exceptions.AxisError):
        ckd.sum(x, 2)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        ckd.max(x[x > 0])
    with pytest.raises(TypeError, match="complex"):
        ckd.sum(x.astype("c8"))
    with pytest.raises(TypeError, match="masked array"):
        ckd.mean(da.ma.masked_greater(x, 0))


def test_numpy_chunks_need_the_emulator():
    with pytest.raises(TypeError, match="to_backend"):
        ckd.sum(da.ones(4))


@pytest.mark.parametrize("name", [name for name in ck.__all__ if name.endswith("Error")])
def test_errors_pickle(name):
    error = pickle.loads(pickle.dumps(getattr(ck, name)("why")))
    assert (type(error), str(error)) == (getattr(ck, name), "why")


def test_a_workers_error_comes_back(emulator, client):
    with pytest.raises(TypeError, match="not a CuPy array"):
        client.submit(ck.sum, np.ones(3)).result()


SCRIPT = """
import cloudpickle, pickle, subprocess, sys, ckcupy as ck
@ck.epilogue
def shifted(acc, by): return acc + by
assert pickle.loads(pickle.dumps(shifted(2))).evaluate(1, 2) == 3
subprocess.run([sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).evaluate(1, 2))"],
               input=cloudpickle.dumps(shifted(2)), check=True)
"""


def test_a_scripts_own_formula_pickles(emulator):
    assert finish(start_python("-c", SCRIPT))[0] == "3\n"

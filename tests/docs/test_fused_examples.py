"""The examples that are plain NumPy under `ck.fuse`, against the same functions on float64 arrays."""

import re

import numpy as np
import pytest

import ckcupy as ck
from tests.docs.test_search_examples import example, squared_distances
from tests.fusion.support import check
from tests.support import assert_equal, sample


def test_training(either):
    names, random = example("training"), np.random.default_rng(0)
    x, y, layers = sample((40, 8), "f4"), sample((40, 4), "f4"), names["new_layers"]([8, 16, 16, 4], random)
    exact = [[[ck.asnumpy(each).astype("f8") for each in part] for part in layer] for layer in layers]
    for step in 1, 2, 3:
        loss = names["training"](ck.asarray(x), ck.asarray(y), layers, 0.01, step)
        assert float(loss) == pytest.approx(names["training"].__wrapped__(x, y, exact, 0.01, step), 1e-4)
    for (weight, bias), (exact_weight, exact_bias) in zip(layers, exact, strict=True):
        for result, expected in zip([*weight, *bias], [*exact_weight, *exact_bias], strict=True):
            np.testing.assert_allclose(ck.asnumpy(result), expected, rtol=1e-3, atol=1e-3 * abs(expected).max())
    kinds = [
        kernel.problem.split()[1]
        for kernel in ck.explain(names["training"], ck.asarray(x), ck.asarray(y), layers, 0.01, 1).kernels
    ]
    assert (kinds.count("gemm"), kinds.count("formula")) == (8, 6)


def test_heat(either):
    check(example("heat")["heat"].__wrapped__, sample((30, 40), "f4"), 0.2, 5)


def test_edges(either):
    filters, image = pytest.importorskip("scipy.ndimage"), sample((40, 50), "f4")
    for sigma in 2.0, 1.0:
        blurred = filters.gaussian_filter(image.astype("f8"), sigma)
        magnitude = np.hypot(filters.sobel(blurred, 0), filters.sobel(blurred, 1))
        result = ck.asnumpy(example("edges")["edges"](ck.asarray(image), sigma))
        np.testing.assert_allclose(result, (magnitude - magnitude.min()) / np.ptp(magnitude), atol=1e-5)


def test_plain_numpy(either):
    names, x = example("plain_numpy"), sample((300, 16), "f4")
    check(names["rbf"].__wrapped__, x, x[:, 0], 1 / 16)
    check(names["covariance_of"].__wrapped__, x + 100)
    centres, labels = names["kmeans"](ck.asarray(x), ck.asarray(x[:5]), 1)
    assert_equal(labels, nearest := squared_distances(x, x[:5]).argmin(1))
    np.testing.assert_allclose(ck.asnumpy(centres), [x[nearest == n].mean(0, "f8") for n in range(5)], atol=1e-6)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "text"),
    [("training", r"to 0\.0"), ("heat", r"\[82\. 66\."), ("plain_numpy", "rbf: 2 kernels"), ("edges", "column 1[23]")],
)
def test_each_runs_as_a_script(either, capsys, name, text):
    example(name, run_name="__main__")
    assert re.search(text, capsys.readouterr().out)

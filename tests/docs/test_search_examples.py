"""The examples of k-means, nearest neighbours and kernel sums, against NumPy in float64."""

import re
import runpy

import numpy as np
import pytest

import ckcupy as ck
from tests.support import ROOT, assert_equal, sample


def example(name, **options):
    return runpy.run_path(str(ROOT / f"docs/examples/{name}.py"), **options)


def squared_distances(x, y):
    return ((x[:, None].astype("f8") - y) ** 2).sum(-1)


def test_kmeans(either):
    x = 100 + sample((600, 8), "f4")
    centres = start = np.concatenate([x[:5], np.zeros((1, 8), "f4")])  # the last has no points
    for _ in range(3):
        labels = squared_distances(x, centres).argmin(1)
        centres = np.array([*(x[labels == label].mean(0, "f8") for label in range(5)), centres[5]])
    found = example("kmeans")["kmeans"](ck.asarray(x), ck.asarray(start), 3)
    np.testing.assert_allclose(ck.asnumpy(found[0]), centres, rtol=1e-6)
    assert_equal(found[1], labels)


def test_kmeans_of_halves_whose_squares_are_too_large_for_that_type(either):
    start = np.array([[300, 0], [0, 300], [-300, 0], [0, -300]], "f2")
    labels = np.arange(200) % 4
    x = start[labels] + sample((200, 2), "f2")
    assert_equal(example("kmeans")["kmeans"](ck.asarray(x), ck.asarray(start), 1)[1], labels)


def test_neighbours(either):
    queries, points, labels = sample((40, 8), "f4"), sample((300, 8), "f4"), np.arange(300) % 3
    votes = labels[np.argsort(squared_distances(queries, points))[:, :7]]
    found = example("neighbours")["classify"](*map(ck.asarray, (queries, points, labels)), 7, 3)
    assert_equal(found, [np.bincount(row).argmax() for row in votes])


def test_rbf(either):
    x, weights = sample((300, 16), "f4"), sample(300, "f4")
    found = example("rbf")["rbf"](ck.asarray(x), ck.asarray(weights), 1 / 16)
    np.testing.assert_allclose(ck.asnumpy(found), np.exp(-squared_distances(x, x) / 16) @ weights, atol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "text"),
    [("kmeans", r"\[\[0, 0], \[10, 0], \[0, 10]]"), ("neighbours", r"(9\d|100)% of"), ("rbf", r"is 0\.17")],
)
def test_each_runs_as_a_script(either, capsys, name, text):
    example(name, run_name="__main__")
    assert re.search(text, capsys.readouterr().out)

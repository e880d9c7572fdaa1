"""`cdist` and `nearest` against SciPy and scikit-learn in float64. Their distances do not cancel."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.ops.call import CallSpec
from ckcupy.ops.distance.lowering import NearestOptions
from ckcupy.ops.plan import PlanBuilder
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.dtypes import BF16, F32
from ckcupy.runtime.tensors import Tensor
from tests.support import COLUMNS, Placed, ar, assert_equal, check_call, examples, layouts, place, sample

EXPANDED = ["euclidean", "sqeuclidean", "cosine"]


@st.composite
def point_sets(draw):
    m, n = (draw(st.sampled_from([37, 1, 3, 130])) for _ in range(2))
    width, dtype = draw(st.sampled_from([8, 1, 3, 64, 67])), draw(st.sampled_from(["f4", "f2", BF16, "f8", "i1"]))
    x, y = sample((m, width), dtype), sample((n, width), dtype, 1)
    y[::3] = x[0]
    return [place(each, draw(layouts(2))) for each in (x, y)]


def far_points(count, seed, dtype="f4"):
    """They lie in tight clusters, far from the origin, and every seventh is the first again."""
    points = 1000 + sample((5, 24), "f8")[np.arange(count) % 5] + sample((count, 24), "f8", seed) / 32
    points[::7] = 1000 + sample((5, 24), "f8")[0]
    return points.astype(dtype)


@examples(8)
@given(points=point_sets(), metric=st.sampled_from([*EXPANDED, "cityblock", "chebyshev"]))
def test_random_distances(either, points, metric):
    check_call(ck.cdist, *points, metric)


@examples(8)
@given(points=point_sets(), metric=st.sampled_from([*EXPANDED, "dot"]), data=st.data())
def test_random_neighbours(either, points, metric, data):
    k = data.draw(st.none() | st.integers(0, len(points[1])))
    check_call(ck.nearest, *points, k, metric=metric)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("metric", [*EXPANDED, "cityblock", "chebyshev"])
def test_cdist_is_scipys_far_from_the_origin(both_kernels, metric):
    x, y = far_points(50, 1), far_points(140, 2)
    expected = pytest.importorskip("scipy.spatial.distance").cdist(x.astype("f8"), y.astype("f8"), metric)
    tolerances = {"rtol": 5e-3, "atol": 1e-15} if metric == "cosine" else {"rtol": 2e-5}  # the angles are 1e-5 and up
    np.testing.assert_allclose(ck.asnumpy(ck.cdist(place(x), place(y), metric)), expected, **tolerances)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("k", [10, 1])
def test_nearest_is_scikit_learns_far_from_the_origin(both_kernels, k):
    x, y = far_points(50, 1), far_points(400, 2)
    search = pytest.importorskip("sklearn.neighbors").NearestNeighbors(algorithm="kd_tree").fit(y.astype("f8"))
    distances, indices = map(ck.asnumpy, ck.nearest(place(x), place(y), k))
    np.testing.assert_allclose(distances, search.kneighbors(x.astype("f8"), k)[0], rtol=1e-4)
    np.testing.assert_allclose(distances, np.linalg.norm(x[:, None].astype("f8") - y[indices], axis=-1), rtol=1e-6)
    assert_equal(indices[0], 7 * np.arange(k))


def test_halves_far_from_the_origin_are_centred_exactly(either):
    x, y = ((1000 + 2 * sample((count, 64), "f8")).astype("f2") for count in (40, 200))
    squares = ((x[:, None].astype("f8") - y) ** 2).sum(-1)
    assert_equal(ck.nearest(place(x), place(y))[1], squares.argmin(1))


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e30), ("f4", 1e-30), ("f8", 1e300), ("f8", 1e-300)])
def test_neighbours_whose_squares_overflow_or_underflow(either, dtype, size):
    x, y = sample((20, 8), dtype), sample((90, 8), dtype)
    distances = np.linalg.norm(x[:, None].astype("f8") - y, axis=-1)
    found = ck.nearest(place(x * size), place(y * size), 2)
    assert_equal(found[1], distances.argsort()[:, :2])
    np.testing.assert_allclose(ck.asnumpy(found[0]), size * np.sort(distances)[:, :2], rtol=1e-6)


def test_close_points_keep_their_digits(either):
    def distance(x, y):
        others = np.concatenate([[y], -np.ones((3, len(y)))]).astype("f4")
        return float(ck.cdist(place(np.array([x], "f4")), place(others))[0, 0])

    assert distance([0.712593], [0.7123166]) == pytest.approx(0.00027645, rel=2e-5)
    assert distance([1] * 1000, [1.001] * 1000) == pytest.approx(0.0316243, rel=1e-5)
    assert [distance([size], [-size]) / size for size in (1e-30, 1e30)] == pytest.approx([2, 2])


@pytest.mark.parametrize("metric", EXPANDED)
def test_a_point_is_at_distance_0_from_itself(either, metric):
    x = sample((100, 64), "f4")
    x[5] = 0
    out = Placed.blank((100, 100), "f4", COLUMNS)
    check_call(ck.cdist, placed := place(x), placed, metric, out=out.array)
    assert_equal(out.get().diagonal(), np.zeros(100))
    distances, indices = ck.nearest(placed, placed, metric=metric)
    assert_equal(distances, np.zeros(100))
    assert_equal(indices, np.arange(100))


def test_a_nan_spoils_only_its_own_point(either):
    x, y = sample((9, 8), "f4"), sample((20, 8), "f4")
    y[0, 3] = np.nan
    assert_equal(np.isnan(check_call(ck.cdist, place(x), place(y))), [np.arange(20) == 0] * 9)
    assert (check_call(ck.nearest, place(x), place(y))[1] > 0).all()


@pytest.mark.parametrize("dtype", ["f4", "?"])
def test_the_epilogue_sees_close_pairs_too(either, dtype):
    x, radius = place(points := far_points(40, 1)), np.linspace(1e-3, 9, 40, dtype="f4")
    within = ck.cdist(x, x, dtype=dtype, epilogue=ck.epilogue(np.less)(place(radius)))
    assert_equal(within, np.linalg.norm(points[:, None].astype("f8") - points, axis=-1) < radius)


def test_empty_arrays(either):
    assert ck.cdist(place(ar(3, 4)), place(ar(0, 4))).shape == (3, 0)
    assert ck.nearest(place(ar(0, 4)), place(ar(3, 4)), 2)[1].shape == (0, 2)
    for metric in "euclidean", "chebyshev":
        assert_equal(ck.cdist(place(ar(2, 0)), place(ar(3, 0)), metric), np.zeros((2, 3)))


@pytest.mark.parametrize("chip", ["sm_90", "gfx90a"])
def test_memory_does_not_grow_with_the_product(chip):
    points = tuple(Tensor.packed(name, place, F32, (10**6, 128)) for place, name in enumerate("xy"))
    problem = NearestOptions("euclidean", 10, None).lower(CallSpec(points, (), (), 2)).problem
    ck.DeviceDistance().build(problem, plan := PlanBuilder(KNOWN_CHIPS[chip]))
    assert sum(plan.workspace_bytes.values()) < 1.3 * sum(x.distinct_bytes for x in points)
    assert len(plan.launches) <= 10


def test_a_million_queries_among_a_million_points(gpu):
    x, y = (gpu.xp.random.default_rng(seed).random((10**6, 16), "f4").astype("f2") for seed in range(2))
    distances = ck.asnumpy(ck.nearest(x, y, 10)[0][::99991])
    points = ck.asnumpy(y).astype("f8")
    expected = [np.sort(np.linalg.norm(points - query, axis=1))[:10] for query in ck.asnumpy(x[::99991])]
    np.testing.assert_allclose(distances, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("function", "shape", "options", "message"),
    [
        ("cdist", (5, 3), {}, r"x is \(2, 4\) and y is \(5, 3\)"),
        ("cdist", (4,), {}, "y is .* a row for each point"),
        ("cdist", (5, 4), {"metric": "dot"}, "metric is 'dot'; it must be one of"),
        ("nearest", (5, 4), {"metric": "cityblock"}, "metric is 'cityblock'"),
        ("nearest", (5, 4), {"k": 6}, "k is 6, but y has 5 points"),
        ("nearest", (0, 4), {}, "no point"),
    ],
)
def test_bad_arguments_are_named(emulator, function, shape, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ck, function)(ar(2, 4), ar(*shape), **options)

"""Each kind of call that a fused function may make gives NumPy's types, shapes and values."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.fusion.support import check
from tests.support import assert_equal, sample

pytestmark = pytest.mark.skipif(np.__version__ < "2", reason="the reference needs NumPy 2's promotion")

X, Y, V, CUBE = sample((6, 20), "f4"), sample((6, 20), "f4", 1), sample(20, "f4"), sample((4, 5, 6), "f4")
Z, W = (sample((6, 40), "f4", seed).view("c8") for seed in (2, 3))
PAD_MODES = "edge", "wrap", "reflect", "symmetric"
ROWS = np.array([3, -1, 0, 3])

CASES = {
    "views": (lambda x: (x.T[::-2] + 1, x[None, 1, ..., 2:5] * 2, x.reshape(3, -1, 4).swapaxes(0, 1) - 1, x.mT), X),
    "reshapes": (lambda x: (x.T.reshape(-1), x.reshape(20, 6, order="F") * 2, x[:, ::2].ravel(), x.flatten()), X),
    "more views": (lambda c: (np.moveaxis(c, 0, -1) * 2, *np.split(c, 2), np.diagonal(c), np.expand_dims(c, 1)), CUBE),
    "windows": (lambda v: sliding_window_view(v, 7).mean(-1), V),
    "joins": (lambda x, y: (np.concatenate([x, 2 * y], 1), np.stack([x, y], -1), np.vstack([x, y[0]])), X, Y),
    "copies": (lambda x: (np.tile(x, (2, 1, 2)), x.repeat(3, 0), np.pad(x, ((1, 2), (0, 1))), np.diff(x, 2)), X),
    "more joins": (lambda x, v: (np.column_stack([v, x.T]), np.dstack([v, -v]), np.append(x, v), *np.unstack(x)), X, V),
    "blocks": (lambda x, v: (np.block([[x, -x], [v, v]]), np.block([v, 1]), np.block([[[v]], [[v]]])), X, V),
    "grids": (lambda x, v: (*np.meshgrid(v, x[0, :3], x[1, :2]), *np.broadcast_arrays(x, v)), X, V),
    "sparse grids": (lambda x, v: np.meshgrid(v, x, sparse=True, indexing="ij"), X, V),
    "padding": (lambda x: [np.pad(x[:3], ((7, 2), (0, 1)), mode) for mode in PAD_MODES], X),
    "padding one row": (lambda z: [np.pad(z[:1], 2, mode) for mode in PAD_MODES], Z),
    "differences": (
        lambda x: (np.diff(x, prepend=0), np.diff(x, 2, 0, append=x[:2]), np.diff(x > 0), np.diff(x, 0)),
        X,
    ),
    "gradients": (
        lambda c, h: (*np.gradient(c, h), *np.gradient(c, 2, 3, axis=(-1, 0)), np.gradient(c[0, 0])),
        CUBE,
        0.1,
    ),
    "more gradients": (lambda i, z: (np.gradient(i), np.gradient(z[:2], axis=0)), ROWS, Z),
    "integrals": (lambda x, y: (np.trapezoid(x, dx=0.1), np.trapezoid(x, y), np.trapezoid(x, y[:, 0], axis=0)), X, Y),
    "diagonals": (lambda x, v: (np.diag(x, 1), np.diag(v), np.diag(v, 2), np.diag(v[:3], -1)), X, V),
    "creation": (lambda x: (np.ones_like(x, "i2"), np.full_like(x, 2.5, shape=3), np.arange(2, 9, 3, like=x)), X),
    "plain creation": (lambda x: x * np.arange(20, dtype="f4") + np.eye(6, 20, dtype="f4"), X),
    "triangles": (lambda x: np.tril(x, 2) - np.triu(x, -1), X),
    "rolls": (lambda x: np.roll(x, 3, 1) + np.roll(x, (-1, 25), (0, 1)) + np.roll(x, 7), X),
    "gathers": (lambda c, i: (c[i], c[:, i, 1], c[i, :, i], c[..., i[:, None], [0, 1]], c[1, None, i]), CUBE, ROWS),
    "sparse gather": (lambda x, i: np.exp(x - x.max(1)[:, None])[np.arange(4), i], X, ROWS),
    "along an axis": (lambda x: np.take_along_axis(x, x.argmax(1)[:, None], 1), X),
    "sums": (lambda c: (c.sum((0, 2)), c.prod(1, keepdims=True), c.sum(where=c > 0, initial=2), c.mean(-1)), CUBE),
    "extremes": (lambda x: (x.min(0), x.argmin(), x.max(1, initial=1), np.ptp(x), (x > 2).any(1), np.all(x > -2)), X),
    "spreads": (lambda x: (x.var(0, ddof=1), (x + 1000).std(1) * 0, x.std(1), x.var(where=x > 0)), X),
    "nans": (lambda x: [f(np.log(x), 1) for f in (np.nansum, np.nanmax, np.nanmean, np.nanstd, np.max, np.argmax)], X),
    "norms": (lambda x: (np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.norm(x, np.inf, 1), np.trace(x)), X),
    "matrix norms": (lambda c: [np.linalg.norm(c, order, (2, 0)) for order in (1, -1, np.inf, -np.inf, "fro")], CUBE),
    "covariances": (lambda x, y: (np.cov(x), np.cov(x, rowvar=False, bias=True), np.cov(x[0], y, ddof=3)), X + 100, Y),
    "a row among columns": (lambda x, y: np.cov(x.T, y[:1], rowvar=False), X, Y),
    "correlations": (lambda x, z: (np.corrcoef(x), np.corrcoef(x[0]), np.cov(x[0]), np.cov(z)), X, Z),
    "comparisons": (lambda x, y: [f(x, z) for f in (np.allclose, np.array_equal) for z in (x, y, x[0])], X, Y),
    "polynomials": (lambda x, v: (np.polyval(v[:4], x), np.polyval([1.5, 0, 2], x), np.polyval(v[:2], 3)), X, V),
    "selections": (lambda x, y: (np.select([x > 1, x > 0], [y, 2]), np.select([x[0] > 0], [1], -1.5)), X, Y),
    "averages": (lambda x, v: (np.average(x, 1, v * v), np.count_nonzero(x > 0), np.add.reduce(x)), X, V),
    "weights": (lambda c, i: (np.average(c, (2, 0), c[:, 0].T ** 2), np.average(i, 0, abs(c[:, 0, 0]))), CUBE, ROWS),
    "scans": (lambda x: (np.cumsum(x * 2, 1) + 1, x.cumprod(0), x.cumsum()), X),
    "products": (lambda x, y, v: (x @ y.T, v @ x.T, np.dot(2 * x, v), np.outer(v, v), np.vdot(x, y), x.T @ x), X, Y, V),
    "einsum": (lambda c, x: (np.einsum("abc,cd->dab", c, x) + 1, np.einsum("abc->ca", c), np.einsum("ba", x)), CUBE, X),
    "einsum of formulas": (
        lambda c, x: (
            np.einsum("abc,abc->ba", c * 2, c),
            np.einsum("c,abc,ba", x[:, 0], c + 1, c[..., 0].T),
            np.einsum("c,abc,ba->ca", x[:, 0], c + 1, c[..., 0].T),
            np.einsum("abc,c->", c[..., :1] * 2, x[:, 0]),
        ),
        CUBE,
        X,
    ),
    "chains": (lambda x, y, v: (np.linalg.multi_dot([x.T, y, y.T, x, v]), np.linalg.multi_dot([v, x.T, y])), X, Y, V),
    "matrix powers": (lambda c: [np.linalg.matrix_power(c[..., :5], n) for n in (0, 1, 2, 5)], CUBE),
    "kronecker": (lambda x, c: (np.kron(x[:2], x.T), np.kron(x[0], c), np.kron(2, x)), X, CUBE),
    "tensordot": (lambda c, x: (np.tensordot(c, x, 1), np.inner(x, x), np.cross(c[..., :3], c[..., 3:])), CUBE, X),
    "empty": (lambda x: (x[:0] * 2, x[:0].sum(0), x[:, :0] @ x[:, :0].T + 1, x[:0].sum(1), x[:0].any()), X),
    "no dimensions": (lambda x, s: (x[1, 2] * s, s + 1, x.sum() ** 2), X, np.array(3, "f4")),
    "powers": (lambda x: [abs(x) ** p for p in (0.5, -0.5, 1.5, -1.5, -1, -2, 3, 2.5, 7)], X),
    "rare ufuncs": (lambda x, y: (np.logaddexp2(x, y), np.sinc(x), np.i0(3 * x), *np.frexp(x), np.ldexp(x, 5)), X, Y),
    "of integers": (lambda i: (np.gcd(i, 36), np.lcm(i % 50, 6), np.bitwise_count(i), *divmod(i, 7)), sample(40, "i4")),
    "ufunc options": (
        lambda x, y: (np.add(x, y, dtype="f8"), np.multiply.outer(x[0], y[0]), np.exp(x, out=y, where=x > 0)),
        X,
        Y,
    ),
    "scalars": (lambda x, a, n: (x * a**n / math.sqrt(n), x[:n] * np.sqrt(a), a * 2, n + 1), X, 0.5, 3),
    "numpy scalars": (lambda x, a, b: (x * a, x.astype("f2") * b, x > b), X, np.float64(2), np.float32(0.25)),
    "bfloat16": (lambda x: (x * x + x, x.max(0)), X.astype(BF16)),
    "complex": (lambda z, w: (z * w - 2j, z / w, 1 / z.conj(), abs(z), np.angle(z), np.exp(z), z**3, z == w), Z, W),
    "complex sums": (lambda z, x: (z.sum(0), z.mean(), z.var(1), z @ z.T, x @ z.T, np.linalg.norm(z), z[1:].T), Z, X),
    "complex parts": (lambda z, x: (x + 1j * x, z.real * z.imag, np.where(x > 0, z, 1), np.sqrt(z), np.log(z)), Z, X),
    "complex copies": (lambda z: (np.tile(z, 2), z.repeat(2, 0), np.diff(z), np.triu(z), np.einsum("ab->ba", z)), Z),
    "complex NaNs": (lambda z: np.isclose(*[np.where(z.real > 0, complex(1, np.nan), z)] * 2, equal_nan=True), Z),
    "complex tests": (lambda z, w: (np.isclose(z, w, 1), np.allclose(z, z), z.any(0), (z - z[0]).all(1)), Z, W),
    "complex einsum": (lambda z, w, x: (np.einsum("ab,cb->ca", z, w), np.einsum("ab,ab->b", x * 2, z)), Z, W, X),
    "complex scalar": (lambda x, a: (x * a, x.astype("c8"), np.zeros_like(x, "c16")), X, 2 - 1j),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_as_numpy(either, case):
    check(*case)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@pytest.mark.parametrize(
    ("a", "v"), [(V, X[0, :4]), (X[0, :6], V), (V[:5], V[5:10]), (Z[0, :3], W[0]), (ROWS, ROWS[:2])]
)
def test_convolution_of_vectors(either, a, v, mode):
    check(lambda a, v: (np.convolve(a, v, mode), np.correlate(a, v, mode)), a, v)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="NumPy 2.2 added them")
def test_products_of_matrices_and_vectors(either):
    check(lambda c, z: (np.matvec(c, c[:, 0]), np.vecmat(z[:, 0], z)), CUBE, Z)


def test_the_normal_distribution(either):
    ndtr = pytest.importorskip("scipy.special").ndtr
    check(lambda x: (ndtr(x), np.log(ndtr(x.astype("f8") - 20))), X)


@pytest.mark.parametrize(
    ("function", "dtype", "value", "expected"),
    [
        (lambda x: x + 100, "u1", 200, np.uint8(44)),
        (lambda x: (x + 100) // 2, "u1", 200, np.uint8(22)),
        (lambda x: x / (x + 1), "i4", 1, np.float64(0.5)),
        (lambda x: x * 0.5, "f2", 3, np.float16(1.5)),
        (lambda x: x.sum(keepdims=True), "i1", 100, np.int64(300)),
        (lambda x: (x[None] @ x[:, None] + 1)[0], "i1", 10, np.int8(45)),
    ],
)
def test_types(either, function, dtype, value, expected):
    result = ck.asnumpy(ck.fuse(function)(ck.asarray(np.full(3, value, dtype))))
    assert (result.dtype, result[0]) == (expected.dtype, expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_neighbouring_floats_are_exact(either, dtype):
    limits = np.finfo(dtype)
    x = np.array([0, 1, -1, 2, 0.75, 3.3, limits.max, limits.tiny, limits.smallest_subnormal, np.inf, np.nan], dtype)

    def function(x):
        return np.nextafter(x, np.inf), np.nextafter(x, -np.inf), *np.frexp(np.nextafter(x, 0))

    with np.errstate(all="ignore"):
        for result, expected in zip(ck.fuse(function)(ck.asarray(x)), function(x), strict=True):
            assert_equal(result, expected)


def test_a_half_equals_its_stored_maximum(either):
    def largest(x):
        y = x * 1.001 + 0.3
        return (y == y.max(0)[::-1][::-1] + 0 * y.max()).any(0)

    assert_equal(ck.fuse(largest)(ck.asarray(sample((300, 400), "f2"))), 1)


def test_the_packages_own_functions(either):
    def ours(x, w, q):
        y = ck.layer_norm(x * 2 + 1, w[0]) * 3
        values, indices = ck.topk(abs(x), 3)
        gated = ck.matmul(y, w.T, epilogue=ck.epilogues.bias_relu(w[:, 0])) - 1
        return y, values, indices, gated, ck.attention(q, q, q, causal=True) * 2, ck.mean(y * y, 0), ck.logsumexp(-x, 1)

    def as_numpy(x, w, q):
        h = x * 2 + 1
        y = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5) * w[0] * 3
        indices = np.argsort(-abs(x))[:, :3]
        weights = np.tril(np.exp(q @ q.mT / math.sqrt(6)))
        attended, gated = weights / weights.sum(-1, keepdims=True) @ q * 2, np.maximum(y @ w.T + w[:, 0], 0) - 1
        values = np.take_along_axis(abs(x), indices, 1)
        return y, values, indices, gated, attended, (y * y).mean(0), np.log(np.exp(-x).sum(1))

    check(ours, X, Y, CUBE, reference=as_numpy)


def test_cupys_spelling(either):
    cp = pytest.importorskip("cupy")

    def spelt(xp):
        def function(x, y):
            xp.add(x, 1, y)
            xp.copyto(y, -x, where=x > 1)
            xp.copyto(x, y)
            chosen = xp.where(x > 0, xp.exp(x), xp.clip(y, -1, 1))
            return (
                chosen,
                xp.sum(x, axis=0),
                xp.amax(x),
                xp.all(x > -9),
                xp.argmax(x, 1),
                xp.mean(x),
                xp.real(x),
                xp.dot(x, y.T),
            )

        return function

    check(spelt(cp), X, Y, reference=spelt(np))


@pytest.mark.parametrize("dtype", ["f2", BF16])
def test_dividing_by_a_rows_statistic_rounds_once_at_the_edges_of_the_range(either, dtype):
    limits = ml_dtypes.finfo(dtype)
    edges = np.array([0, -0.0, 1, -3, 7, limits.max, limits.tiny, limits.smallest_subnormal, np.inf, np.nan], dtype)
    x, divisors = np.tile(edges, (len(edges), 4)), np.repeat(edges[:, None], 40, 1)
    result = ck.asnumpy(ck.fuse(lambda x, y: x / y.max(1, keepdims=True))(ck.asarray(x), ck.asarray(divisors)))
    with np.errstate(all="ignore"):
        expected = (x.astype("f8") / divisors.astype("f8")).astype(dtype).astype("f8")
    np.testing.assert_array_equal(result.astype("f8"), expected)
    np.testing.assert_array_equal(np.signbit(result.astype("f8"))[expected == 0], np.signbit(expected)[expected == 0])


def test_the_variance_of_many_short_rows_far_from_zero(either):
    x = np.random.default_rng(0).standard_normal((300, 72)).astype("f4") + np.float32(1000)
    check(lambda x: (x.var(1), x.std(1, ddof=1), x.T.var(0)), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [-0.5, -1.5])
def test_reciprocal_roots_over_the_whole_range(either, exponent, dtype):
    info = np.finfo(dtype)
    special = [0, -0.0, -1, np.inf, np.nan, info.smallest_subnormal, info.tiny / 3, info.max]
    x = np.array([*special, *np.geomspace(1e-24, 1e24, 200)], dtype)
    with np.errstate(all="ignore"):
        expected = np.array([np.power(each, exponent) for each in x.astype(np.longdouble)]).astype(dtype)
    result = ck.asnumpy(ck.fuse(lambda x: x**exponent)(ck.asarray(x)))
    np.testing.assert_allclose(result, expected, rtol=5 * info.eps, atol=info.smallest_subnormal)

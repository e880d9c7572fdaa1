"""Masks, and assignment through arrays of integers."""

import numpy as np
import pytest

import ckcupy as ck
from tests.fusion.support import check, kernels
from tests.support import assert_equal, sample

pytestmark = pytest.mark.skipif(np.__version__ < "2", reason="the reference needs NumPy 2's promotion")

ARRAYS = {
    "x": sample((6, 20), "f4"),
    "y": sample((6, 20), "f4", 1),
    "c": sample((4, 5, 6), "f4"),
    "z": sample((6, 40), "f4", 2).view("c8"),
    "labels": np.array([3, -1, 0, 3, 5, 2]),
}

MASKS = [
    "x[x < 0] *= 0.1",
    "m = x > 0; y[m] = np.sqrt(x[m]) + y[m] ** 2",
    "m = x > 0; a = x[m]; x[...] = 7; a += 1; y[m] = a",
    "m = x > 0; a = x[m]; np.log(a, out=a); y[m] = np.where(a > 0, a, -1).astype('i4')",
    "m = abs(z) < 1; z[m] = z[m] ** 2 + z[m].conj() + x[m]",
    "m = labels == 3; x[m] /= x[m].sum(1)[:, None] * y[m, 0][..., None]",
    "x[labels > 2] = y[0]; y[labels > 2, 1:3] = x[:1, :2]",
    "x[:, y[0] > 0] = 2; c[1:, c[0] > 0] = c[0, 0, 0]",
    "c[..., x[:5, :6] > 0] = 1; x[labels > 2, ...] *= 2",
    "m = y[:0] > 0; x[m] += y[:0][m]; x[y[:, :0] > 0] = 3",
    "m = np.eye(6, 20, dtype=bool); x[m] = y[m]",
    "x[:0][x[:0] > 0] = y[:0][x[:0] > 0]",
    "a = x[x > 0]; return a.sum(), a.mean(), a.std(ddof=1), np.min(a), (-a).max(), (a > 0).all(), (a < 0).any()",
    "a = x[labels == 3]; return a.mean(axis=0), a.var(0), a.max(), a.prod(0, keepdims=True)",
    "a = x[labels == 3]; return (a - a.mean(0)).min(1).sum()",
    "a = c[c[..., 0] > 0]; return a.sum(0), a.sum(keepdims=True), a[:, 1:].max(0)",
    "return labels[labels < 3].min(), labels[labels < 0].max(), z[x > 0].mean(), np.log(x)[x > 0].sum()",
    "return x[x > 99].sum(), x[x > 99].all()",
]
INDICES = [
    "x[np.arange(6), labels] -= 1",
    "x[np.arange(5, -1, -2), labels[:3]] = y[0, :3]",
    "c[range(4), labels[:4], 1:] = x[:4, :5]",
    "z[np.arange(6), labels] = 1j",
    "x[np.diag_indices(6)] += 2",
    "x[[0, -1]] = y[:2]; y[:, [-1, 0]] = 0; c[..., [2]] = 5; x[np.arange(0)] = 1",
    "x[0, [1, 3]] = y[1, :2]; c[1:, [4, 0], -1] = x[:3, :2]; y[[]] = 1",
    "x[[], []] = 0; np.add.at(y, [], 1)",
    "np.fill_diagonal(x, y[:2, :2]); a = y * 2; np.fill_diagonal(a, y[0]); return a",
    "x[x.sum(1).argmax()] = y[0]; y[:, labels[1]] = 0",
    "np.put_along_axis(x, y.argmax(1)[:, None], 0, 1); np.put_along_axis(y, x.argmin(0)[None], x[:1], 0)",
    "np.add.at(x, labels, y); np.add.at(y[0], labels.reshape(2, 3), 1); np.add.at(labels, labels.copy(), labels * 2)",
    "np.add.at(x[0], labels * 0, y[0, :6].astype('f2'))",
    "np.fill_diagonal(x, y[0, :6]); np.fill_diagonal(y.T, 3)",
    "np.fill_diagonal(c[:, :4, :4], 0); np.fill_diagonal(z, 1j)",
    "a, b = x * 2, y.T + 1; np.fill_diagonal(a, np.inf); np.fill_diagonal(b, x[0, :6]); return 1 / a, b",
]
REFUSED = {
    "m = x.sum() > 0; x[m] += x.sum()[m]": "only the device knows",
    "return x[x > 0]": "size of the result in line 2",
    "return len(x[x > 0])": "indexes by a mask",
    "y[x > 0] = x[y > 0]": "indexes by a mask",
    "m = x > 0; a = x[m]; m[0] = True; y[m] = a": "indexes by a mask",
    "x[labels > 0] = y[:4]": "indexes by a mask",
    "return (x[labels > 0, 0] + labels).sum()": "indexes by a mask",
    "return x[x > 0][1:].sum()": "indexes by a mask",
    "return x[x > 0].argmax()": "indexes by a mask",
    "return x[:, y[0] > 0].sum(0)": "indexes by a mask",
    "return np.concatenate([x[x > 0], labels]).sum()": "indexes by a mask",
    "return x[labels[labels > 0]].sum()": "indexes by a mask",
    "return ck.sum(x[x > 0])": "indexes by a mask",
    "x[labels] = 1": "may name an element twice",
    "x[[0, 1, 3]] = 1": "may name an element twice",
    "x[labels, labels] = 1": "may name an element twice",
    "np.put_along_axis(x, labels[None, :2], 0, 1)": "may name an element twice",
}


def function_of(statements):
    exec(f"def f({', '.join(ARRAYS)}):\n    {statements}", names := {"np": np, "ck": ck})
    return names["f"]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("statements", MASKS + INDICES)
def test_as_numpy(either, statements):
    check(function_of(statements), *ARRAYS.values())


@pytest.mark.parametrize(("statements", "message"), REFUSED.items())
def test_what_depends_on_the_data_is_refused(emulator, statements, message):
    with pytest.raises(ck.TraceError, match=message):
        ck.fuse(function_of(statements))(*(x.copy() for x in ARRAYS.values()))


@pytest.mark.parametrize("statements", ["x[y.T > 0] = 1", "x[[0, 6]] = 1", "x[np.arange(6), y[:, 0]] = 1"])
def test_a_bad_index_is_an_index_error(emulator, statements):
    for function in function_of(statements), ck.fuse(function_of(statements)):
        with pytest.raises(IndexError):
            function(*(x.copy() for x in ARRAYS.values()))


def test_the_extremes_of_an_empty_selection_are_the_types_limits(either):
    extremes = ck.fuse(lambda x: (x[x > 9].min(), x[x > 9].max()))
    assert_equal([ck.asnumpy(x) for x in extremes(ck.asarray(np.ones(3, "f4")))], [np.inf, -np.inf])
    assert_equal([ck.asnumpy(x) for x in extremes(ck.asarray(np.ones(3, "i1")))], [127, -128])


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("m = x > 0; y[m] = np.sqrt(x[m]) * y[m]", ["formula"]),
        ("return x[y > 0].mean()", ["rows"]),
        ("a = x * y; np.fill_diagonal(a, 0); return a.sum(1)", ["reduce"]),
    ],
)
def test_no_selection_is_stored(emulator, statements, expected):
    assert kernels(function_of(statements), *ARRAYS.values()) == expected

"""A call that looks like an earlier one skips most of the work, and must still tell the two apart."""

import numpy as np
import pytest

import ckcupy as ck
from tests.support import ar, assert_equal, place


def test_the_same_array_twice_and_then_two(either):
    a, b = ar(3, 3), ar(3, 3) + 1
    x, y = place(a), place(b)
    for (first, second), expected in [((x, x), a @ a), ((x, y), a @ b), ((y, x), b @ a), ((y, y), b @ b)] * 2:
        assert_equal(ck.matmul(first, second), expected)
        assert_equal(ck.matmul(first, b=second, out=place(a)), expected)


def test_an_out_that_comes_to_overlap(either):
    buffer = place(ar(64))
    for start in (32, 32, 8):
        before = ck.asnumpy(buffer[:32]).copy()
        assert ck.copyto(buffer[start : start + 32], buffer[:32]) is None
        assert_equal(buffer[start : start + 32], before)


def test_equal_values_of_other_types(either):
    x = place(ar(2, 3))
    assert_equal([ck.asnumpy(ck.sum(x, 1)) for _ in range(2)], [[3, 12]] * 2)
    with pytest.raises(TypeError, match=r"axis is 1\.0"):
        ck.sum(x, 1.0)
    assert [np.signbit(float(ck.reduce(x, "sum", alpha=alpha))) for alpha in (0.0, -0.0)] == [False, True]

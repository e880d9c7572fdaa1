"""`topk` gives the start of a stable sort, for any k."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.runtime.chips import KNOWN_CHIPS
from tests.support import (
    DTYPES,
    Layout,
    Placed,
    ar,
    assert_equal,
    check_call,
    examples,
    layouts,
    place,
    planned_launches,
    sample,
    shapes,
)

SMALL = "DeviceTopK_threads64_capacity64"  # which splits, overflows and merges on short rows too


@examples(16)
@given(shape=shapes(1, 3), dtype=st.sampled_from(DTYPES), largest=st.booleans(), data=st.data())
def test_any_array(either, shape, dtype, largest, data):
    shape, axis = tuple(min(n, 9) if i else n for i, n in enumerate(shape)), data.draw(st.integers(0, len(shape) - 1))
    x, k = sample(shape, dtype), data.draw(st.integers(0, shape[axis]))
    options = {"largest": largest, "instance": data.draw(st.sampled_from([None, SMALL]))}
    values, indices = check_call(ck.topk, place(x, data.draw(layouts(len(shape)))), k, axis, **options)
    assert (values.dtype, indices.dtype) == (x.dtype, np.int64)
    assert values.tobytes() == np.take_along_axis(x, indices, axis).tobytes()


@pytest.mark.sampled(3)
@pytest.mark.parametrize("k", [1, 2, 32, 33, 700, 2500])
@pytest.mark.parametrize("order", ["random", "rising", "equal"])
def test_splits_and_merges(target, k, order):
    x = {
        "random": sample((2, 3, 2500), "f4"),
        "rising": ar(2, 3, 2500, dtype="f4"),
        "equal": np.ones((2, 3, 2500), "f4"),
    }[order]
    out = Placed.blank((2, 3, k), "f4", Layout(order=(2, 1, 0))), Placed.blank((2, 3, k), "i4")
    ck.topk(place(x, Layout(order=(1, 0, 2))), k, out=[each.array for each in out], instance=SMALL)
    indices = np.argsort(-x, kind="stable")[..., :k]
    assert_equal(out[1].get(), indices)
    assert_equal(out[0].get(), np.take_along_axis(x, indices, -1))


def test_ties_and_nans(either):
    def indices(x, k, **options):
        return ck.asnumpy(ck.topk(place(np.array(x, "f4")), k, **options)[1]).tolist()

    assert indices([np.nan] * 32, 4) == indices([np.nan] * 32, 4, largest=False) == [0, 1, 2, 3]
    assert indices([-np.inf] * 5, 3) == [0, 1, 2]
    assert indices(np.arange(5000) == 4000, 4) == [4000, 0, 1, 2]
    mixed = [0.0, np.nan, np.inf, -0.0, -np.inf, -np.nan]
    assert indices(mixed, 6) == [1, 5, 2, 0, 3, 4]
    assert indices(mixed, 6, largest=False) == [4, 0, 3, 2, 1, 5]


def test_pre(either):
    x, penalty = sample((5, 300), "f4"), sample(300, "f4", 1)
    scored = ck.epilogue(lambda logit, lowered, place: np.where(place % 2 == 0, logit - lowered, -np.inf))
    _, indices = check_call(ck.topk, place(x), 7, pre=scored(place(penalty), ck.index(-1)))
    assert_equal(indices, 2 * np.argsort(penalty[::2] - x[:, ::2])[:, :7])


@pytest.mark.parametrize(
    ("k", "axis", "error", "message"),
    [
        (4, 1, ValueError, "k is 4, but axis 1 has 3 elements"),
        (-1, 1, ValueError, "k is -1"),
        (1.0, 1, TypeError, "k is 1.0"),
        (1, 2, np.exceptions.AxisError, "axis 2"),
    ],
)
def test_bad_arguments_are_named(emulator, k, axis, error, message):
    with pytest.raises(error, match=message):
        ck.topk(ar(2, 3), k, axis)


def test_too_long_an_axis_is_refused(emulator):
    with pytest.raises(ValueError, match="the limit is 4294967295"):
        ck.topk(np.broadcast_to(np.float16(0), 2**32), 1)


def test_a_sample_that_keeps_too_few(either):
    """The best values lie at multiples of 32, where the sample of the first candidates is drawn."""
    x = sample((2, 20000), "f4") + np.float32(100) * (np.arange(20000) % 32 == 0)
    indices = ck.topk(place(x), 500, instance="DeviceTopK_threads512_capacity8192")[1]
    assert_equal(indices, np.argsort(-x, kind="stable")[:, :500])


@pytest.mark.parametrize("length", [3, 72, 5000])
def test_the_top_1_is_a_reduction_with_the_same_order(either, length):
    rows = [[np.nan] * 3, [1, np.nan, np.nan], [np.nan, np.inf, np.inf], [-np.inf] * 3, [0.0, -0.0, 0.0], [2, 3, 1]]
    x = np.tile(np.array(rows, "f4"), length)[:, :length]
    for largest, expected in (True, [0, 1, 0, 0, 0, 1]), (False, [0, 0, 1, 0, 0, 2]):
        values, indices = map(ck.asnumpy, ck.topk(place(x), 1, largest=largest))
        assert indices.ravel().tolist() == expected
        assert values.tobytes() == np.take_along_axis(x, indices, 1).tobytes()
    assert planned_launches(KNOWN_CHIPS["sm_90"], ck.topk, x, 1)[0].program.entry == "reduce"

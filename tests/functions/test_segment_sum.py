"""`segment_sum` adds the rows that share a label, however the labels are spread."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from tests.support import DTYPES, ar, assert_equal, check_call, examples, layouts, place, sample, shapes


@examples(10)
@given(shape=shapes(1, 3), dtype=st.sampled_from(DTYPES), count=st.sampled_from([3, 0, 1, 40]), data=st.data())
def test_any_array(either, shape, dtype, count, data):
    labels = (
        np.random.default_rng(0)
        .integers(-1, count + 1, shape[0])
        .astype(data.draw(st.sampled_from(["i8", "i1", "u4", "u8"])))
    )
    x = place(sample(shape, dtype), data.draw(layouts(len(shape))))
    result = check_call(ck.segment_sum, x, place(labels, data.draw(layouts(1))), count)
    assert (result.shape, result.dtype) == ((count, *shape[1:]), ck.sum(x).dtype)


def test_one_label_with_most_rows(target):
    random, x = np.random.default_rng(0), sample((5000, 4), "i1")
    labels = np.where(random.random(5000) < 0.9, 2, random.integers(0, 5, 5000))
    expected = [x[labels == label].sum(0) for label in range(6)]
    assert_equal(ck.segment_sum(place(x.astype("f4")), place(labels), 6), expected)


@pytest.mark.parametrize("count", [2048, 70000])
def test_many_segments_take_several_passes_of_the_sort(either, count):
    labels, x = np.random.default_rng(0).integers(-9, 3000, 5000) * (count // 2000), sample(5000, "i1")
    is_counted = (labels >= 0) & (labels < count)
    expected = np.bincount(labels[is_counted], x[is_counted], count)
    assert_equal(ck.segment_sum(place(x), place(labels), count), expected)


def test_rows_are_added_in_their_own_order(either):
    x = np.array([2**24, 5, 1, 5, -(2**24), 5, 1], "f4")
    assert_equal(ck.segment_sum(place(x), place(np.arange(7) % 2), 2), [1, 15])


def test_labels_beyond_int32_are_left_out(either):
    labels = np.array([2**32, 1, -(2**32), 2**32 + 1, 0])
    assert_equal(ck.segment_sum(place(ar(5) + 1), place(labels), 2), [5, 2])


def test_a_nan_stays_in_its_segment_and_the_epilogue_sees_every_one(either):
    x, sizes = np.array([[1, 2], [np.nan, 4], [5, 6]], "f4"), np.array([[2], [1], [1]], "f4")
    means = ck.segment_sum(place(x), place(np.array([0, 1, 0])), 3, epilogue=ck.epilogue(np.divide)(place(sizes)))
    assert_equal(means, [[3, 4], [np.nan, 4], [0, 0]])


@pytest.mark.parametrize(
    ("labels", "count", "error", "message"),
    [
        (ar(3), 2, TypeError, "labels is float16"),
        (ar(4, dtype="i4"), 2, ValueError, r"x is \(3, 2\) and labels is \(4,\)"),
        (ar(3, dtype="i4"), -1, ValueError, "count is -1"),
        (ar(3, dtype="i4"), 2.0, TypeError, "count is 2.0"),
    ],
)
def test_bad_arguments_are_named(emulator, labels, count, error, message):
    with pytest.raises(error, match=message):
        ck.segment_sum(ar(3, 2), labels, count)


@pytest.mark.parametrize(("shape", "count"), [((5, 9001), 300), ((700, 3), 2047), ((700, 3), 2048), ((1500, 3), 256)])
def test_wide_rows_and_labels_of_one_digit_or_two(either, shape, count):
    x, labels = sample(shape, "i1").astype("f4"), np.arange(shape[0]) * 37 % (count + 2)
    labels[-1] = count - 1
    expected = np.zeros((count + 2, shape[1]))
    np.add.at(expected, labels, x)
    assert_equal(ck.segment_sum(place(x), place(labels), count), expected[:count])

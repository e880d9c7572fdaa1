"""Running sums and products give NumPy's answers, along any axis, with no drift."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16, is_float
from tests.support import DTYPES, Placed, ar, assert_equal, check_call, examples, layouts, place, sample, shapes

METHODS = [op.name for op in (ck.DeviceScan(method="blockwise"), ck.DeviceScan(method="multiblock", threads=64))]


@pytest.mark.parametrize("name", ["cumsum", "cumprod"])
@examples(12)
@given(shape=shapes(0, 4), dtype=st.sampled_from(DTYPES), data=st.data())
def test_any_array(either, name, shape, dtype, data):
    x, axis = sample(shape, dtype), data.draw(st.none() | st.integers(-len(shape), max(len(shape) - 1, 0)))
    x = np.asarray(1 + x / 256).astype(dtype) if name == "cumprod" and is_float(x.dtype) else x
    placed, instance = place(x, data.draw(layouts(len(shape)))), data.draw(st.sampled_from(METHODS))
    result = check_call(getattr(ck, name), placed, axis, instance=instance)
    numpys = getattr(np, name)(x.astype("f4") if dtype == BF16 else x, axis)
    assert (result.shape, result.dtype) == (numpys.shape, BF16 if dtype == BF16 else numpys.dtype)
    assert is_float(result.dtype) or np.array_equal(result, numpys)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("instance", METHODS)
@pytest.mark.parametrize(("shape", "axis"), [((2, 20004), 1), ((5001, 3), 0), ((3, 700, 40), 1), ((300, 37), 1)])
def test_long_lines_in_place(target, shape, axis, instance):
    x = sample(shape, "i1").astype("f4")
    placed = Placed(x)
    assert ck.cumsum(placed.array, axis, out=placed.array, instance=instance) is placed.array
    assert_equal(placed.get(), x.cumsum(axis, "f8"))


@pytest.mark.parametrize("instance", [None, "DeviceScan_blockwise_threads64"])
def test_a_million_tenths_do_not_drift(either, instance):
    x = place(np.full(10**6, 0.1, "f4"))
    first, second = (ck.asnumpy(ck.cumsum(x, instance=instance)) for _ in range(2))
    np.testing.assert_allclose(first, np.arange(1, 10**6 + 1) * float(np.float32(0.1)), rtol=3e-7)
    assert first.tobytes() == second.tobytes()


def test_halves_are_summed_in_float32(either):
    assert_equal(ck.cumsum(place(np.ones(5000, "f2"))), np.arange(1, 5001).astype("f2"))


def test_infinities_and_nans_reach_only_later_elements(either):
    x = np.ones(3000, "f4")
    x[[1500, 2500]] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_equal(ck.cumsum(place(x)), x.cumsum())


def test_dtype_converts_the_terms(either):
    x = np.array([100.7, 100.7, -0.5], "f4")
    assert_equal(ck.cumsum(place(x), dtype="i1"), [100, -56, -56])
    assert_equal(ck.cumprod(place(ar(5, dtype="i1") + 100), dtype="f8"), np.cumprod(np.arange(100.0, 105)))


def test_empty_and_complex_arrays(either):
    assert ck.cumsum(place(ar(0, 3)), 0).shape == (0, 3)
    assert ck.asnumpy(ck.cumsum(ck.asarray(np.array([1j, 2])))).tolist() == [1j, 2 + 1j]


def test_bad_arguments_are_named(emulator):
    with pytest.raises(np.exceptions.AxisError):
        ck.cumsum(ar(2, 3), 2)
    with pytest.raises(TypeError, match=r"axis is \(0, 1\)"):
        ck.cumsum(ar(2, 3), (0, 1))
    with pytest.raises(ValueError, match=r"out has shape \(2, 3\), but the result has shape \(6,\)"):
        ck.cumsum(ar(2, 3), out=ar(2, 3))


def test_many_unaligned_lines_share_blocks(either):
    x = sample((2500, 601), "i1").astype("f4")
    assert_equal(ck.cumsum(place(x), 1), x.cumsum(1, "f8"))

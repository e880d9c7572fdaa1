"""The image filters against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import ndimage
from tests.support import (
    PACKED,
    Layout,
    Placed,
    assert_equal,
    check_call,
    examples,
    layouts,
    place,
    planned_launches,
    sample,
)

scipy_ndimage = pytest.importorskip("scipy.ndimage")

MODES = st.sampled_from(["reflect", "constant", "nearest", "mirror", "wrap"])
SHAPES = st.sampled_from([(37, 70), (2100,), (5, 9, 12), (3, 2), (1, 7), (40, 33, 3), (1,), (2, 3, 4, 5)])


def agrees(name, x, *args, arranged=None, **options):
    """Compares a filter with SciPy's in float64, and with the package's own reference."""
    expected = getattr(scipy_ndimage, name)(x.astype("f8"), *args, **options)
    result = check_call(getattr(ndimage, name), place(x, *[arranged] * bool(arranged)), *map(place, args), **options)
    assert result.dtype == x.dtype
    tolerance = 200 * np.finfo(x.dtype).eps * np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def origin_for(data, taps):
    return data.draw(st.integers(-(taps // 2), (taps - 1) // 2))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", ["correlate", "convolve"])
@examples(16)
@given(shape=SHAPES, mode=MODES, dtype=st.sampled_from(["f4", "f8"]), data=st.data())
def test_a_window_of_any_size_mode_and_origin(target, name, shape, mode, dtype, data):
    taps = [data.draw(st.sampled_from([3, 1, 2, 4] + [7] * (length > 2 and len(shape) < 3))) for length in shape]
    options = {"mode": mode, "cval": 1.5, "origin": [origin_for(data, count) for count in taps]}
    agrees(name, sample(shape, dtype), sample(taps, dtype, 1), arranged=data.draw(layouts(len(shape))), **options)


@pytest.mark.parametrize("name", ["correlate1d", "convolve1d"])
@examples(16)
@given(shape=SHAPES, mode=MODES, taps=st.sampled_from([3, 4, 1, 35, 300]), data=st.data())
def test_one_axis_with_a_window_that_may_be_far_longer(either, name, shape, mode, taps, data):
    axis, weights = data.draw(st.integers(-len(shape), len(shape) - 1)), sample(taps, "f8", 1)
    agrees(name, sample(shape, "f4"), weights.tolist(), axis, mode=mode, cval=-2, origin=origin_for(data, taps))


@pytest.mark.parametrize("name", ["gaussian_filter", "uniform_filter", "sobel"])
@examples(16)
@given(shape=SHAPES, cval=st.sampled_from([0, 3]), data=st.data())
def test_separable_filters(either, name, shape, cval, data):
    def each(values):
        return data.draw(values | st.tuples(*[values] * len(shape)))

    options = {
        "gaussian_filter": lambda: {"sigma": each(st.sampled_from([1, 0.4, 0, 5])), "order": each(st.integers(0, 3))},
        "uniform_filter": lambda: {"size": each(st.sampled_from([3, 4, 1, 40])), "origin": each(st.integers(-1, 1))},
        "sobel": lambda: {"axis": data.draw(st.integers(-1, len(shape) - 1))},
    }[name]()
    agrees(name, sample(shape, "f4"), arranged=data.draw(layouts(len(shape))), mode=each(MODES), cval=cval, **options)


def test_chosen_axes_and_a_radius(either):
    x = sample((4, 9, 11), "f4")
    agrees("correlate", x, sample((3, 2), "f4"), axes=(0, 2), origin=(1, 0))
    agrees("gaussian_filter", x, (1, 2), radius=(1, 3), axes=(2, 0))
    agrees("uniform_filter", x, 3, axes=1)
    agrees("gaussian_filter", x, sigma=np.array(1.5), order=np.array([0, 1, 0]))


@pytest.mark.parametrize("arranged", [PACKED, Layout(steps=(1, -2, 3))], ids=["contiguous", "strided"])
def test_tiles_that_meet_no_edge(target, arranged):
    x = sample((2, 150, 420), "f4")
    agrees("correlate", x, sample((2, 5, 4), "f4"), arranged=arranged, mode="constant", cval=2)
    agrees("gaussian_filter", x, (0, 1, 2), arranged=arranged)


def test_a_large_window_is_taken_in_pieces(either):
    agrees("convolve", sample((50, 60), "f4"), sample((35, 37), "f4", 1), mode="mirror")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4"])
def test_integers_are_truncated_after_each_axis_as_in_scipy(either, dtype):
    x, weights = (sample((19, 23), "u1").astype(dtype)), [[0.5, -1.25], [2, 0.25]]
    for name, args in [("sobel", ()), ("uniform_filter", (3,)), ("correlate", (weights,))]:
        expected = getattr(scipy_ndimage, name)(x, *args)
        np.testing.assert_array_equal(ck.asnumpy(getattr(ndimage, name)(place(x), *args)), expected, strict=True)
    blurred = check_call(ndimage.gaussian_filter, place(x), 1.5)
    assert np.abs(blurred.astype(int) - scipy_ndimage.gaussian_filter(x, 1.5)).max() <= 1


def test_output_is_a_type_or_an_array_which_may_be_the_input(either):
    x = sample((19, 23), "u1")
    assert_equal(ndimage.sobel(place(x), 0, np.float32), scipy_ndimage.sobel(x, 0, np.float32))
    out = Placed.blank(x.shape, "i2")
    assert ndimage.sobel(place(x), output=out.array) is out.array
    assert_equal(out.get(), scipy_ndimage.sobel(x, output="i2"))
    ndimage.correlate1d(out.array, [1, 0, 0], output=out.array)
    assert_equal(out.get()[:, 1:], scipy_ndimage.sobel(x, output="i2")[:, :-1])


def test_a_nan_spreads_as_in_scipy(either):
    x = sample((9, 11), "f4")
    x[4, 5], x[0, 0] = np.nan, np.inf
    agrees("correlate", x, np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], "f4"))
    agrees("correlate1d", x, [1, 0, 2])
    long = np.ones(100, "f4")
    long[50] = np.nan
    agrees("correlate1d", long, [1.0] * 35)


def test_empty_arrays_and_scalars(either):
    assert ndimage.gaussian_filter(place(np.zeros((0, 5), "f4")), 1).shape == (0, 5)
    assert_equal(ndimage.uniform_filter(place(np.array(3, "f4"))), 3)


def test_an_epilogue_sees_the_sums_unrounded(either):
    x, other = sample((19, 23), "u1"), place(sample((19, 1), "f4"))
    check_call(ndimage.gaussian_filter, place(x), 1, output="f4", epilogue=ck.epilogues.bias_relu(other))
    edges = ndimage.sobel(place(x), output="u1", epilogue=lambda total: abs(total))
    assert_equal(edges, np.abs(scipy_ndimage.sobel(x, output="i4")).clip(max=255))


def test_a_separable_filter_of_an_image_is_one_launch(either):
    image = np.zeros((300, 400), "f4")
    for x in (image, image.T, np.zeros((3, 40, 50), "f2")):
        assert len(planned_launches(either.chip, ndimage.gaussian_filter, x, 2, axes=(-2, -1))) == 1


@pytest.mark.sampled(4)
@pytest.mark.parametrize("columns", [5, 18, 61, 263])
@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_odd_rows_are_stored_across_lanes(target, columns, dtype):
    x, residual = sample((37, columns), dtype), ck.epilogues.bias(place(sample((37, columns), dtype, 1)))
    for function, window in (ndimage.correlate, place(sample((3, 4), dtype))), (ndimage.gaussian_filter, 1.2):
        out = Placed.blank(x.shape, dtype)
        check_call(function, place(x), window, output=out.array, epilogue=residual)
        out.get()


@pytest.mark.parametrize("op", [ck.DeviceFilter(rows=1), ck.DeviceFilter(rows=8)], ids=str)
def test_the_device_operation_takes_a_separable_window(either, op):
    x, down, across, out = sample((70, 90), "f4"), [1, -2, 4], [3, 0, 1, 5], Placed.blank((70, 90), "f4")
    op.run(op.make_argument(place(x), [down, across], out.array, mode="wrap", origin=(1, -1), separable=True))
    expected = scipy_ndimage.correlate(x.astype("f8"), np.outer(down, across), mode="wrap", origin=(1, -1))
    np.testing.assert_allclose(out.get(), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_inside_a_fused_function(either, dtype):
    def magnitude(filters, x):
        blurred = filters.uniform_filter(x)
        return np.hypot(filters.sobel(blurred, 0) * 1.0, filters.correlate1d(blurred, [0.25, 0.5]) * 2.0)

    x, fused = sample((19, 23), dtype), ck.fuse(lambda x: magnitude(ndimage, x))
    np.testing.assert_allclose(ck.asnumpy(fused(place(x))), magnitude(scipy_ndimage, x), rtol=1e-4, atol=1e-5)
    assert dtype == "u1" or "3 kernels" in str(ck.explain(fused, place(x)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ndimage.correlate(x, [1, 2]), ValueError, r"weights has shape \(2,\), but it must have 2 axes"),
        (lambda x: ndimage.correlate1d(x, []), ValueError, "none empty"),
        (lambda x: ndimage.correlate1d(x, [1j]), TypeError, "must be real"),
        (lambda x: ndimage.correlate1d(x, [1, 2], origin=1), ValueError, "must be from -1 to 0"),
        (lambda x: ndimage.sobel(x, mode="edge"), ValueError, "mode is 'edge'"),
        (lambda x: ndimage.sobel(x, 2), ValueError, "axis"),
        (lambda x: ndimage.sobel(x, cval="0"), TypeError, "cval is '0'"),
        (lambda x: ndimage.sobel(x.astype("c8")), TypeError, "complex64"),
        (lambda x: ndimage.sobel([1, 2]), TypeError, "input is a list"),
        (lambda x: ndimage.gaussian_filter(x, (1, 2, 3)), ValueError, "2 axes are filtered"),
        (lambda x: ndimage.gaussian_filter(x, 1e12), ValueError, "the limit is"),
        (lambda x: ndimage.gaussian_filter(x, np.nan), ValueError, "finite"),
        (lambda x: ndimage.gaussian_filter(x, 1, -1), ValueError, "order is -1"),
        (lambda x: ndimage.uniform_filter(x, output=x[:2]), ValueError, "output has shape"),
    ],
)
def test_mistakes_are_named(either, call, error, message):
    with pytest.raises(error, match=message):
        call(place(sample((4, 5), "f4")))


def test_a_fused_functions_numbers_may_be_a_filters_options(either):
    def filtered(filters, x, number, taps):
        x = filters.gaussian_filter(x, number, mode="constant", cval=number, truncate=number)
        x = filters.correlate1d(x, [number, 1, 2 * number], taps - 3, origin=taps - 3)
        return filters.uniform_filter(x, taps)

    x, fused = sample((9, 11), "f4"), ck.fuse(lambda *arguments: filtered(ndimage, *arguments))
    for options in (1.5, 3), (2.0, 3), (2.0, 4):
        expected = filtered(scipy_ndimage, x, *options)
        np.testing.assert_allclose(ck.asnumpy(fused(place(x), *options)), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", [(5, 6, 1), (1, 6, 7), (5, 1, 1), (1, 1, 1)])
def test_a_broadcast_input(either, shape):
    x, repeated = np.broadcast_to(sample(shape, "f4"), (5, 6, 7)), place(sample(shape, "f4"))
    result = ndimage.gaussian_filter(either.xp.broadcast_to(repeated, x.shape), (1, 0.5, 2), mode="constant")
    expected = scipy_ndimage.gaussian_filter(x, (1, 0.5, 2), mode="constant")
    np.testing.assert_allclose(ck.asnumpy(result), expected, atol=1e-6)

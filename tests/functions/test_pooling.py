import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.reference import Expected
from tests.support import (
    DTYPES,
    Placed,
    ar,
    assert_equal,
    assert_matches,
    check_call,
    examples,
    layouts,
    place,
    sample,
)


def pairs(values):
    return st.tuples(values, values)


@pytest.mark.parametrize("op", ["max", "argmax", "avg"])
@examples(10)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(3, 14), st.integers(3, 14), st.sampled_from([1, 3, 8, 20, 32])),
    dtype=st.sampled_from(DTYPES),
    window=pairs(st.sampled_from([3, 2, 1, 4, 11])),
    stride=pairs(st.integers(1, 3)),
    layout=st.sampled_from(["NHWC", "NCHW"]),
    ceil_mode=st.booleans(),
    data=st.data(),
)
def test_against_the_reference(target, op, shape, dtype, window, stride, layout, ceil_mode, data):
    padding = tuple(data.draw(pairs(st.integers(0, taps // 2))) for taps in window)
    options = (
        {"count_include_pad": data.draw(st.booleans())}
        if op == "avg"
        else {"dilation": data.draw(pairs(st.integers(1, 2)))}
    )
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(window, options.get("dilation", (1, 1)), strict=True)]
    assume(all(span <= length + sum(pads) for span, length, pads in zip(spans, shape[1:3], padding, strict=True)))
    options |= {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    x, order = sample(shape, dtype), ["NHWC".index(letter) for letter in layout]
    images = place(x.transpose(order), data.draw(layouts(4)))
    if op == "argmax":
        values, result = ck.max_pool2d(images, window, layout=layout, return_indices=True, **options)
        assert_equal(values, ck.asnumpy(ck.max_pool2d(images, window, layout=layout, **options)))
    else:
        result = getattr(ck, f"{op}_pool2d")(images, window, layout=layout, **options)
    result_type = "i8" if op == "argmax" else "f8" if op == "avg" and x.dtype.kind in "biu" else dtype
    expected = reference.reduce.pool(x, op, result_type, window, **options)
    result = ck.asnumpy(result).transpose(np.argsort(order))
    assert result.shape == expected.value.shape
    assert_matches(result, Expected(expected, result_type))


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_the_reference_is_pytorchs(ceil_mode):
    torch = pytest.importorskip("torch")
    x, functions = sample((2, 10, 9, 3), "f8"), torch.nn.functional
    ours = {"window": (3, 2), "stride": (2, 3), "padding": ((1, 1), (1, 1)), "ceil_mode": ceil_mode}
    arguments = torch.from_numpy(x).permute(0, 3, 1, 2), (3, 2), (2, 3), 1
    theirs = *functions.max_pool2d(*arguments, 1, ceil_mode, True), functions.avg_pool2d(*arguments, ceil_mode)
    for op, result in zip(["max", "argmax", "avg"], theirs, strict=True):
        np.testing.assert_allclose(reference.reduce.pool(x, op, "f8", **ours).value, result.permute(0, 2, 3, 1), 1e-12)


def image(rows):
    return place(np.array(rows, "f2")[None, :, :, None])


def test_ceil_mode(either):
    assert_equal(ck.avg_pool2d(image([[1, 2, 3, 4, 5]]), (1, 2), ceil_mode=True).ravel(), [1.5, 3.5, 5])


def test_same_padding_puts_the_odd_one_last(either):
    assert_equal(ck.avg_pool2d(image([[2, 4, 6]]), (1, 2), stride=1, padding="same").ravel(), [3, 5, 3])


def test_nan_wins_and_padding_never_does(either):
    x = image([[-np.inf, -np.inf, 1, np.nan, np.nan, 7, 7]])
    values, indices = ck.max_pool2d(x, (1, 3), stride=(1, 2), padding=(0, 1), return_indices=True)
    assert_equal(values.ravel(), [-np.inf, np.nan, np.nan, 7])
    assert_equal(indices.ravel(), [0, 3, 3, 5])


def test_epilogue_per_channel(target):
    x, bias = sample((2, 8, 6, 6)), sample((8, 1, 1))
    result = ck.max_pool2d(place(x), 2, layout="NCHW", epilogue=ck.epilogues.bias_relu(place(bias)), dtype="f4")
    assert_equal(result, np.maximum(x.reshape(2, 8, 3, 2, 3, 2).max((3, 5)).astype("f4") + bias, 0))


def test_more_than_65535_planes(either):
    planes = (np.arange(65536) % 2048).astype("f2").reshape(256, 256, 1, 1)
    assert_equal(ck.avg_pool2d(place(np.tile(planes, (2, 2))), 2, layout="NCHW"), planes)


def test_no_images(either):
    assert ck.max_pool2d(place(np.zeros((0, 4, 4, 3), "f2")), 2).shape == (0, 2, 2, 3)


@pytest.mark.parametrize(
    ("window", "options", "error", "message"),
    [
        (5, {}, ValueError, r"spans 5 rows, but the padded image has 0 \+ 4 \+ 0"),
        (2, {"stride": 0}, ValueError, "stride is 0"),
        (2.0, {}, TypeError, "window is"),
        (2, {"padding": -1}, ValueError, "padding is -1"),
        (2, {"padding": 2}, ValueError, "could hold nothing else"),
        (2, {"layout": "CHW"}, ValueError, "layout is 'CHW'"),
        (3, {}, ValueError, "out has shape"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(either, window, options, error, message):
    out = Placed.blank((1, 2, 2, 2), "f2")
    with pytest.raises(error, match=message):
        ck.max_pool2d(place(ar(1, 4, 4, 2)), window, out=out.array, **options)
    assert out.is_blank()


def test_one_image_needs_no_batch_axis(either):
    x = place(ar(4, 4, 1))
    values, indices = ck.max_pool2d(x, (2,), return_indices=True)
    assert_equal(values, [[[5], [7]], [[13], [15]]])
    assert_equal(indices, [[[5], [7]], [[13], [15]]])
    assert_equal(ck.avg_pool2d(x.transpose(2, 0, 1), 2, layout="NCHW"), [[[2.5, 4.5], [10.5, 12.5]]])


def test_shapes_that_need_a_hint(emulator):
    with pytest.raises(ValueError, match="must have the axes NHWC, or those without N"):
        ck.max_pool2d(ar(4, 4), 2)
    with pytest.raises(ValueError, match=r"b\[:, None, None\]"):
        ck.max_pool2d(ar(1, 2, 4, 4), 2, layout="NCHW", epilogue=ck.epilogues.bias(ar(2)))


@pytest.mark.parametrize(("has_bias", "vector"), [(False, 4), (True, 1)])
def test_a_thread_takes_planes_of_several_images_if_the_channels_are_odd(either, has_bias, vector):
    x, bias = place(sample((4, 5, 9, 11), "f2")), ck.epilogues.bias(place(sample((5, 1, 1), "f2")))
    options = {"stride": 3, "padding": 3, "layout": "NCHW", "epilogue": bias if has_bias else None}
    check_call(ck.avg_pool, x, 7, instance=(op := ck.DevicePool2dFwd()), **options)
    problem = op.make_argument(x, place(np.zeros((4, 5, 3, 4), "f2")), 7, op="avg", **options).problem
    assert op.launches(problem, either.chip)[0].program.definitions["VEC"] == vector

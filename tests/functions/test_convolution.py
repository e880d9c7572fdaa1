"""Both directions of convolution against float64, for any options, strides and type."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.reference.conv import Convolution
from ckcupy.runtime.dtypes import BF16
from tests.support import Placed, ar, assert_equal, check_conv, examples, layouts, place, sample

PADDED = Convolution(padding=((1, 1), (1, 1)))


def pairs(*values):
    return st.tuples(*[st.sampled_from(values)] * 2)


@st.composite
def convolutions(draw):
    """The shapes of x and w, and the options."""
    options = Convolution(
        draw(pairs(1, 2, 1, 3, 5)), (draw(pairs(1, 0, 3)), draw(pairs(1, 0, 3))), draw(pairs(1, 1, 2, 3))
    )
    groups, channels, filters = draw(
        st.sampled_from([(1, 16, 24), (1, 3, 40), (1, 72, 5), (8, 1, 1), (3, 1, 2), (2, 8, 16), (3, 5, 7)])
    )
    (height, width), taps = draw(pairs(9, 14, 1, 4)), draw(pairs(3, 1, 2, 4))
    for length, count, padding, dilation in zip((height, width), taps, options.padding, options.dilation, strict=True):
        assume(length + sum(padding) > (count - 1) * dilation)
    shapes = (draw(st.integers(1, 3)), height, width, groups * channels), (groups * filters, *taps, channels)
    return *shapes, options._replace(groups=groups)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("dtypes", [["f2"], [BF16, "f4", "f8", "i1"]], ids=["f16", "others"])
@examples(10)
@given(case=convolutions(), layout=st.sampled_from(["NHWC", "NCHW"]), fused=st.booleans(), data=st.data())
def test_any_options_strides_and_types(target, backward, dtypes, case, layout, fused, data):
    arranged = data.draw(st.just(()) | st.tuples(*[layouts(4)] * 3))
    check_conv(
        *case, data.draw(st.sampled_from(dtypes)), backward=backward, fused=fused, layout=layout, layouts=arranged
    )


@examples(12)
@given(case=convolutions())
def test_the_two_directions_are_adjoint(either, case):
    x_shape, w_shape, options = case
    x, w = sample(x_shape, "i1"), place(sample(w_shape, "i1"))
    y = ck.asnumpy(ck.conv2d(place(x), w, dtype="i4", **options._asdict()))
    dy = sample(y.shape, "i1", 1)
    dx = ck.asnumpy(ck.conv2d_backward_data(place(dy), w, x_shape, dtype="i4", **options._asdict()))
    assert (y.astype(int) * dy).sum() == (dx.astype(int) * x).sum()


def test_odd_channels(target):
    w = np.arange(1, 6, dtype="f2")[:, None, None, None] * np.ones((3, 3, 3), "f2")
    expected = np.array([[432, 513], [756, 837]])[None, :, :, None] * np.arange(1, 6)
    assert_equal(ck.conv2d(place(ar(1, 4, 4, 3)), place(w), dtype="f4"), expected)


def test_holes_are_written(target):
    dy, w, out = place(ar(1, 2, 2, 1) + 1), place(np.full((1, 1, 1, 1), 5, "f2")), Placed.blank((1, 4, 4, 1), "f2")
    expected = np.kron([[5, 10], [15, 20]], [[1, 0], [0, 0]])[None, :, :, None]
    ck.conv2d_backward_data(dy, w, (1, 4, 4, 1), stride=2, out=out.array)
    assert_equal(out.get(), expected)
    assert_equal(ck.conv2d_backward_data(dy, w, (1, 4, 4, 1), stride=2, epilogue=lambda x: x + 1), expected + 1)


def test_a_depthwise_gradient_with_a_stride_stays_inside_its_filters(either):
    dy, w = place(np.ones((1, 14, 14, 16), "f4")), place(np.ones((16, 3, 3, 1), "f4"))
    dx = ck.conv2d_backward_data(dy, w, (1, 28, 28, 16), stride=2, padding=1, groups=16)
    assert ck.asnumpy(dx).sum() == 26896


@pytest.mark.parametrize(("layout", "order"), [("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2))], ids=["NHWC", "NCHW"])
def test_one_image_needs_no_batch_axis_and_a_tuple_of_one_serves_both_sides(either, layout, order):
    x, w = sample((1, 5, 7, 8), "i1"), sample((8, 3, 3, 8), "i1")
    image, filters = place(x.transpose(order)[0]), place(w.transpose(order))
    options = {"stride": (2,), "padding": (1,), "dilation": [1], "layout": layout, "dtype": "i4"}
    exact = PADDED._replace(stride=(2, 2))
    y = exact.forward(x, w, "i4").value.transpose(order)[0]
    np.testing.assert_array_equal(ck.asnumpy(ck.conv2d(image, filters, **options)), y.astype("i4"), strict=True)
    dx = ck.conv2d_backward_data(place(x[:, :3, :4].transpose(order)[0]), filters, image.shape, **options)
    assert_equal(dx, exact.backward(x[:, :3, :4], w, x.shape, "i4").value.transpose(order)[0])
    assert ck.tune(ck.conv2d, image, filters, **options, instances=[ck.DeviceConv2dFwd()], save=False).best


def test_a_huge_stride_makes_few_launches(either):
    dy, w, out = place(ar(1, 2, 2, 8)), place(ar(8, 1, 1, 8)), Placed.blank((1, 150, 170, 8), "f2")
    argument = ck.DeviceConv2dBwdData.make_argument(dy, w, out.array, stride=100)
    assert len(ck.DeviceConv2dBwdData().launches(argument.problem, either.chip)) <= 5
    check_conv((1, 150, 170, 8), (8, 1, 1, 8), Convolution((100, 100)), backward=True)


def test_uneven_padding_and_same(target):
    x, w = place(ar(1, 3, 3, 1)), place(ar(1, 2, 2, 1) + 1)
    for padding in (((0, 1), (0, 1)), "same"):
        assert_equal(ck.conv2d(x, w, padding=padding)[0, :, :, 0], [[27, 37, 17], [57, 67, 29], [20, 23, 8]])


def test_groups(target):
    x, w = np.array([0, 0, 0, 1], "f2").reshape(1, 1, 1, 4), np.ones((16, 1, 1, 2), "f2")
    assert_equal(ck.conv2d(place(x), place(w), groups=2).ravel(), [0] * 8 + [1] * 8)


def test_gaps_in_out_stay(target):
    buffer = place(np.full((1, 2, 4, 1), np.nan, "f2"))
    ck.conv2d(place(ar(1, 2, 5, 1)), place(np.ones((1, 1, 3, 1), "f2")), out=buffer[:, :, :3])
    assert_equal(buffer[0, :, :, 0], [[3, 6, 9, np.nan], [18, 21, 24, np.nan]])


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_a_first_layer_keeps_nan_in_its_window(either, backward):
    """With this many pixels, few channels take ways of their own."""
    size, options = 48 if either.chip.emulated else 224, Convolution((2, 2), ((3, 3), (3, 3)))
    check_conv((4, size, size, 3), (64, 7, 7, 3), options, backward=backward, fused=True, nan_at=(1, 9, 10, 1))


@pytest.mark.parametrize("instance", [None, "DeviceConv2dFwd_atomic"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i1"])
def test_accumulate(either, dtype, instance):
    x, w, old = (sample(shape, "i1") // 32 for shape in [(2, 6, 7, 8), (5, 3, 3, 8), (2, 6, 7, 5)])
    out, sums = Placed((old * 30).astype(dtype)), PADDED.forward(x, w, "i8").value
    ck.conv2d(
        place(x.astype(dtype)), place(w.astype(dtype)), padding=1, out=out.array, accumulate=True, instance=instance
    )
    assert_equal(out.get(), (sums + old * 30).astype(dtype))


def test_streams_accumulate_atomically_at_once(gpu):
    x, w, out = (
        place(np.full(shape, value, "f4")) for shape, value in [((1, 8, 8, 4), 1), ((4, 1, 1, 4), 1), ((1, 8, 8, 4), 0)]
    )
    gpu.xp.cuda.Device().synchronize()
    for stream in [gpu.xp.cuda.Stream(non_blocking=True) for _ in range(4)] * 100:
        with stream:
            ck.conv2d(x, w, out=out, accumulate=True, instance="DeviceConv2dFwd_atomic")
    gpu.xp.cuda.Device().synchronize()
    assert_equal(out, 1600)


def test_out_is_the_input(either):
    x = place(np.ones((2, 9, 9, 8), "f2"))
    ck.conv2d(x, place(np.ones((8, 3, 3, 8), "f2")), padding=1, out=x)
    assert_equal(x[:, 1:-1, 1:-1], 72)


def test_empty(either):
    def ones(*shape):
        return ck.asarray(np.ones(shape, "f2"))

    assert ck.conv2d(ones(0, 5, 5, 3), ones(4, 3, 3, 3)).shape == (0, 3, 3, 4)
    assert ck.conv2d(ones(1, 5, 5, 3), ones(0, 3, 3, 3)).shape == (1, 3, 3, 0)
    assert_equal(ck.conv2d(ones(1, 5, 5, 0), ones(4, 3, 3, 0), epilogue=ck.epilogues.bias(ones(4))), 1)
    assert_equal(ck.conv2d_backward_data(ones(1, 3, 3, 0), ones(0, 3, 3, 2), (1, 5, 5, 2)), 0)


@pytest.mark.parametrize(("groups", "instance"), [(1, None), (1, "mma_64x64x64_stages2_waves2x2"), (64, None)])
def test_a_batch_past_2_to_the_31_elements(gpu, groups, instance):
    count, w = 2**15 + 3, place(np.ones((64, 3, 3, 64 // groups), "f2"))
    x, values = gpu.xp.empty((count, 32, 32, 64), "f2"), np.arange(count) % 3
    ck.copyto(x, place(values.astype("f2")[:, None, None, None]))
    options = {"padding": 1, "groups": groups}
    for convolve in (
        lambda: ck.conv2d(x, w, **options, instance=instance and f"DeviceConv2dFwd_{instance}"),
        lambda: ck.conv2d_backward_data(
            x, w, x.shape, **options, instance=instance and f"DeviceConv2dBwdData_{instance}"
        ),
    ):
        y = convolve()
        assert_equal(ck.max(y, (1, 2, 3)), 9 * 64 // groups * values)
        assert_equal(ck.min(y, (1, 2, 3)), 4 * 64 // groups * values)
        del y


BAD_CALLS = [
    (lambda x, w, out: ck.conv2d(x, w[..., :3], out=out), r"4 channels.*each filter needs 4; but w is \(6, 3, 3, 3\)"),
    (lambda x, w, out: ck.conv2d(x, w.transpose(0, 3, 1, 2), out=out), r"other layout.*w.transpose\(0, 2, 3, 1\)"),
    (lambda x, w, out: ck.conv2d(x, w, groups=4, out=out), "groups is 4.*4 channels and the 6 filters"),
    (lambda x, w, out: ck.conv2d(x, w, groups=0, out=out), "groups is 0"),
    (lambda x, w, out: ck.conv2d(x, w, dilation=3, out=out), r"spans 7 rows, but the padded image has 0 \+ 5 \+ 0"),
    (lambda x, w, out: ck.conv2d(x, w, stride=0, out=out), "stride is 0"),
    (lambda x, w, out: ck.conv2d(x, w, padding=-1, out=out), "padding is -1"),
    (lambda x, w, out: ck.conv2d(x, w, padding=1, out=out), r"the result has shape \(2, 5, 5, 6\)"),
    (lambda x, w, out: ck.conv2d(x, w[0], out=out), r"w has shape \(3, 3, 4\)"),
    (lambda x, w, out: ck.conv2d(x, w, layout="HWCN", out=out), "layout is 'HWCN'"),
    (lambda x, w, out: ck.conv2d(x, w, accumulate=True), "no out to add to"),
    (lambda x, w, out: ck.conv2d(x, w, out=out, instance="DeviceConv2dFwd_atomic"), "needs accumulate=True"),
    (
        lambda x, w, out: ck.conv2d(x, w, layout="NCHW", epilogue=ck.epilogues.bias(w[:, 0, 0, 0])),
        r"b\[:, None, None\]",
    ),
    (
        lambda x, w, out: ck.conv2d_backward_data(out, w, (2, 6, 5, 4)),
        r"turns into \(2, 4, 3, 6\), but dy is \(2, 3, 3, 6\)",
    ),
    (lambda x, w, out: ck.conv2d_backward_data(out, w, (5, 5)), "input_shape has shape .* the axes NHWC"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_bad_input_is_named_and_writes_nothing(either, call, message):
    out = Placed.blank((2, 3, 3, 6), np.float16)
    with pytest.raises(ValueError, match=message):
        call(place(ar(2, 5, 5, 4)), place(ar(6, 3, 3, 4)), out.array)
    assert out.is_blank()


@pytest.mark.parametrize(("dtype", "fused"), [("f2", False), ("f2", True), ("f4", False)])
def test_a_strided_gradient_of_odd_channels_first(both_kernels, dtype, fused):
    """Its pixels are padded to whole vectors in the workspace. A plain 16-bit gradient computes that padding too."""
    options = Convolution((2, 2), ((2, 2), (2, 2)))
    check_conv((2, 9, 14, 35), (32, 5, 5, 35), options, dtype, backward=True, fused=fused, layout="NCHW")

"""Convolution and pooling of signals and volumes, the weights' gradient, and transposed convolution."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.ops.conv import decomposition, implicit_gemm, planes, planner, two_passes, weight_gradient
from ckcupy.runtime.chips import named_chip
from ckcupy.runtime.dtypes import BF16
from tests.support import (
    PACKED,
    Placed,
    ar,
    assert_equal,
    check_call,
    examples,
    forget_shapes,
    layouts,
    place,
    planned_launches,
    sample,
)

DIRECTIONS = "forward", "data", "weight"
CHANNELS = (1, 16, 24), (1, 3, 40), (1, 64, 5), (8, 1, 1), (3, 1, 2), (2, 16, 8), (3, 5, 7)  # groups, C and K of each


def channels_first(shape):
    return shape[0], shape[-1], *shape[1:-1]


def check(direction, x_shape, w_shape, dtype="f2", *, is_first=False, fused=False, arranged=(PACKED,) * 3, **options):
    """Compares one direction with float64. The shapes are given with their channels last."""
    geometry = {name: value for name, value in options.items() if name != "instance"}
    blank = place(np.zeros((0, *x_shape[1:]), "f4")), place(np.zeros(w_shape, "f4"))
    shapes = [x_shape, w_shape, (x_shape[0], *ck.conv(*blank, **geometry).shape[1:])]
    x, w, y = map(channels_first, shapes) if is_first else shapes
    function, (*given, result) = {
        "forward": (ck.conv, (x, w, y)),
        "data": (ck.conv_backward_data, (y, w, x)),
        "weight": (ck.conv_backward_weight, (x, y, w)),
    }[direction]
    arrays = [place(sample(shape, dtype, seed), arranged[seed]) for seed, shape in enumerate(given)]
    out = Placed.blank(result, "i4" if dtype == "i1" else dtype, arranged[2])
    epilogue = ck.epilogues.bias_relu(place(sample(result, dtype, 3))) if fused else None
    layout, sizes = "channels_first" if is_first else "channels_last", [] if direction == "forward" else [result]
    check_call(function, *arrays, *sizes, layout=layout, out=out.array, epilogue=epilogue, **options)
    out.get()


@st.composite
def convolutions(draw, ranks):
    def sizes(*values):
        return draw(st.tuples(*[st.sampled_from(values)] * rank))

    rank, (groups, channels, filters) = draw(st.sampled_from(ranks)), draw(st.sampled_from(CHANNELS))
    pixels, taps, dilation = sizes(9, 5, 1, 4), sizes(3, 1, 2), sizes(1, 1, 2)
    padding = tuple(zip(sizes(1, 0, 2), sizes(1, 0, 2), strict=True))
    assume(all(n + sum(pad) > (t - 1) * d for n, pad, t, d in zip(pixels, padding, taps, dilation, strict=True)))
    options = {"stride": sizes(1, 2, 1, 3), "padding": padding, "dilation": dilation, "groups": groups}
    return (draw(st.integers(1, 3)), *pixels, groups * channels), (groups * filters, *taps, channels), options


@pytest.mark.sampled(4)
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("dtypes", [["f2"], [BF16, "f4", "f8", "i1"]], ids=["f16", "others"])
@examples(12)
@given(is_first=st.booleans(), fused=st.booleans(), data=st.data())
def test_any_rank_options_strides_and_types(target, direction, dtypes, is_first, fused, data):
    x_shape, w_shape, options = data.draw(convolutions([3, 2, 1] if direction == "weight" else [3, 1]))
    arranged = data.draw(st.just((PACKED,) * 3) | st.tuples(*[layouts(len(x_shape))] * 3))
    dtype = data.draw(st.sampled_from(dtypes))
    check(direction, x_shape, w_shape, dtype, is_first=is_first, fused=fused, arranged=arranged, **options)


@examples(12)
@given(case=convolutions([3, 2, 1]))
def test_the_three_directions_are_adjoint(either, case):
    x_shape, w_shape, options = case
    x, w, options = sample(x_shape, "i1"), sample(w_shape, "i1"), {**options, "dtype": "i4"}
    y = ck.asnumpy(ck.conv(place(x), place(w), **options))
    dy = sample(y.shape, "i1", 1)
    dx = ck.asnumpy(ck.conv_backward_data(place(dy), place(w), x_shape, **options))
    dw = ck.asnumpy(ck.conv_backward_weight(place(x), place(dy), w_shape, **options))
    assert (y.astype(int) * dy).sum() == (dx.astype(int) * x).sum() == (dw.astype(int) * w).sum()


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("direction", "x_shape", "w_shape", "options"),
    [
        ("weight", (3, 9, 11, 64), (72, 3, 3, 64), {"padding": 1}),
        ("weight", (3, 9, 11, 96), (64, 2, 3, 48), {"padding": 1, "stride": (2, 1), "groups": 2}),
        ("weight", (2, 4, 5, 6, 32), (64, 2, 3, 3, 32), {"padding": 1, "dilation": (2, 1, 1), "is_first": True}),
        ("weight", (3, 9, 11, 64), (72, 1, 1, 64), {"stride": 2}),
        ("forward", (2, 5, 6, 7, 64), (40, 3, 2, 3, 64), {"padding": (1, 0, 2), "stride": (2, 1, 1)}),
        ("data", (2, 5, 6, 7, 64), (40, 3, 2, 3, 64), {"padding": (1, 0, 2), "stride": (2, 1, 3)}),
        ("forward", (3, 150, 80), (64, 3, 80), {"padding": 1, "is_first": True}),
    ],
)
@pytest.mark.parametrize("k_batch", [None, 3])
def test_hopper_gathers_with_tma(hopper, direction, x_shape, w_shape, options, k_batch):
    operation = {"forward": ck.DeviceConvFwd, "data": ck.DeviceConvBwdData, "weight": ck.DeviceConvBwdWeight}[direction]
    op = operation(method="pingpong", tile=(64, 128, 64), k_batch=k_batch)
    check(direction, x_shape, w_shape, fused=True, instance=op, **options)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("channels", [40, 48, 3, 32])
@pytest.mark.parametrize(
    ("method", "tile", "dtype"),
    [("wgmma_bf16x6", (128, 128, 32), "f4"), ("cooperative", (128, 64, 16), "f8"), ("pingpong", (64, 256, 64), BF16)],
)
def test_hopper_gathers_panels_of_any_width(hopper, method, tile, dtype, channels):
    op = ck.DeviceConvBwdWeight(method=method, tile=tile)
    check("weight", (2, 9, 7, channels), (40, 2, 3, channels), dtype, padding=1, instance=op)


@pytest.mark.sampled(7)
@pytest.mark.parametrize("share", range(6))
def test_every_instance_of_the_weights_gradient(either, share):
    def takes(op, dtype):
        arrays = (either.empty(shape, dtype) for shape in [(2, 9, 7, 32), (2, 8, 6, 40), (40, 2, 2, 32)])
        return op.is_supported_argument(op.make_argument(*arrays))

    for op in ck.DeviceConvBwdWeight.instances()[share::6]:
        for dtype in [dtype for dtype in ("f2", "i1", "f4", "f8") if takes(op, dtype)][:1]:
            check("weight", (2, 9, 7, 32), (40, 2, 2, 32), dtype, instance=op)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((3, 19, 12, 24), (24, 3, 3, 1), {"padding": 1, "groups": 24}),
        ((3, 19, 12, 8), (8, 14, 2, 1), {"padding": 2, "groups": 8, "stride": 2, "is_first": True}),
        ((2, 4, 9, 5, 16), (16, 2, 3, 3, 4), {"padding": 1, "groups": 4, "dilation": 2}),
        ((4, 90, 3), (6, 5, 1), {"groups": 3, "stride": 3}),
    ],
)
def test_the_direct_weights_gradient(target, x_shape, w_shape, options):
    check("weight", x_shape, w_shape, fused=True, instance=ck.DeviceConvBwdWeight(method="direct"), **options)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("direction", ["forward", "data"])
@pytest.mark.parametrize("is_first", [False, True])
def test_volumes_that_are_depthwise_or_tiled_by_windows(either, direction, is_first):
    direct = (ck.DeviceConvFwd if direction == "forward" else ck.DeviceConvBwdData)(method="direct")
    check(direction, (2, 5, 9, 6, 8), (8, 3, 3, 2, 1), is_first=is_first, padding=1, groups=8, instance=direct)
    check(direction, (2, 5, 9, 13, 3), (40, 2, 4, 4, 3), is_first=is_first, fused=True, stride=(2, 4, 4))


@pytest.fixture
def image_filters(monkeypatch):
    """The image filters that depthwise convolutions have become, which they now do whenever they can."""
    found, as_filter = [], planes._as_filter
    monkeypatch.setattr(planes, "_as_filter", lambda gemm: found.append(as_filter(gemm)) or found[-1])
    for name in ("IN_STRIPS", "ONE_BY_ONE"):
        monkeypatch.setattr(planes, name, (math.inf, 0))
    forget_shapes()
    yield found
    forget_shapes()


@pytest.mark.sampled(5)
@pytest.mark.parametrize("direction", ["forward", "data"])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "dtype", "padding"),
    [
        ((2, 19, 28, 3), (3, 3, 5, 1), "f2", "same"),
        ((3, 9, 13, 2), (2, 4, 2, 1), "f8", ((5, 0), (0, 3))),
        ((2, 70, 150, 2), (2, 7, 7, 1), "f4", 0),
        ((2, 6, 9, 4), (4, 3, 1, 1), BF16, (1, 0)),
        ((5, 70, 3), (3, 4, 1), "f2", ((3, 0),)),
        ((1, 300, 6), (6, 31, 1), "f4", 15),
        ((2, 3, 8, 12, 2), (2, 1, 3, 3, 1), "f2", (0, 1, 1)),
    ],
)
def test_channels_first_depthwise_is_an_image_filter(
    target, image_filters, direction, x_shape, w_shape, dtype, padding
):
    direct = (ck.DeviceConvFwd if direction == "forward" else ck.DeviceConvBwdData)(method="direct")
    options = {"padding": padding, "groups": x_shape[-1], "instance": direct}
    check(direction, x_shape, w_shape, dtype, is_first=True, fused=dtype == "f2", **options)
    assert image_filters


def test_each_filter_of_a_channel_has_its_own_planes(either, image_filters):
    direct = ck.DeviceConvFwd(method="direct")
    check("forward", (2, 9, 12, 3), (6, 3, 3, 1), is_first=True, padding=1, groups=3, instance=direct)
    assert image_filters


def test_a_convolution_passes_on_a_nan_under_a_zero_weight(either, image_filters):
    x, w = np.ones((1, 2, 9), "f4"), np.array([[[1, 0, 1]]] * 2, "f4")
    x[0, 1, 4] = np.nan
    y = ck.conv(place(x), place(w), groups=2, layout="NCW", instance=ck.DeviceConvFwd(method="direct"))
    assert_equal(y, [[[2] * 7, [2, 2, np.nan, np.nan, np.nan, 2, 2]]])
    assert image_filters


@pytest.mark.parametrize(("side", "entry"), [(56, "filter_direct"), (7, "conv_depthwise")])
def test_only_planes_that_fill_their_tiles_are_filtered(side, entry):
    x, w = np.empty((64, 96, side, side), "f2"), np.empty((96, 1, 7, 7), "f2")
    launches = planned_launches(named_chip("sm_90"), ck.conv, x, w, padding=3, groups=96, layout="NCHW")
    assert launches[-1].program.entry == entry


@pytest.mark.sampled(4)
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("taps", "options"),
    [
        ((3, 3, 3), {"stride": 2, "padding": 1}),
        ((4, 2, 3), {"stride": (3, 1, 2), "padding": ((2, 1), (0, 3), (1, 1)), "dilation": (1, 2, 1), "groups": 2}),
        ((3, 1, 1), {"padding": (1, 0, 0)}),
    ],
)
def test_the_gradient_of_a_volume_of_few_channels_in_two_passes(target, monkeypatch, taps, options, is_first):
    ways = {True: decomposition._in_two_passes, False: decomposition.decompositions}
    monkeypatch.setattr(planner, "decompositions", lambda problem: ways[problem.is_backward](problem))
    monkeypatch.setattr(two_passes, "MAX_WORKSPACE_GROWTH", math.inf)
    forget_shapes()
    w_shape = 48, *taps, 6 // options.get("groups", 1)
    check("data", (2, 10, 7, 9, 6), w_shape, fused=True, is_first=is_first, **options)
    forget_shapes()


def test_a_volume_of_few_channels_folded(either, monkeypatch):
    monkeypatch.setattr(implicit_gemm.ImplicitGemm, "forms", lambda self: [implicit_gemm._folded(self)])
    check("forward", (2, 4, 7, 21, 3), (40, 2, 3, 5, 3), padding=1, stride=(1, 2, 2))


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((2, 17, 21, 3), (40, 7, 7, 3), {"padding": 3, "stride": 2}),
        ((2, 4, 7, 9, 2), (24, 2, 3, 3, 2), {"padding": ((0, 1), (1, 1), (2, 0)), "is_first": True}),
        ((2, 9, 8, 43), (24, 3, 2, 43), {"padding": 1, "dilation": (1, 2)}),
        ((2, 9, 8, 43), (21, 3, 2, 43), {"stride": 2, "is_first": True}),
    ],
)
@pytest.mark.parametrize("method", ["pingpong", "mma", "direct"])
def test_the_weights_gradient_of_padded_or_folded_channels(hopper, monkeypatch, x_shape, w_shape, options, method):
    monkeypatch.setattr(planner, "weight_decompositions", lambda x: weight_gradient.weight_decompositions(x)[1:])
    tile = {} if method == "direct" else {"tile": (64, 64, 64)}
    w_shape = (8, *w_shape[1:]) if method == "direct" else w_shape
    check("weight", x_shape, w_shape, fused=True, instance=ck.DeviceConvBwdWeight(method=method, **tile), **options)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("form", "x_shape", "w_shape", "options"),
    [
        ("_with_merged_groups", (2, 7, 9, 48), (24, 3, 3, 4), {"groups": 12, "padding": 1}),
        ("_with_merged_groups", (2, 11, 64), (96, 3, 16), {"groups": 4, "stride": 2, "is_first": True}),
        ("_image_by_image", (3, 8, 12, 24), (20, 1, 1, 24), {"is_first": True}),
        ("_in_wide_panels", (2, 7, 9, 48), (40, 3, 2, 48), {"padding": 1}),
        ("_in_wide_panels", (2, 7, 9, 100), (40, 2, 3, 100), {"stride": 2, "is_first": True}),
    ],
)
def test_each_form_of_the_weights_gradient(hopper, monkeypatch, form, x_shape, w_shape, options):
    make, made = getattr(weight_gradient, form), []

    def only_that_form(problem):
        found = weight_gradient.weight_decompositions(problem)
        return [x for x in found if x.reductions is made[-1].reductions]

    monkeypatch.setattr(weight_gradient, form, lambda problem: made.append(make(problem)) or made[-1])
    monkeypatch.setattr(planner, "weight_decompositions", only_that_form)
    forget_shapes()
    for method in ["pingpong"] if form == "_in_wide_panels" else ["pingpong", "mma"]:  # only TMA gathers panels
        instance = ck.DeviceConvBwdWeight(method=method, tile=(64, 64, 64))
        check("weight", x_shape, w_shape, fused=True, instance=instance, **options)
    assert made
    forget_shapes()


def test_the_weights_gradient_of_one_tap(either):
    x, dy = place(ar(1, 4, 4, 1)), place(ar(1, 2, 2, 1) + 1)
    assert_equal(ck.conv_backward_weight(x, dy, (1, 1, 1, 1), stride=2).ravel(), [68])
    ones = place(np.ones((16, 28, 28, 8), BF16))
    assert_equal(ck.conv_backward_weight(ones, ones, (8, 1, 1, 8)), np.full((8, 1, 1, 8), 12544))


def test_the_weights_gradient_of_no_images_is_zero_and_it_can_accumulate(either):
    out, nothing = place(np.ones((4, 3, 2), "f4")), place(np.ones((0, 5, 2), "f4"))
    ck.conv_backward_weight(nothing, place(np.ones((0, 3, 4), "f4")), out.shape, out=out, accumulate=True)
    ones = place(np.ones((2, 5, 2), "f4")), place(np.ones((2, 3, 4), "f4"))
    assert_equal(ck.conv_backward_weight(*ones, out.shape, out=out, accumulate=True), np.full(out.shape, 7))


@pytest.mark.parametrize("method", ["pingpong", "direct"])
def test_an_infinity_reaches_only_the_weights_that_meet_it(hopper, method):
    x, dy = np.ones((1, 9, 5, 32), "f2"), np.ones((1, 7, 3, 16), "f2")
    x[0, 0, 0, 16] = x[0, 8, 0, 17] = np.inf
    dw = ck.conv_backward_weight(
        place(x), place(dy), (16, 3, 3, 16), groups=2, instance=ck.DeviceConvBwdWeight(method=method)
    )
    expected = np.full(dw.shape, 21.0)
    expected[8:, 0, 0, 0] = expected[8:, 2, 0, 1] = np.inf
    assert_equal(dw, expected)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("rows", [(), (2,)], ids=["signal", "two rows"])
def test_small_groups_of_few_rows_take_wide_tiles(either, rows, is_first):
    options = {
        "groups": 4,
        "padding": 1,
        "stride": 2,
        "is_first": is_first,
        "instance": ck.DeviceConvFwd(method="direct"),
    }
    check("forward", (2, *rows, 601, 20), (12, *[3] * len(rows), 3, 5), **options)


def test_a_long_signal(either):
    x, w = (np.arange(70000, dtype="f4") % 7)[None, :, None], np.array([1, 2, 3], "f4")[None, :, None]
    assert_equal(ck.conv(place(x), place(w)).ravel(), np.resize([8, 14, 20, 26, 32, 17, 9], 69998))


@pytest.mark.gpu
def test_a_volume_of_more_than_two_billion_elements(gpu):
    x, w = gpu.xp.ones((1, 28, 514, 514, 256), "f4"), gpu.xp.ones((12, 28, 1, 1, 1), "f4")
    assert bool((ck.conv(x, w, layout="NCDHW") == 28).all())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 12, 123, 230, 300]),
        ({"stride": 2, "output_padding": 1}, [1, 10, 102, 20, 203, 30, 300, 0]),
        ({"stride": 2, "padding": 1}, [10, 102, 20, 203, 30]),
        ({"stride": 2, "padding": "same"}, [1, 10, 102, 20, 203, 30]),
        ({"dilation": 2}, [1, 2, 13, 20, 130, 200, 300]),
    ],
)
def test_a_transposed_convolution_adds_copies_of_the_filter(either, options, expected):
    x, w = np.array([[1], [2], [3]], "f4"), np.array([1, 10, 100], "f4")[None, :, None]
    assert_equal(ck.conv_transpose(place(x), place(w), **options)[:, 0], expected)


def test_a_transposed_convolution_in_groups(either):
    x, w = place(sample((2, 6, 3, 4, 5))), place(sample((6, 4, 2, 3, 3)))
    y = check_call(ck.conv_transpose, x, w, stride=2, padding=1, output_padding=1, groups=2, layout="channels_first")
    assert y.shape == (2, 8, 5, 8, 10)


@examples(16)
@given(data=st.data(), rank=st.sampled_from([3, 1]), is_first=st.booleans(), ceil_mode=st.booleans())
def test_pooling_in_any_rank(either, data, rank, is_first, ceil_mode):
    def sizes(*values):
        return data.draw(st.tuples(*[st.sampled_from(values)] * rank))

    shape, window = (2, *sizes(9, 5, 4), data.draw(st.sampled_from([8, 3]))), sizes(3, 2, 4)
    x = place(sample(channels_first(shape) if is_first else shape))
    layout = "channels_first" if is_first else "channels_last"
    options = {"stride": sizes(2, 1, 3), "padding": sizes(1, 0), "ceil_mode": ceil_mode, "layout": layout}
    check_call(ck.max_pool, x, window, return_indices=True, **options)
    counting = data.draw(st.sampled_from([{}, {"count_include_pad": False}, {"divisor_override": 5}]))
    check_call(ck.avg_pool, x, window, **options, **counting)


def test_pooling_a_volume_with_no_batch_axis(either):
    x = place(ar(4, 4, 4, 1, dtype="f4"))
    values, indices = ck.max_pool(x, (2, 2, 2), return_indices=True)
    assert_equal(values.ravel(), [21, 23, 29, 31, 53, 55, 61, 63])
    assert_equal(indices, ck.asnumpy(values))
    assert_equal(ck.avg_pool(x, 4, layout="NDHWC", divisor_override=2).ravel(), [math.comb(64, 2) / 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: ck.conv(a(2, 8), a(8, 8)), "one to three axes of taps"),
        (lambda a: ck.conv(a(1, 5, 8), a(4, 3, 8), layout="NHWC"), r"must be \(K, R, S, C/groups\)"),
        (lambda a: ck.conv(a(1, 5, 8), a(4, 3, 8), stride=(1, 2)), "stride is given for 2 axes, but the images have 1"),
        (lambda a: ck.conv(a(1, 2, 5, 5, 8), a(4, 3, 3, 3, 8)), "spans 3 planes"),
        (lambda a: ck.conv(a(1, 5, 8), a(4, 8, 3)), r"w.transpose\(0, 2, 1\)"),
        (lambda a: ck.conv_backward_weight(a(1, 5, 8), a(1, 4, 4), (4, 3, 8)), r"into \(1, 3, 4\), but dy is"),
        (lambda a: ck.conv_transpose(a(1, 5, 8), a(4, 3, 8)), "w's first axis must be that long"),
        (lambda a: ck.conv_transpose(a(1, 5, 4), a(4, 3, 8), output_padding=1), "must be below the stride"),
        (lambda a: ck.max_pool(a(1, 4, 4, 4, 4, 2), 2), "one to three spatial axes"),
        (lambda a: ck.avg_pool(a(1, 4, 2), 2, divisor_override=0), "divisor_override is 0"),
    ],
)
def test_mistakes_are_named(either, call, message):
    with pytest.raises(ValueError, match=message):
        call(lambda *shape: place(np.zeros(shape, "f2")))


def test_all_directions_inside_a_fused_function(either):
    def step(x, w, stride):
        y = np.maximum(ck.conv(x, w, stride=stride, padding=1), 0)
        dx = ck.conv_backward_data(y, w, x.shape, stride=stride, padding=1) * x
        updated = w - 0.5 * ck.conv_backward_weight(x, y, w.shape, stride=stride, padding=1)
        return ck.avg_pool(dx, stride, divisor_override=stride), updated

    x, w, fused = place(sample((2, 4, 6, 5, 8), "f4")), place(sample((16, 3, 3, 3, 8), "f4")), ck.fuse(step)
    for stride in 2, 1:
        for result, expected in zip(fused(x, w, stride), step(x, w, stride), strict=True):
            np.testing.assert_allclose(ck.asnumpy(result), ck.asnumpy(expected), rtol=1e-5, atol=1e-4)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("method", ["pingpong", "mma", "direct"])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 1, 9, 32), (1, 7, 9, 1)])
def test_the_weights_gradient_of_broadcast_arrays(hopper, method, shape):
    repeated, whole = hopper.xp.broadcast_to(place(sample(shape)), (2, 7, 9, 32)), place(sample((2, 7, 9, 32)))
    for arrays in (repeated, whole), (whole, repeated):
        check_call(
            ck.conv_backward_weight, *arrays, (32, 3, 3, 32), padding=1, instance=ck.DeviceConvBwdWeight(method=method)
        )

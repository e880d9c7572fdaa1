"""Softmax and the norms against float64, for any axes, strides and type."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.reference import Expected
from ckcupy.reference.reduce import exactly
from ckcupy.runtime.dtypes import BF16
from tests.support import (
    PACKED,
    Layout,
    Placed,
    ar,
    assert_equal,
    assert_matches,
    check_call,
    examples,
    layouts,
    place,
    planned_launches,
    sample,
    shapes,
)

EPS = {"softmax": 0, "log_softmax": 0, "layer_norm": 1e-5, "rms_norm": 1e-6}
each_op = pytest.mark.parametrize("op", EPS)


def check_rows(op, x, axes, arranged=(PACKED, PACKED), instance=None):
    out = Placed.blank(x.shape, x.dtype, arranged[1])
    along = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    affine = [
        sample([x.shape[axis] for axis in sorted(axes)], x.dtype, seed)
        for seed in range({"layer_norm": 2, "rms_norm": 1}.get(op, 0))
    ]
    getattr(ck, op)(place(x, arranged[0]), *map(place, affine), axis=axes, out=out.array, instance=instance)
    value = reference.rows.normalised(exactly(x, x.dtype), op, axes, EPS[op])
    with np.errstate(all="ignore"):
        for operand, combine in zip(affine, (np.multiply, np.add), strict=False):
            value = combine(value, operand.astype("f8").reshape(along))
    assert_matches(out.get(), Expected(value, x.dtype))


def operation(op):
    return ck.DeviceSoftmax if "softmax" in op else ck.DeviceNormalization


@pytest.mark.sampled(3)
@each_op
@examples(8)
@given(shape=shapes(1, 4), dtype=st.sampled_from(["f2", BF16, "f4", "f8"]), two_pass=st.booleans(), data=st.data())
def test_any_axes_strides_and_types(target, op, shape, dtype, two_pass, data):
    axes = tuple(data.draw(st.permutations(range(len(shape))))[: data.draw(st.sampled_from([1, 1, 2]))])
    arranged = data.draw(st.tuples(*[layouts(len(shape))] * 2))
    check_rows(
        op, sample(shape, dtype) * np.dtype(dtype).type(4), axes, arranged, operation(op)() if two_pass else None
    )


@pytest.mark.sampled(5)
@each_op
@pytest.mark.parametrize("length", [1000, 12344, 50257, 140000])
def test_every_instance_on_long_rows(either, op, length):
    x = sample((3, length))
    options = {"log": op == "log_softmax"} if "softmax" in op else {"op": op}
    argument = operation(op).make_argument(place(x), place(x), **options)
    instances = [each for each in operation(op).instances() if each.is_supported_argument(argument)]
    for instance in instances[:: 3 if either.chip.emulated else 1]:
        check_rows(op, x, (1,), instance=instance)
    assert instances


@pytest.mark.sampled(5)
@pytest.mark.parametrize("op", ["softmax", "layer_norm"])
@pytest.mark.parametrize(
    ("rows", "length", "dtype"), [(301, 3, "f2"), (70, 31, "f2"), (37, 102, "f2"), (19, 263, "f2"), (19, 131, "f4")]
)
@pytest.mark.parametrize("offsets", [(0, 0), (1, 2)], ids=["aligned start", "shifted"])
def test_unaligned_rows(target, as_if_large, op, rows, length, dtype, offsets):
    check_rows(op, sample((rows, length), dtype), (1,), [Layout(offset=offset) for offset in offsets])


@pytest.mark.parametrize("length", [31, 263])
def test_unaligned_rows_in_place(either, as_if_large, length):
    x = place(sample((70, length)))
    expected = ck.asnumpy(ck.softmax(x))
    assert_equal(ck.softmax(x, out=x), expected)


@pytest.mark.parametrize(("length", "part"), [(31, "STAGED"), (263, "PEELED")])
def test_unaligned_rows_move_in_vectors(emulator, length, part):
    [launch] = planned_launches(emulator.chip, ck.softmax, np.empty((2**17, length), "f2"))
    assert launch.program.definitions[part]


@pytest.mark.parametrize("op", ["log_softmax", "layer_norm"])
def test_a_block_holds_as_many_doubles_as_floats(either, op):
    kind = ck.DeviceSoftmax if op == "log_softmax" else ck.DeviceNormalization
    check_rows(op, sample((3, 4001), "f8"), (1,), instance=kind(method="block", threads=128, held=32))


def test_a_long_row_is_read_once_on_hopper(hopper):
    assert "cluster" in ck.explain(ck.softmax, hopper.empty((512, 131072), "f2")).instance


@pytest.mark.sampled(3)
@each_op
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_cluster_trades_statistics_of_any_width(hopper, op, dtype):
    check_rows(
        op, sample((5 if hopper.chip.emulated else 300, 20008), dtype), (1,), instance=operation(op)(method="cluster")
    )


def test_the_reference_is_the_textbooks():
    x = np.array([[1.0, 2, 6]])
    answers = np.exp(x) / np.exp(x).sum(), x - np.log(np.exp(x).sum()), (x - 3) / x.std(), x / np.sqrt(41 / 3)
    for op, answer in zip(EPS, answers, strict=True):
        np.testing.assert_allclose(reference.rows.normalised(exactly(x, "f8"), op, [1]).value, answer, 1e-12)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("instance", [None, ck.DeviceSoftmax()], ids=str)
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_masked_softmax(target, dtype, instance):
    x = np.full((4, 4096), -np.inf, dtype)
    x[0, -2:], x[2, 7], x[3, 9] = (0, 1), np.nan, np.inf
    result = ck.asnumpy(ck.softmax(place(x), instance=instance))
    np.testing.assert_allclose(result[0], [0] * 4094 + [0.268941, 0.731059], 1e-3 if dtype == "f2" else 2e-6)
    assert np.isnan(result[1:]).all()
    result = ck.asnumpy(ck.log_softmax(place(x), instance=instance))
    np.testing.assert_allclose(result[0], [-np.inf] * 4094 + [-1.313262, -0.313262], 1e-3)
    assert np.isnan(result[1:]).all()


def test_softmax_of_huge_values(either):
    assert_equal(ck.softmax(place(np.array([3e38, 3e38, -3e38], "f4"))), [0.5, 0.5, 0])


@pytest.mark.parametrize("instance", [None, ck.DeviceNormalization()], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_layer_norm_survives_a_large_mean(either, axis, instance):
    check_rows("layer_norm", (sample((300, 500), "f8") + 1e6).astype("f4"), (axis,), instance=instance)


def test_float16_squares_do_not_overflow(either):
    assert_equal(ck.rms_norm(place(np.full((2, 64), 60000, "f2"))), 1)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("instance", [None, ck.DeviceNormalization()], ids=str)
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 2.0**100), ("f4", 2.0**-100), (BF16, 2.0**100), ("f8", 2.0**900)])
def test_norms_of_values_whose_squares_leave_the_range(either, dtype, scale, instance):
    signs = np.tile([1.0, -1], (2, 300))
    for norm, shift in ((ck.rms_norm, 0), (ck.layer_norm, 3)):
        result = norm(place(((signs + shift) * scale).astype(dtype)), eps=0, instance=instance)
        np.testing.assert_allclose(ck.asnumpy(result).astype("f8"), signs, 1e-6)


@pytest.mark.parametrize("scale", [2.0**-36, 2.0**-33, 2.0**58, 2.0**61])
def test_norms_of_rows_whose_parts_lie_on_both_sides_of_the_range(either, scale):
    """Some threads' sums of squares are in float32's accurate range, and others' are not."""
    x = sample((3, 600), "f4") * np.repeat([1, 16, 0], 200).astype("f4") * np.float32(scale)
    for op in ("rms_norm", "layer_norm"):
        expected = reference.rows.normalised(exactly(x, x.dtype), op, (1,), 0)
        for instance in (None, ck.DeviceNormalization()):
            assert_matches(ck.asnumpy(getattr(ck, op)(place(x), eps=0, instance=instance)), Expected(expected, x.dtype))


def test_short_rows_in_and_out_of_range_share_a_wave(either):
    x = sample((6, 16), "f4") * np.array([1, 2.0**80, 1, 2.0**-80, 1, 1], "f4")[:, None]
    for op in ("rms_norm", "layer_norm"):
        expected = reference.rows.normalised(exactly(x, x.dtype), op, (1,), 0)
        assert_matches(ck.asnumpy(getattr(ck, op)(place(x), eps=0)), Expected(expected, x.dtype))


def test_eps_is_added_to_the_mean_square(either):
    x = place(np.array([3, -3], "f4"))
    for norm in (ck.rms_norm, ck.layer_norm):
        np.testing.assert_allclose(ck.asnumpy(norm(x, eps=16)), [0.6, -0.6], 1e-6)


def test_softmax_of_no_dimensions(either):
    x = ck.asarray(np.array(5, "f4"))
    assert [ck.asnumpy(op(x)).tolist() for op in (ck.softmax, ck.log_softmax)] == [1, 0]


@ck.epilogue
def scaled_and_masked(x, scale, keep):
    return np.where(keep, x * scale, -np.inf)


def test_formulas_before_and_after(target):
    x, keep = sample((3, 40, 40)), np.tri(40, dtype=bool)
    before = reference.apply_formula(scaled_and_masked.__wrapped__, exactly(x, "f2"), [0.125, keep], "f2")
    result = ck.softmax(place(x), pre=scaled_and_masked(0.125, place(keep)))
    assert_matches(result, Expected(reference.rows.normalised(before, "softmax", [2]), "f2"))

    residual, weight = sample(x.shape, seed=1), sample(40)
    result = ck.rms_norm(
        place(x), place(weight), pre=ck.epilogues.bias(place(residual)), epilogue=lambda y: y * 100, dtype="i1"
    )
    value = reference.rows.normalised(exactly(x, "f2") + residual.astype("f8"), "rms_norm", [2], 1e-6)
    assert_matches(result, Expected(value * weight.astype("f8") * 100, "i1", saturate=True))


@each_op
def test_out_is_the_input_or_overlaps_it(either, op):
    x = sample((72, 72), "f4")
    expected = Expected(reference.rows.normalised(exactly(x, "f4"), op, [1], EPS[op]), "f4")
    for view in (lambda y: y, lambda y: y.T):
        array = place(x)
        assert_matches(getattr(ck, op)(array, out=view(array)), expected)


def test_integers_give_float64_and_nothing_gives_nothing(either):
    np.testing.assert_array_equal(ck.asnumpy(ck.softmax(place(np.array([7, 7], "i2")))), [0.5, 0.5], strict=True)
    assert [ck.layer_norm(ck.asarray(np.ones(shape, "f2"))).shape for shape in [(0, 4), (4, 0)]] == [(0, 4), (4, 0)]


def test_rows_past_2_to_the_32_elements(gpu):
    x = gpu.xp.empty((2**20 + 3, 4096), "f2")
    ck.copyto(x, place((np.arange(len(x)) % 3 - 1).astype("f2")[:, None]))
    ck.rms_norm(x, out=x)
    for extreme in (ck.min, ck.max):
        assert_equal(extreme(x, 1), np.arange(len(x)) % 3 - 1)
    ck.rms_norm(x, axis=None, out=x)
    np.testing.assert_allclose(ck.asnumpy(x[-3:, -1]), (np.arange(len(x))[-3:] % 3 - 1) * 1.5**0.5, 1e-3)


BAD_CALLS = [
    (lambda x, out: ck.layer_norm(x, x[0, :5], out=out), ValueError, r"weight has shape \(5,\).*must be \(6,\)"),
    (lambda x, out: ck.layer_norm(x, None, x[0], axis=0, out=out), ValueError, r"bias has shape \(6,\).*be \(4,\)"),
    (lambda x, out: ck.softmax(x, 2, out=out), np.exceptions.AxisError, "axis 2 is out of bounds"),
    (lambda x, out: ck.rms_norm(x, eps=-1, out=out), ValueError, "eps is -1"),
    (lambda x, out: ck.softmax(x.T, out=out), ValueError, "out has shape"),
    (lambda x, out: ck.rms_norm(x, x[0], out=out.view("i2")), TypeError, "pass an epilogue"),
    (lambda x, out: ck.rms_norm(x, [1] * 6, out=out), TypeError, "weight is a list"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_bad_input_is_named_and_writes_nothing(either, call, error, message):
    out = Placed.blank((4, 6), np.float16)
    with pytest.raises(error, match=message):
        call(place(ar(4, 6)), out.array)
    assert out.is_blank()


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("pixels", "groups", "size"), [((5, 7), 4, 10), ((), 3, 2), ((2, 3, 4), 1, 5), ((9,), 6, 1)])
def test_group_norm(either, layout, pixels, groups, size):
    x = 1000 + sample((2, groups * size, *pixels), "f4")
    weight, bias = (sample(groups * size, "f4", seed) for seed in range(2))
    rows = x.astype("f8").reshape(2, groups, -1)
    scaled = ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)).reshape(x.shape)
    expected, axis = np.maximum(np.moveaxis(scaled, 1, -1) * weight + bias, 0), -1 if layout == "NHWC" else 1
    options = {"layout": layout, "epilogue": ck.activations.relu}
    result = check_call(ck.group_norm, place(np.moveaxis(x, 1, axis)), groups, place(weight), place(bias), **options)
    np.testing.assert_allclose(np.moveaxis(result, axis, -1), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "shape", "groups"), [("f2", (2, 30, 31, 40), 4), (BF16, (3, 700, 9), 3), ("f2", (1, 1, 8), 8)]
)
def test_group_norm_by_whole_pixels_in_place(target, dtype, shape, groups):
    x, weight = (30 + sample(shape, "f4")).astype(dtype), place(sample(shape[-1], dtype))
    options = {"epilogue": ck.activations.silu, "instance": "DeviceGroupNorm_columnwise"}
    result, placed = check_call(ck.group_norm, place(x), groups, weight, weight, **options), Placed(x)
    ck.group_norm(placed.array, groups, weight, weight, out=placed.array, **options)
    assert_equal(placed.get(), result)


@pytest.mark.parametrize(
    ("shape", "groups", "weights", "message"),
    [
        ((2, 6), 4, 6, "6 channels, which 4 groups"),
        ((6,), 2, 6, "an axis of images"),
        ((2, 6), 0, 6, "groups is 0"),
        ((2, 6), 2, 3, "weight has shape"),
    ],
)
def test_group_norm_names_bad_arguments(emulator, shape, groups, weights, message):
    with pytest.raises(ValueError, match=message):
        ck.group_norm(ar(*shape), groups, ar(weights))

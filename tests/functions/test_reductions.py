"""The reductions give NumPy's answers, for any rank, axes, strides and type."""

import inspect
import math
import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.reference import Expected
from ckcupy.reference.reduce import exactly, reduced
from ckcupy.runtime.dtypes import BF16, is_float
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
    shapes,
)

FUNCTIONS = [
    "sum",
    "prod",
    "mean",
    "var",
    "std",
    "max",
    "min",
    "argmax",
    "argmin",
    "nansum",
    "nanmax",
    "nanmin",
    "vector_norm",
]
OPS = ["sum", "prod", "min", "max", "absmax", "mean", "norm1", "norm2"]


def numpys(name, x, axes, keepdims):
    """On the axes moved together, since NumPy's argmax takes only one."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = x.transpose(*kept, *sorted(axes)).reshape(*(x.shape[i] for i in kept), math.prod(x.shape[i] for i in axes))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = np.linalg.norm(rows, axis=-1) if name == "vector_norm" else getattr(np, name)(rows, axis=-1)
    return np.expand_dims(result, tuple(axes)) if keepdims else np.asarray(result)


@st.composite
def reductions(draw):
    shape, dtype = draw(shapes(0, 4)), draw(st.sampled_from(DTYPES))
    axes = draw(st.permutations(range(len(shape))))[: len(shape) - draw(st.integers(0, len(shape)))]
    return sample(shape, dtype), draw(layouts(len(shape))), tuple(axes), draw(st.booleans())


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", FUNCTIONS)
@examples(6)
@given(case=reductions(), data=st.data())
def test_every_function_is_numpys(target, name, case, data):
    x, layout, axes, keepdims = case
    assume(x.size or name[-3:] not in ("max", "min"))
    if is_float(x.dtype):
        x = np.asarray(1 + x / 32).astype(x.dtype) if name == "prod" else x
        x.flat[:: data.draw(st.sampled_from([97, 10**6]))][1:] = 0
        if x.size and data.draw(st.booleans()):
            x.flat[x.size // 2] = np.nan
    result = ck.asnumpy(getattr(ck, name)(place(x, layout), axis=axes, keepdims=keepdims))
    typed = numpys(name, x.astype("f4") if x.dtype == BF16 else x, axes, keepdims)
    assert (result.shape, result.dtype) == (typed.shape, BF16 if x.dtype == BF16 and "arg" not in name else typed.dtype)
    if result.dtype.kind in "biu":
        np.testing.assert_array_equal(result, typed)
        return
    op = {"std": "var", "vector_norm": "norm2"}.get(name, name.removeprefix("nan"))
    terms = exactly(np.where(np.isnan(x), 0, x).astype(x.dtype) if name == "nansum" else x, result.dtype)
    estimate = reduced(terms, op, axes, keepdims=keepdims, propagate_nan="nan" not in name)
    with np.errstate(all="ignore"):
        estimate = np.sqrt(estimate) if name == "std" else estimate
    np.testing.assert_allclose(estimate.value, numpys(name, x.astype("f8"), axes, keepdims), 1e-9, 1e-9)
    assert_matches(result, Expected(estimate, result.dtype))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("op", OPS)
@examples(4)
@given(case=reductions(), propagate_nan=st.booleans(), method=st.integers(0, 2), data=st.data())
def test_reduce_with_scales_and_indices(target, op, case, propagate_nan, method, data):
    x, layout, axes, keepdims = case
    assume(x.size)
    x = np.asarray(np.where(x.astype("f8") > 0, 1, -1) if op == "prod" else x.astype("f8") % 5 - 2).astype("f2")
    x.flat[x.size // 3] = data.draw(st.sampled_from([1, np.nan]))
    value = reduced(exactly(x, "f4"), op, axes, keepdims=keepdims, propagate_nan=propagate_nan)
    old = sample(np.shape(value.value), "f4")
    out, indices = Placed(old, data.draw(layouts(old.ndim))), Placed.blank(old.shape, "i8")
    locates = op.endswith(("min", "max"))
    ck.reduce(
        *(place(x, layout), op, axes),
        keepdims=keepdims,
        alpha=0.5,
        beta=-2,
        propagate_nan=propagate_nan,
        return_indices=locates,
        out=(out.array, indices.array) if locates else out.array,
        instance=ck.DeviceReduce(method=["threadwise", "blockwise", "multiblock_two_call"][method]),
    )
    assert_matches(out.get(), Expected(0.5 * value - 2 * exactly(old, "f4"), "f4"))
    if locates:
        expected = reference.reduce.indices(x, op, axes, propagate_nan=propagate_nan)
        assert_equal(indices.get().reshape(expected.shape), expected)


def test_signatures_start_as_cupys():
    cupy = pytest.importorskip("cupy")
    for name in FUNCTIONS[:-1]:
        ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (ck, cupy))
        assert [(x.name, x.default) for x in ours][: len(theirs)] == [(x.name, x.default) for x in theirs]


@ck.epilogue
def squared_difference(x, centres):
    return (x - centres) ** 2


def test_pre_broadcasts_with_the_input(target):
    points, centres, weights = sample((50, 24), "f4"), sample((7, 24), "f4"), sample(7, "f2")
    result = ck.reduce(
        *(place(points)[:, None], "sum", 2),
        pre=squared_difference(place(centres)),
        epilogue=ck.epilogue(lambda total, w: np.sqrt(total) * w)(place(weights)),
        alpha=3,
    )
    expected = 3 * np.linalg.norm(points[:, None].astype("f8") - centres, axis=2) * weights
    np.testing.assert_allclose(ck.asnumpy(result), expected, 1e-6)


def test_pre_that_counts(either):
    x = sample(5000)
    assert_equal(ck.reduce(place(x), "sum", pre=lambda x: x > 0, dtype="i8"), (x > 0).sum())


def test_beta_zero_reads_nothing(either):
    out = Placed.blank((2,), "f2")
    assert_equal(ck.reduce(place(ar(2, 3)), "sum", 1, alpha=2, out=out.array), [6, 24])


def test_out_overlaps_the_input(either):
    x = place(ar(300, 300, dtype="f4") % 3)
    assert_equal(ck.sum(x, 1, out=x[0]), 300)


def test_nan_infinity_and_ties(target):
    def located(values, **options):
        value, index = ck.reduce(place(np.asarray(values, "f4")), "max", return_indices=True, **options)
        return str(float(value)), int(index)

    sevens = np.zeros(2**20)
    sevens[[70001, 900000]] = 7
    assert located([-np.inf]) == located([-np.inf] * 1001) == ("-inf", 0)
    assert located([1, np.nan, 3, np.nan]) == ("nan", 1)
    assert located(sevens) == ("7.0", 70001)
    assert located([np.nan, -np.inf], propagate_nan=False) == ("-inf", 1)
    assert located([np.nan] * 3, propagate_nan=False) == ("nan", 0)


def test_ties_go_by_position_not_by_memory(either):
    x = np.zeros((300, 200), "f4")
    x[[5, 200], [150, 3]] = 1
    assert int(ck.argmax(place(x).T)) == x.T.argmax()
    assert int(ck.argmax(place(x)[::-1, ::-1])) == x[::-1, ::-1].argmax()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["f2", "i1", "f8"])
def test_rows_that_start_anywhere(target, dtype):
    x = sample((17, 1031), dtype)
    x[np.arange(17), np.arange(17) - 8] = 127
    assert_equal(ck.argmax(place(x), 1), x.argmax(1))
    assert_equal(ck.sum(place(np.ones_like(x))[:, 1:], 1), 1030)


def test_float16_is_summed_wide(target):
    assert_equal(ck.sum(place(np.ones((3000, 4), "f2")), 0), 3000)
    assert_equal(ck.mean(place(np.full(3, 40000, "f2"))), 40000)
    assert_equal(ck.sum(place(np.repeat(np.array([32000, -32000], "f2"), 4))), 0)
    assert_equal(ck.vector_norm(place(np.array([300, 400], "f2"))), 500)


@pytest.mark.parametrize("axis", [0, 1])
def test_variance_survives_a_large_mean(either, axis):
    x = (sample((700, 900), "f8") + 1e6).astype("f4")
    x[0, 0] = 0
    np.testing.assert_allclose(ck.asnumpy(ck.var(place(x), axis, ddof=1)), x.astype("f8").var(axis, ddof=1), 1e-5)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("sum", np.array([100, 100], "i1"), {"dtype": "i1"}),
        ("sum", np.array([1.9, 1.9], "f4"), {"dtype": "i4"}),
        ("sum", np.array([2, -2], "i4"), {"dtype": bool}),
        ("sum", np.array([2**62] * 4, "i8"), {"dtype": "f8"}),
        ("sum", np.array([2**63, 1], "u8"), {}),
        ("prod", np.array([2**30] * 3, "i4"), {"dtype": "f4"}),
        ("mean", np.array([2**62] * 4, "i8"), {}),
        ("mean", np.zeros(0, "f4"), {}),
        ("prod", np.zeros((2, 0), "i2"), {"axis": -1}),
        ("var", np.array([np.inf], "f4"), {}),
        ("std", np.array([1, 2], "f4"), {"ddof": 2}),
        ("max", np.zeros((0, 3), "f4"), {"axis": 1}),
        ("max", np.array(3, "u2"), {}),
        ("mean", np.array([1 + 2j, 3], "c8"), {"keepdims": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numpys_corners(either, name, values, options):
    result = ck.asnumpy(getattr(ck, name)(ck.asarray(values), **options))
    expected = getattr(np, name)(values, **options)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_out_and_dtype_of_other_types(either):
    x, out = place(np.array([[1.5, 2.25], [7, 1]], "f4")), place(np.zeros(2, "i2"))
    assert ck.sum(x, 1, "f8", out) is out
    assert_equal(out, [3, 8])
    assert ck.argmax(x, 1, "i4").dtype == "i4"


@pytest.mark.parametrize("order", [0, 1, 3, -1, 0.5, np.inf, -np.inf])
def test_vector_norms(either, order):
    x = np.array([[3, -4, 1], [-2, 2, 5]], "i4")
    np.testing.assert_allclose(
        ck.asnumpy(ck.vector_norm(place(x), axis=1, ord=order)), np.linalg.norm(x, order, 1), 1e-14
    )


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("sum", "f2", {"initial": 2.5}),
        ("sum", "u1", {"initial": 3, "dtype": "i1"}),
        ("sum", "i2", {"initial": 1.5, "dtype": "f4"}),
        ("nansum", "f4", {}),
        ("prod", "i4", {"initial": -2}),
        ("mean", "i1", {}),
        ("std", "f4", {"ddof": 1}),
        ("max", "i1", {"initial": -100}),
        ("nanmin", "f4", {"initial": 0.5}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_where_and_initial(either, name, dtype, options):
    x, where = sample((70, 300), dtype), sample((70, 300), "?")
    where[0] = False
    if is_float(x.dtype):
        x[:, 7], where[:, 7] = np.nan, "nan" in name
    exact = getattr(np, name)(x.astype("f8") if is_float(x.dtype) else x, 1, where=where, **options)
    arguments = getattr(ck, name), place(x), 1
    for instance in (None, ck.DeviceReduce(method="multiblock_two_call")):
        result = ck.asnumpy(arguments[0](*arguments[1:], where=place(where), instance=instance, **options))
        assert result.dtype == getattr(np, name)(x, 1, where=where, **options).dtype
        np.testing.assert_allclose(result, exact, {2: 1e-3, 4: 1e-5, 8: 1e-14}.get(result.itemsize, 0), 1e-5)
    ck.tune(*arguments, where=place(where), instances=[instance], save=False, **options)


def test_where_may_be_a_scalar_or_broadcast(either):
    x = place(ar(3, 4, dtype="f4"))
    assert_equal(ck.sum(x, 1, where=place(np.array([True, False, False, True]))), [3, 11, 19])
    assert_equal(ck.sum(x, 1, where=False), 0)
    assert_equal(ck.max(x[:, :0], 1, initial=7), 7)


def test_a_result_lies_in_memory_as_its_input_does(either):
    x = sample((128, 2, 128), "i1")
    result, expected = ck.sum(place(x).T, axis=0), x.T.sum(0)
    assert (result.strides, result.flags.f_contiguous) == (expected.strides, True)
    assert_equal(result, expected)


@pytest.mark.parametrize(
    ("dtype", "order", "scales"),
    [
        ("f4", 2, [1e20, 1e-25, 1e-44, 6e37]),
        (BF16, 2, [2.0**70, 2.0**-90]),
        ("f8", 2, [1e200, 1e-200]),
        ("f4", 5, [1e20, 1e-25]),
    ],
    ids=str,
)
def test_norms_neither_overflow_nor_underflow(either, dtype, order, scales):
    x = np.zeros((len(scales) + 3, 600))
    x[:, [5, 590]] = np.outer([*scales, 0, np.inf, np.nan], [3, -4])
    x = x.astype(dtype)
    sizes = np.abs(x[: len(scales), [5, 590]].astype("f8"))
    expected = [*sizes[:, 1] * ((sizes[:, 0] / sizes[:, 1]) ** order + 1) ** (1 / order), 0, np.inf, np.nan]
    for method in ("blockwise", "multiblock_two_call"):
        result = ck.vector_norm(place(x), axis=1, ord=order, instance=ck.DeviceReduce(method=method))
        np.testing.assert_allclose(
            ck.asnumpy(result).astype("f8"), expected, 1e-14 if dtype == "f8" else 1e-6, 1e-45 * (dtype == "f4")
        )


def test_the_norm_of_nothing_is_zero(either):
    assert_equal(ck.vector_norm(place(np.zeros((2, 0), "f4")), axis=1, ord=np.inf), [0, 0])


def test_a_masked_array_is_refused(either):
    x = np.ma.array([1.0, 2, 1000, 3], mask=[0, 0, 1, 0])
    for function in (ck.mean, ck.asarray, ck.softmax, lambda x: ck.copyto(place(x.data), x)):
        with pytest.raises(TypeError, match="masked array"):
            function(x)


def test_index_past_2_to_the_31(gpu):
    x = gpu.xp.zeros(2**31 + 8, "i1")
    x[2**31 + 5 :][:1].set(np.ones(1, "i1"))
    assert int(ck.argmax(x)) == 2147483653


def test_offset_past_2_to_the_32(gpu):
    column, x = (np.arange(65537) % 3).astype("i1"), gpu.xp.empty((65537, 65536), "i1")
    ck.copyto(x, ck.asarray(column[:, None]))
    assert_equal(ck.sum(x, 1), 65536 * column.astype(int))
    assert int(ck.sum(x)) == 65536 * int(column.sum())


def test_huge_strides(emulator):
    x = emulator.view(np.zeros(2**33 + 64, "i1"), (3, 64), (2**32, 1), np.dtype("i1"))
    x[...] = [[1], [2], [3]]
    assert_equal(ck.sum(x, 1), [64, 128, 192])
    assert_equal(ck.ascontiguousarray(x.T), x.T)


BAD_CALLS = [
    (lambda x, out: ck.sum(x, 2, out=out), np.exceptions.AxisError, "axis 2 is out of bounds"),
    (lambda x, out: ck.sum(x, (1, -1), out=out), ValueError, "duplicate"),
    (lambda x, out: ck.sum(x, 1.0, out=out), TypeError, "axis is 1.0"),
    (lambda x, out: ck.sum(x, 0, out=out), ValueError, r"out has shape \(4,\), but the result has shape \(6,\)"),
    (lambda x, out: ck.max(x[:, :0], 1, out), ValueError, "zero-size"),
    (lambda x, out: ck.argmax(x, 1, out=out), TypeError, "cannot hold indices"),
    (lambda x, out: ck.reduce(x, "median", 1, out=out), ValueError, "op is 'median'; it must be one of 'sum'"),
    (lambda x, out: ck.reduce(x, "sum", 1, return_indices=True), ValueError, "picks no element"),
    (lambda x, out: ck.reduce(x, "max", 1, return_indices=True, out=out), TypeError, "must be a pair"),
    (lambda x, out: ck.reduce(x, "sum", 1, beta=1), ValueError, "no out"),
    (lambda x, out: ck.reduce(x, "sum", 1, dtype="i4"), TypeError, "pass an epilogue"),
    (lambda x, out: ck.reduce(x, "sum", 1, pre=squared_difference(x.T), out=out), ValueError, "do not broadcast"),
    (lambda x, out: ck.vector_norm(x, ord="fro"), ValueError, "ord is 'fro'"),
    (
        lambda x, out: ck.sum(x, pre=np.square),
        TypeError,
        "ck.sum has no pre=; write the formula and the call in a function under @ck.fuse; for a reduction, "
        "ck.reduce takes it",
    ),
    (lambda x, out: ck.argmin(x, pre=np.square), TypeError, "ck.reduce takes it.*return_indices"),
    (lambda x, out: ck.reduce(x, "argmin"), ValueError, "pass 'min' with return_indices=True"),
    (lambda x, out: ck.sum(x, 1, out=out, where=x), TypeError, "where is float16, but it must be bool"),
    (lambda x, out: ck.max(x, 1, out=out, where=False), ValueError, "where= needs initial="),
    (lambda x, out: ck.sum([1, 2]), TypeError, "a is a list"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_bad_input_is_named_and_writes_nothing(either, call, error, message):
    out = Placed.blank((4,), np.float16)
    with pytest.raises(error, match=message):
        call(place(ar(4, 6)), out.array)
    assert out.is_blank()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4"])
def test_logsumexp_is_scipys(either, dtype):
    x = (sample((3, 5, 700), "f8") * 300).astype(dtype)
    for axis in (-1, (0, 2), None):
        expected = pytest.importorskip("scipy.special").logsumexp(x.astype("f8"), axis)
        np.testing.assert_allclose(
            check_call(ck.logsumexp, place(x), axis), expected, rtol=1e-3 if dtype == "f2" else 1e-6
        )


def test_logsumexp_of_special_values(either):
    inf, nan = np.inf, np.nan
    x = np.array([[-inf, -inf, -inf], [inf, inf, 0], [nan, inf, 0], [-inf, 3e38, -3e38], [-inf, 2, -inf]], "f4")
    assert_equal(ck.logsumexp(place(x), 1), np.float32([-inf, inf, nan, 3e38, 2]))
    assert_equal(ck.logsumexp(place(ar(2, 0)), 1), [-inf, -inf])

"""Attention against float64, for any shapes, strides, masks and types, and against answers that are known exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.epilogues import alibi, softcap
from ckcupy.functions.dispatch import call_of
from ckcupy.ops import base
from ckcupy.ops.attention import schedule, unfused
from ckcupy.ops.base import Argument
from ckcupy.ops.expected import expected_results
from ckcupy.ops.registry import default_instance
from ckcupy.runtime.chips import KNOWN_CHIPS, named_chip
from ckcupy.runtime.dtypes import BF16
from tests.support import (
    PACKED,
    Layout,
    Placed,
    assert_equal,
    assert_matches,
    examples,
    layouts,
    place,
    planned_launches,
    sample,
)

HEADS_INSIDE = Layout(order=(0, 2, 1, 3))  # (B, S, H, D)


def inputs(batch, heads, key_heads, queries, keys, size, dtype="f2", value_size=None):
    shapes = (heads, queries, size), (key_heads, keys, size), (key_heads, keys, value_size or size)
    return [sample((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def check(q, k, v, arranged=(PACKED,) * 4, instance=None, dtype=None, **options):
    """Runs host arrays, in the layouts given for q, k, v and the result, and checks the result and the lse."""
    arrays = list(map(place, (q, k, v), arranged))
    options = {name: place(x) for name, x in options.items()} | {"return_lse": True}
    results = call_of(ck.attention, arrays, {**options, "dtype": dtype})[0].lower().results
    outs = [Placed.blank(x.shape, x.dtype, layout) for x, layout in zip(results, (arranged[3], PACKED), strict=True)]
    options["out"] = tuple(x.array for x in outs)
    ck.attention(*arrays, **options, instance=instance)
    for out, expected in zip(
        outs, expected_results(Argument.of(call_of(ck.attention, arrays, options)[0])), strict=True
    ):
        assert_matches(out.get(), expected)


def flat(queries, keys, size=8, batch=(), dtype="f2"):
    """Every score is 0 and value j is j + 1, so a result is the mean of the positions, from 1, that its query sees."""
    v = np.broadcast_to(np.arange(1, keys + 1)[:, None], (*batch, 1, keys, size)).astype(dtype)
    return np.zeros((*batch, 1, queries, size), dtype), np.zeros_like(v), v


def means(*arrays, **options):
    result = ck.asnumpy(ck.attention(*map(place, arrays), **{name: place(x) for name, x in options.items()}))
    assert (result == result[..., :1]).all()
    return result[..., 0].ravel().tolist()


def with_splits(splits, *arrays):
    return ck.DeviceAttention.named(ck.explain(ck.attention, *map(place, arrays)).instance, None).retuned(splits=splits)


@st.composite
def problems(draw):
    key_heads, group = draw(st.sampled_from([(1, 1), (2, 1), (1, 4), (2, 3)]))
    queries, keys = (draw(st.sampled_from([70, 1, 5, 131, 16, 64, 257])) for _ in range(2))
    size, dtype = draw(st.sampled_from([64, 8, 20, 96, 1])), draw(st.sampled_from(["f2", BF16, "f4"]))
    arrays = inputs((2,), key_heads * group, key_heads, queries, keys, size, dtype, draw(st.sampled_from([None, 24])))
    side, shape = st.sampled_from([None, 0, 3, 100]), (2, key_heads * group, queries, keys)
    mask_shape = [n if draw(st.booleans()) else 1 for n in shape]
    options = {
        "causal": draw(st.sampled_from([False, True, "top_left"])),
        "window": draw(st.none() | st.tuples(side, side)),
        "key_lengths": draw(st.none() | st.tuples(*[st.integers(-1, keys + 1)] * 2).map(np.int32)),
        "mask": draw(st.sampled_from([None, None, "?", "f2"]).map(lambda x: x and sample(mask_shape, x))),
        "scale": draw(st.sampled_from([None, None, 1.5, -0.25])),
    }
    usual = st.sampled_from([PACKED, HEADS_INSIDE]).map(lambda x: (x,) * 4)
    return arrays, draw(usual | usual | st.tuples(*[layouts(4)] * 4)), options


@examples(12)
@given(problems())
def test_random_problems(both_kernels, problem):
    arrays, arranged, options = problem
    check(*arrays, arranged, **options)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("chip", "dtype"),
    [
        *((chip, "f2") for chip in ("gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1030", "sm_75", "sm_80")),
        *((chip, dtype) for chip in ("gfx908", "gfx950") for dtype in (BF16, "f4")),
        ("gfx906", "f4"),
    ],
)
def test_each_chips_instructions(chip, dtype):
    with ck.emulate(chip):
        check(*inputs((), 2, 1, 45, 150, 40, dtype), causal=True, key_lengths=np.array(141))


@pytest.mark.sampled(6)
@pytest.mark.parametrize("op", ck.DeviceAttention.instances_for(KNOWN_CHIPS["sm_90"])[:-1], ids=str)
def test_every_instance_on_hopper(hopper, op):
    """Each block has several jobs, and later keys have larger scores, so that the maxima keep growing."""
    q, k, v = inputs((2,), 4, 2, 210, 400, 64, "f4" if "bf16x6" in op.name else "f2")
    check(q, k * np.linspace(0.5, 4, 400, dtype=k.dtype)[:, None], v, causal=True, instance=op)


def test_heads_that_take_turns_in_l2(hopper, monkeypatch):
    monkeypatch.setattr(schedule, "L2_BYTES", 2 * 300 * 64 * 2)
    check(*inputs((), 5, 5, 300, 300, 32), causal=True, instance="DeviceAttention_wgmma_64x64_stages3_splits1")


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("size", "value_size"), [(128, 128), (256, 256), (192, 128), (80, 80)])
def test_large_heads(both_kernels, size, value_size):
    check(*inputs((), 1, 1, 130, 200, size, BF16, value_size))


@pytest.mark.parametrize("chip", [*KNOWN_CHIPS, "sm_61", "gfx900"])
def test_every_chip_fuses_every_head_size(chip):
    for dtype, size, step in ("f2", 256, 1), ("f4", 256, 1), (BF16, 255, 2), ("f2", 1, 1):
        q, k, v = (x[..., ::step] for x in inputs((), 2, 1, 100, 100, size * step, dtype))
        launch, *_ = planned_launches(named_chip(chip), ck.attention, q, k, v)
        assert launch.program.entry.startswith("attention")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_score_formulas(both_kernels, dtype):
    arrays, slopes = inputs((2,), 4, 2, 70, 150, 32, dtype), place(2.0 ** -np.arange(1, 5)[:, None, None])
    check(*arrays, causal=True, score=alibi(slopes, ck.index(-2), ck.index(-1)))
    check(*arrays, window=(40, None), scale=1.0, score=softcap(5.0), mask=sample((2, 1, 1, 150), "?"))


def test_a_formula_sees_the_batch_and_the_query_head(both_kernels):
    only = ck.epilogue(lambda s, b, h, i, j: np.where(j == 100 * b + 10 * h + i, s, -np.inf))
    _, k, v = flat(3, 140, batch=(2,))
    found = means(np.zeros((2, 4, 3, 8), "f2"), k, v, score=only(*map(ck.index, range(4))))
    assert found == [100 * b + 10 * h + i + 1 for b, h, i in np.ndindex(2, 4, 3)]


def test_indices_are_summed_in_32_bits_only_where_they_cannot_overflow(either):
    wide = ck.epilogue(lambda s, i, j: np.where((j + 2**31 - 2 > i + 2**31) & (j * 2**30 < 2**33), s, -np.inf))
    assert means(*flat(2, 12), score=wide(ck.index(-2), ck.index(-1))) == [6, 6.5]


def test_causal_and_windows(both_kernels):
    assert means(*flat(2, 5), causal=True) == [2.5, 3]
    assert means(*flat(2, 5), causal="top_left") == [1, 1.5]
    assert means(*flat(4, 2), causal=True) == [0, 0, 1, 1.5]
    assert means(*flat(6, 6), causal=True, window=(2, None)) == [1, 1.5, 2, 3, 4, 5]
    assert means(*flat(4, 4), window=(0, 1)) == [1.5, 2.5, 3.5, 4]


@pytest.mark.parametrize("splits", [1, 3])
def test_rows_with_no_key(both_kernels, splits):
    arrays, kept = flat(3, 300), np.zeros((3, 300), bool)
    kept[0, :2] = kept[2, -2:] = True
    instance = with_splits(splits, *arrays)
    for mask in kept, np.where(kept, 0, -np.inf).astype("f2"):
        result, lse = ck.attention(*map(place, arrays), mask=place(mask), return_lse=True, instance=instance)
        assert_equal(result[0, :, 0], [1.5, 0, 299.5])
        np.testing.assert_allclose(ck.asnumpy(lse[0]), [np.log(2), -np.inf, np.log(2)], rtol=1e-6)


@pytest.mark.parametrize("splits", [1, 2])
def test_a_huge_finite_mask_leaves_the_weights_equal(both_kernels, splits):
    arrays, mask = flat(3, 301), np.float32([[np.finfo("f4").min], [-1e30], [1e30]])
    assert means(*arrays, mask=mask, instance=with_splits(splits, *arrays)) == [151] * 3


def test_huge_products_and_values(both_kernels):
    q, k, v = flat(2, 4096)
    assert means(q, k, np.full_like(v, 60000)) == [60000] * 2
    q[:], k[:], k[0, 6] = 60000, 59000, 60000
    assert means(q, k, v, scale=0.3) == [7, 7]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nan_past_the_length_has_no_effect(both_kernels, dtype):
    (q, k, v), lengths = flat(1, 128, 64, (4,), dtype), np.array([1, 33, 128, 0])
    for item, length in enumerate(lengths):
        k[item, :, length:] = v[item, :, length:] = np.nan
    np.testing.assert_allclose(means(q, k, v, key_lengths=lengths), [1, 17, 64.5, 0], rtol=3e-7)


def test_nan_that_a_query_sees_reaches_only_that_query(both_kernels):
    q, k, v = flat(3, 3)
    k[0, 2] = np.nan
    assert_equal(ck.attention(*map(place, (q, k, v)), causal=True)[0, :, 0], [1, 1.5, np.nan])


def test_shared_heads_and_an_odd_size(both_kernels):
    v = np.ones((2, 5, 8), "f2") * np.float16([1, 2])[:, None, None]
    assert means(np.zeros((14, 1, 8), "f2"), np.zeros_like(v), v) == [1] * 7 + [2] * 7
    pair = np.ones((2, 20), "f2") * np.float16([[0], [1]])
    assert means(np.full((1, 20), 0.25, "f2"), pair / 2, pair) == [np.float16(0.636225)]


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("types", "dtype"), [(("f4", "f2", "f2"), None), (("f2", "f2", "f2"), "f4"), (("f2", "i1", "i1"), BF16)]
)
def test_mixed_types(both_kernels, types, dtype):
    check(*((x * 4).astype(to) for x, to in zip(inputs((), 2, 2, 20, 70, 16), types, strict=True)), dtype=dtype)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("size", "dtype"), [(16, "f8"), (264, "f2")])
def test_unfused_in_several_parts(either, monkeypatch, size, dtype):
    monkeypatch.setattr(unfused, "SCORE_BYTES", 2 * 4 * 30 * 8 * 6)
    arrays = inputs((2,), 4, 2, 15, 30, size, dtype)
    assert "unfused" in ck.explain(ck.attention, *map(place, arrays)).instance
    check(*arrays, causal=True, window=(9, None), key_lengths=np.uint8([30, 11]), mask=sample((15, 30)))


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_empty_arrays(either, dtype):
    for shape in (0, 2, 1, 3, 4), (2, 2, 1, 0, 4), (2, 0, 1, 3, 4), (2, 2, 1, 3, 0):
        check(*inputs(shape[:1], *shape[1:], 8, dtype))


def test_batches_broadcast_and_the_result_lies_as_q_does(either):
    q, k, v = inputs((3,), 4, 2, 5, 9, 8)
    check(q, k[:1], v[0])
    result = ck.attention(place(q, HEADS_INSIDE), place(k), place(v))
    assert result.swapaxes(1, 2).flags.c_contiguous


def test_out_may_be_q(either):
    q, k, v = map(place, inputs((), 2, 2, 20, 30, 8))
    expected = ck.asnumpy(ck.attention(q, k, v))
    assert_equal(ck.attention(q, k, v, out=q), expected)


@pytest.mark.parametrize("layout", [PACKED, HEADS_INSIDE])
def test_a_growing_cache_plans_once(both_kernels, layout):
    q, k, v = inputs((1,), 4, 2, 1, 300, 16)
    cache, plans = [place(x, layout) for x in (k, v)], []
    for length in 2, 3, 127, 128, 129, 300:
        result = ck.attention(place(q), *(x[:, :, :length] for x in cache), causal=True)
        plans.append(base._plan.cache_info().misses)
        argument = ck.DeviceAttention.make_argument(place(q), *(place(x[:, :, :length]) for x in (k, v)), result)
        assert_matches(result, *expected_results(argument))
    assert len(set(plans)) == 1


@pytest.mark.gpu
def test_one_graph_serves_every_step(gpu):
    q, k, v = map(place, flat(1, 1000, 64, (2,)))
    lengths = gpu.xp.ones(2, "i4")
    gpu.xp.cuda.Device().synchronize()
    with gpu.xp.cuda.Stream(non_blocking=True) as stream:
        out = ck.attention(q, k, v, key_lengths=lengths)
        stream.begin_capture()
        ck.attention(q, k, v, key_lengths=lengths, out=out)
        graph = stream.end_capture()
        for length in 2, 500, 999:
            lengths[:] = length
            graph.launch()
            assert (out == (length + 1) / 2).all()
    ck.release_graph_memory()


@pytest.mark.parametrize("chip", ["gfx942", "sm_90"])
def test_memory_is_linear_in_the_sequence(chip):
    keys = 131072
    for queries, dtype in (keys, "f2"), (1, "f2"), (2048, "f8"):
        q, k = np.empty((8, queries, 128), dtype), np.empty((2, keys, 128), dtype)
        with ck.emulate(chip):
            problem = call_of(ck.attention, (q, k, k), {"causal": True})[0].lower().problem
        default_instance(problem, named_chip(chip)).build(problem, plan := base.PlanBuilder(named_chip(chip)))
        assert sum(plan.workspace_bytes.values()) <= k.nbytes * (2 if dtype == "f8" else 0.1)


@pytest.mark.gpu
def test_131072_keys(gpu):
    xp, keys = gpu.xp, 131072
    zeros, v = xp.zeros((keys, 64), "f2"), xp.repeat((xp.arange(keys) // 128).astype("f2")[:, None], 64, 1)
    before = xp.get_default_memory_pool().total_bytes()
    result = ck.attention(zeros, zeros, v, causal=True)
    assert xp.get_default_memory_pool().total_bytes() - before <= result.nbytes
    running_means = np.cumsum(np.arange(keys) // 128) / np.arange(1, keys + 1)
    np.testing.assert_allclose(ck.asnumpy(result[:, 0]), running_means, rtol=1e-3)


@pytest.mark.parametrize(
    ("shapes", "options", "error", "message"),
    [
        ([(3, 4, 8), (2, 5, 8), (2, 5, 8)], {}, ValueError, r"k's 2 heads do not divide q's 3.*\(\.\.\., H, Sq, D\)"),
        ([(2, 4, 8), (2, 5, 16), (2, 5, 8)], {}, ValueError, "q and k differ in their head size"),
        ([(2, 4, 8), (2, 5, 8), (2, 6, 8)], {}, ValueError, "k and v differ in their number of keys"),
        ([(2, 4, 8), (2, 5, 8), (1, 5, 8)], {}, ValueError, "k and v differ in their number of heads"),
        ([(2, 1, 4, 8), (3, 1, 5, 8), (3, 1, 5, 8)], {}, ValueError, "batch axes do not broadcast"),
        ([(4, 8), (8,), (5, 8)], {}, ValueError, "k has too few dimensions"),
        (None, {"mask": np.ones((2, 5), bool)}, ValueError, r"mask has shape \(2, 5\).*\(2, 3, 4, 5\)"),
        (None, {"mask": np.ones(5, "i4")}, TypeError, "mask is int32; it must be bool"),
        (None, {"key_lengths": np.ones(3, "i4")}, ValueError, r"key_lengths has shape \(3,\).*\(2,\)"),
        (None, {"key_lengths": np.ones(2)}, TypeError, "key_lengths is float64"),
        (None, {"key_lengths": [1, 2]}, TypeError, "key_lengths is a list"),
        (None, {"causal": "lower"}, ValueError, "causal is 'lower'"),
        (None, {"window": 3}, TypeError, r"window is 3; it must be \(before, after\)"),
        (None, {"window": 0}, TypeError, "window is 0"),
        (None, {"window": (-1, 0)}, ValueError, "for no limit, pass None"),
        (None, {"scale": np.ones(3)}, TypeError, "scale is"),
        (None, {"dtype": "i4"}, TypeError, "attention gives floats"),
        (None, {"is_causal": True}, TypeError, "top_left"),
        (None, {"return_lse": True, "out": np.ones((2, 3, 4, 8), "f2")}, TypeError, "with return_lse"),
    ],
)
def test_bad_arguments_are_named(emulator, shapes, options, error, message):
    with pytest.raises(error, match=message):
        ck.attention(*(np.zeros(x, "f2") for x in shapes or [(2, 3, 4, 8), (2, 3, 5, 8), (2, 3, 5, 8)]), **options)

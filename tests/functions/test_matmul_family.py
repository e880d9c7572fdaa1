"""ck.matmul on batches, on every type, and on int4."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import ckcupy as ck
from ckcupy import reference
from ckcupy.runtime.dtypes import promote
from tests.support import (
    DTYPES,
    Layout,
    Placed,
    ar,
    assert_equal,
    assert_matches,
    check_matmul,
    examples,
    layouts,
    place,
    sample,
)

sizes = st.sampled_from([16, 1, 2, 33, 64, 80])
types = st.sampled_from(["f2", "f4", "f8", "i1"]).map(lambda x: (x, x)) | st.tuples(*[st.sampled_from(DTYPES)] * 2)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("has_formula", [False, True])
@examples(15)
@given(batches=mutually_broadcastable_shapes(num_shapes=3, max_dims=3, max_side=3), types=types, data=st.data())
def test_any_batches_types_and_strides(target, has_formula, batches, types, data):
    (m, n, k), (a_batch, b_batch, own) = data.draw(st.tuples(sizes, sizes, sizes)), batches.input_shapes
    a, b = sample((*a_batch, m, k), types[0]), sample((*b_batch, k, n), types[1], 1)
    shape, dtype = (*np.broadcast_shapes(a_batch, b_batch), m, n), promote(a.dtype, b.dtype)
    arranged = [data.draw(layouts(rank)) for rank in (a.ndim, b.ndim, len(shape))]
    if has_formula and (dtype.kind not in "biu" or dtype.itemsize < 4):
        operand = sample([min(x, y) for x, y in zip((*own, m, n)[::-1], shape[::-1], strict=False)][::-1], "i1")
        check_matmul(a, b, ck.epilogues.bias_relu, [operand], dtype=dtype, layouts=arranged)
    else:
        check_matmul(a, b, dtype=dtype, layouts=arranged)


@pytest.mark.parametrize(("a_shape", "b_shape"), [((40,), (3, 40, 24)), ((2, 3, 24, 40), (40,))])
def test_batches_with_a_vector(either, a_shape, b_shape):
    a, b = sample(a_shape), sample(b_shape)
    check_matmul(a, b, ck.epilogues.bias, [sample((a @ b).shape)])


def test_heads_of_attention_in_place(either):
    """Batch axes that cannot be merged, and that step less far than the rows."""
    q, k = (sample((2, 136, 3, 64), seed=seed) for seed in (0, 1))
    mask = sample((2, 1, 136, 136))
    arguments = place(q).transpose(0, 2, 1, 3), place(k).transpose(0, 2, 3, 1)
    expected = reference.gemm.matmul(q.transpose(0, 2, 1, 3), k.transpose(0, 2, 3, 1), "f2", np.add, [mask])
    for instance in (None, ck.DeviceBatchedGemm.instances()[0]):
        assert_matches(ck.matmul(*arguments, epilogue=ck.epilogues.bias(place(mask)), instance=instance), expected)
        assert "copied" not in str(ck.explain(ck.matmul, *arguments, instance=instance))


def test_zero_strides_make_no_copy_for_each_batch(either):
    b = either.xp.broadcast_to(place(ar(4, 6)), (3, 4, 6))
    assert ck.asnumpy(ck.matmul(place(ar(3, 2, 4)), b, dtype="f4")).sum() == 20124
    a, out = either.xp.broadcast_to(place(sample((65, 67))), (500, 65, 67)), either.empty((500, 65, 64), b.dtype)
    argument = ck.DeviceBatchedGemm.make_argument(a, place(sample((500, 64, 67)), Layout(pitch=8)).swapaxes(1, 2), out)
    assert ck.DeviceBatchedGemm.instances()[0].plan(argument.problem, either).workspace_bytes < 10**5


def test_more_batches_than_a_grid_has_rows(either):
    numbers = np.arange(65537, dtype="f4")[:, None, None] * np.ones((2, 2), "f4")
    for b in (np.ones((2, 2), "f4"), np.ones_like(numbers)):
        assert_equal(ck.matmul(place(numbers), place(b)), 2 * numbers)


def test_batches_past_2_to_the_32_elements(gpu):
    count, xp = 2**20 + 8, gpu.xp
    a = xp.empty((count, 64, 64), "f2")
    ck.copyto(a, place((np.arange(count) % 3).astype("f2")[:, None, None]))
    for instance in (None, "DeviceBatchedGemm_mma_64x64x64_stages2_waves2x2"):
        e = ck.matmul(a, a, instance=instance)
        for extreme in (ck.min, ck.max):
            assert_equal(extreme(e, (1, 2)), 64 * (np.arange(count) % 3) ** 2)
        del e


def test_out_is_a_batched_input(either):
    n = 99 if either.chip.emulated else 999
    a = ck.asarray(np.ones((2, n, n)))
    assert_equal(ck.matmul(a, a, out=a), n)


def test_empty_batches(either):
    def product(a_shape, b_shape):
        return ck.asnumpy(ck.matmul(ck.asarray(np.ones(a_shape, "f2")), ck.asarray(np.ones(b_shape, "f2"))))

    np.testing.assert_array_equal(product((3, 2, 0), (3, 0, 3)), np.zeros((3, 2, 3), "f2"), strict=True)
    assert_equal(product((3, 20, 0), (3, 0, 30)), 0)
    assert (product((5, 0, 7), (5, 7, 9)).shape, product((0, 20, 7), (7, 19)).shape) == ((5, 0, 9), (0, 20, 19))


def test_out_may_have_more_batches(either):
    out = Placed.blank((3, 2, 2), "f2")
    ck.matmul(place(ar(2, 2)), place(ar(2, 2)), out.array)
    assert_equal(out.get(), [[[2, 3], [6, 11]]] * 3)


@ck.epilogue
def dequantise(acc, row_scale, column_scale):
    return acc * row_scale * column_scale


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["i1", "i4", "f2"])
def test_int8_results(target, dtype):
    a, b = sample((136, 300), "i1"), sample((300, 144), "i1")
    scales = [sample((136, 1), "f4") / 64, sample(144, "f4") / 64]
    check_matmul(a, b, *([dequantise, scales] if dtype == "f2" else []), dtype=dtype)


def test_int8_sums_that_pass_int32(either):
    a = place(np.full((9, 2**17), -128, "i1"))
    assert_equal(ck.matmul(a, a.T, dtype="i8"), 2**31)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("shape", [(40, 64, 48), (33, 71, 35), (1, 9, 3)])
def test_int4(either, shape):
    m, k, n = shape
    a, b = sample((2, m, k), "i1") >> 4, sample((k, n), "i1") >> 4
    packed = ck.pack_int4(place(a))
    assert (packed.shape, packed.T.shape, packed.nbytes) == (a.shape, a.T.shape, 2 * m * -(-k // 2))
    np.testing.assert_array_equal(ck.asnumpy(packed.T.unpack()), a.T, strict=True)
    for other in (ck.pack_int4(place(b)), ck.pack_int4(place(b.T)).T, place(b)):
        assert_equal(ck.matmul(packed, other, dtype="i4"), a.astype(int) @ b)
    np.testing.assert_array_equal(ck.asnumpy(ck.matmul(place(a), ck.pack_int4(place(b)))), a @ b, strict=True)


BAD_CALLS = [
    (
        lambda e: ck.matmul(place(ar(2, 4, 6)), place(ar(3, 6, 5)), e),
        ValueError,
        r"\(2,\) and \(3,\), do not broadcast",
    ),
    (lambda e: ck.matmul(place(ar(2, 4, 6)), place(ar(2, 5, 6)), e), ValueError, "b needs 6 rows"),
    (lambda e: ck.matmul(place(ar(3, 4, 6)), place(ar(6, 5)), e), ValueError, r"the result has shape \(3, 4, 5\)"),
    (lambda e: ck.pack_int4(place(ar(9, dtype="i1"))), ValueError, "values from 0 to 8, but int4 holds -8 to 7"),
    (lambda e: ck.pack_int4(place(ar(2))), TypeError, "x is float16"),
    (lambda e: ck.pack_int4([1]), TypeError, "x is a list"),
    (
        lambda e: ck.DeviceBatchedGemm.make_argument(place(ar(40)), place(ar(60)), e, shape=(4, 5, 6), batch_count=2),
        ValueError,
        "a has 40 elements, but 2x4x6 .* needs 48",
    ),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_bad_input_is_named_and_writes_nothing(either, call, error, message):
    out = Placed.blank((2, 4, 5), np.float16)
    with pytest.raises(error, match=message):
        call(out.array)
    assert out.is_blank()

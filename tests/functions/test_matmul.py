"""ck.matmul and ck.dot give NumPy's answers, for any shape, stride and type."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.runtime.dtypes import BF16
from tests.support import (
    COLUMNS,
    PACKED,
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

sizes = st.sampled_from([1, 8, 64, 128, 136]) | st.integers(0, 200)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", [np.float16, BF16], ids=["f16", "bf16"])
@examples(15)
@given(m=sizes, n=sizes, k=sizes, arranged=st.tuples(*[layouts(2)] * 3), wide=st.booleans())
def test_any_shape_and_strides(target, dtype, m, n, k, arranged, wide):
    a, b = sample((m, k), dtype), sample((k, n), dtype, 1)
    check_matmul(a, b, dtype=np.float32 if wide else dtype, layouts=arranged)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("b_layout", [PACKED, COLUMNS], ids=["kn", "nk"])
@pytest.mark.parametrize("a_layout", [PACKED, COLUMNS], ids=["mk", "km"])
def test_odd_k(target, a_layout, b_layout):
    i, k = np.ogrid[:128, :133]
    a, b = ((i + 2 * k) % 5 - 1).astype(np.float16), ((3 * k.T + i.T) % 7 - 2).astype(np.float16)
    result = ck.asnumpy(ck.matmul(place(a, a_layout), place(b, b_layout)))
    assert (result[0, 0], result[127, 127]) == (129, 146)
    assert_equal(result, a.astype(int) @ b.astype(int))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("shifted", range(5), ids=["a", "b", "out", "bias", "residual"])
def test_misaligned_straight_after_aligned(target, shifted):
    a, b, operands = sample((72, 64)), sample((64, 80)), [sample(80), sample((72, 80))]
    for offset in (0, 1):
        arranged = [Layout(offset=offset * (place == shifted)) for place in range(5)]
        check_matmul(a, b, ck.epilogues.bias_add, operands, layouts=arranged)


def test_elements_that_straddle_their_alignment(either):
    values = ar(4, 4, dtype=np.float32)
    buffer = ck.asarray(np.frombuffer(b"\0" + values.tobytes(), np.uint8).copy())
    a = either.view(buffer[1:], (4, 4), (16, 4), values.dtype)
    ck.matmul(a, a, out=a)
    assert_equal(ck.asnumpy(buffer)[1:].copy().view(np.float32).reshape(4, 4), values @ values)


def test_negative_strides(target):
    assert_equal(ck.matmul(ck.asarray(ar(2, 3))[::-1, ::-1], ck.asarray(ar(3, 2))), [[20, 32], [2, 5]])


def test_zero_and_overlapping_strides(target):
    line = ar(200) % 7
    windows = target.view(ck.asarray(line), (64, 64), (16, 2), line.dtype)
    repeated = target.xp.broadcast_to(ck.asarray(line[:72]), (64, 72))
    expected = np.array([line[8 * row : 8 * row + 64] for row in range(17)], int)
    assert_equal(
        ck.matmul(windows[:17], repeated, dtype=np.float32), expected @ np.tile(line[:72], (64, 1)).astype(int)
    )


@pytest.mark.parametrize("n", [3, 60, 67])
def test_gaps_in_out_stay(target, n):
    check_matmul(sample((70, 64)), sample((64, n)), layouts=[PACKED, COLUMNS, Layout(pitch=16)])


def test_out_is_an_input(either):
    n = 99 if either.chip.emulated else 999
    a = ck.asarray(np.ones((n, n)))
    assert ck.matmul(a, a, out=a) is a
    assert_equal(a, n)


def test_out_overlaps_an_operand(target):
    a, b, c = sample((136, 64)), sample((64, 136)), sample((136, 136))
    for view in (lambda x: x, lambda x: x.T):
        e = ck.asarray(c.copy())
        ck.matmul(ck.asarray(a), ck.asarray(b), e, epilogue=ck.epilogues.bias(view(e)))
        assert_matches(e, reference.gemm.matmul(a, b, c.dtype, np.add, [view(c)]))


def test_empty(target):
    def product(m, k, n, **options):
        return ck.matmul(ck.asarray(np.ones((m, k), "f2")), ck.asarray(np.ones((k, n), "f2")), **options)

    assert_equal(product(2, 0, 3), np.zeros((2, 3)))
    assert_equal(product(2, 0, 2, epilogue=ck.epilogues.bilinear(ck.asarray(np.ones((2, 2))), 1, 2)), 2)
    assert (product(0, 7, 9).shape, product(5, 7, 0).shape) == ((0, 9), (5, 0))


@pytest.mark.parametrize("beta", [0, 0.0, np.zeros(2, "f4")], ids=["int", "float", "array"])
def test_beta_zero_ignores_c(either, beta):
    a, b, c = np.ones((2, 3), "f2"), np.ones((3, 2), "f2"), np.array([[np.nan, np.inf]] * 2, "f2")
    assert_equal(ck.matmul(place(a), place(b), epilogue=ck.epilogues.bilinear(place(c), 1, place(beta))), 3)


def test_float32_is_not_tf32(target):
    a, identity = np.full((256, 256), 1024.5, "f4"), np.eye(256, dtype="f4")
    assert_equal(ck.matmul(place(a), place(identity)), 1024.5)


@pytest.mark.parametrize(("dtype", "tiny"), [("f2", 2.0**-24), ("f4", 2.0**-149)])
def test_subnormals_are_kept(either, dtype, tiny):
    if dtype == "f2" and either.chip.name == "gfx90a" and not either.chip.emulated:
        pytest.skip("this chip's matrix instruction flushes them")
    assert_equal(ck.matmul(place(np.full((8, 8), tiny, dtype)), place(np.eye(8, dtype=dtype))), tiny)


def test_nan_and_infinity_stay_in_their_rows(target):
    a, b = sample((70, 77)), np.abs(sample((77, 72)))
    a[69, 76], a[3, 0] = np.nan, np.inf
    check_matmul(a, b, ck.epilogues.bias_relu, [sample(72)], layouts=[Layout(pitch=16)])


@pytest.mark.parametrize(
    ("a", "b", "dtype", "result_type", "answer"),
    [
        (51307, 327, "u2", None, 173),
        (30, 5, "i1", None, -106),
        (30, 5, "i1", "i2", 150),
        (2**24 + 1, 1, "i4", None, 2**24 + 1),
    ],
)
def test_integers_are_exact_and_wrap(either, a, b, dtype, result_type, answer):
    result = ck.matmul(place(np.array([[a]], dtype)), place(np.array([[b]], dtype)), dtype=result_type)
    assert result.dtype == (result_type or dtype)
    assert_equal(result, answer)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("types", ["f4 f4", "f8 f8", "f2 f4", "i1 f2", "i8 i8", "u1 i1", "u8 i4", "? ?", "? i2"])
def test_types_are_numpys(either, types):
    a, b = (sample(shape, dtype) for shape, dtype in zip([(37, 50), (50, 41)], types.split(), strict=True))
    result = ck.matmul(place(a), place(b))
    assert_matches(result, reference.gemm.matmul(a, b, np.matmul(a, b).dtype))


@pytest.mark.parametrize("function", [ck.matmul, ck.dot])
@pytest.mark.parametrize(("a_shape", "b_shape"), [((40,), (40,)), ((40,), (40, 24)), ((24, 40), (40,))])
def test_vectors(either, function, a_shape, b_shape):
    a, b = sample(a_shape), sample(b_shape, seed=1)
    bias = sample((a @ b).shape)
    result = function(place(a), place(b), epilogue=ck.epilogues.bias(place(bias)))
    assert result.shape == (a @ b).shape
    assert_matches(result, reference.gemm.matmul(a, b, a.dtype, np.add, [bias]))


def test_what_no_kernel_has_goes_to_cupy(either):
    z = ck.asarray(ar(2, 2, dtype=np.complex64) * 1j)
    assert "only into one of those types" in str(ck.explain(ck.matmul, z, z, dtype="f4", casting="unsafe"))
    assert_equal(ck.dot(ck.asarray(np.array(2, "f2")), ck.asarray(ar(3))), [0, 2, 4])


def test_offsets_past_2_to_the_32(target):
    """The memory between the rows is never touched, so the host need not have it."""
    pitch = 2**31 + 64
    a, e = (target.view(target.xp.empty(2 * pitch + 64, "f2"), (3, 64), (2 * pitch, 2), np.dtype("f2")) for _ in "ae")
    for row in range(3):
        a[row] = ck.asarray(np.full(64, row + 1, "f2"))
    ck.matmul(a, ck.asarray(np.ones((64, 64), "f2")), e, epilogue=ck.epilogues.bias(a))
    assert_equal([ck.asnumpy(row) for row in e], np.repeat([[65], [130], [195]], 64, axis=1))


@pytest.mark.parametrize(("k", "n"), [(1, 32769), (8, 32776)])
def test_result_past_2_to_the_32_bytes(gpu, k, n):
    column = (np.arange(65537) % 3).astype("f2")
    e = ck.matmul(ck.asarray(np.repeat(column[:, None], k, 1)), ck.asarray(np.ones((k, n), "f2")))
    assert_equal(e.min(axis=1), k * column)
    assert_equal(e.max(axis=1), k * column)


def test_same_call_same_bits(gpu):
    a, b = place(sample((200, 328))), place(sample((328, 136)))
    assert len({ck.asnumpy(ck.matmul(a, b, dtype="f4")).tobytes() for _ in range(20)}) == 1


def test_results_are_new_contiguous_arrays(either):
    result = ck.matmul(place(sample((8, 16)), COLUMNS), place(sample((16, 24)), COLUMNS))
    assert isinstance(result, either.xp.ndarray)
    assert result.flags.c_contiguous


BAD_CALLS = [
    (lambda a, b, e: ck.matmul(a, b.T, e), ValueError, r"a is \(4, 6\), so b needs 6 rows.*did you mean b.T"),
    (lambda a, b, e: ck.matmul(a[0, 0, ...], b, e), ValueError, "a has no dimensions"),
    (lambda a, b, e: ck.dot(a[0], a[0], e[0]), ValueError, r"out has shape \(5,\), but the result has 0 dimensions"),
    (lambda a, b, e: ck.matmul(a.view("i2"), b.view("i2"), e.view("u2")), TypeError, "uint16"),
    (lambda a, b, e: ck.matmul(a, b, e[:3]), ValueError, r"out has shape \(3, 5\), but the result has shape \(4, 5\)"),
    (lambda a, b, e: ck.matmul(a, b, e, dtype="f4"), TypeError, "dtype is float32, but out is float16"),
    (lambda a, b, e: ck.matmul(a, b, dtype="banana"), TypeError, "dtype is 'banana'"),
    (lambda a, b, e: ck.matmul(a, b, e.view("i2")), TypeError, "out would be int16.*pass an epilogue"),
    (lambda a, b, e: ck.matmul(a, b.tolist(), e), TypeError, "b is a list.*ck.asarray"),
    (lambda a, b, e: ck.matmul(a, b, [0]), TypeError, "out is a list"),
    (lambda a, b, e: ck.matmul(a, b, e, epilogue=3), TypeError, "the formula is 3; pass a function"),
    (lambda a, b, e: ck.matmul(a, b, e, epilogue=ck.epilogues.bias), TypeError, "missing.*'b'.*epilogue=bias"),
    (lambda a, b, e: ck.matmul(a, b, e, epilogue=ck.epilogues.bias(a)), ValueError, r"b of bias has shape \(4, 6\)"),
    (lambda a, b, e: ck.matmul(a, b, e, epilogue=ck.epilogues.bias("x")), TypeError, "b of bias is a str"),
    (lambda a, b, e: ck.matmul(a, b, e, epilogue=lambda x: x if x > 0 else 0), ck.TraceError, "np.where"),
    (lambda a, b, e: ck.matmul(a, b, e, instance="DeviceGemm_mma"), ValueError, "the nearest are DeviceGemm_"),
    (lambda a, b, e: ck.matmul(a, b, e, instance=7), TypeError, "instance is 7"),
    (lambda a, b, e: ck.matmul(a, b, e, instance=[]), TypeError, r"instance is \[\]"),
    (lambda a, b, e: ck.matmul(a, b, dtype=["f4"]), TypeError, r"dtype is \['f4'\]"),
    (lambda a, b, e: ck.matmul(a.view("i2"), b.view("i2"), epilogue=np.tanh), TypeError, "dtype= or out="),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_bad_input_is_named_and_writes_nothing(either, call, error, message):
    out = Placed.blank((4, 5), np.float16)
    with pytest.raises(error, match=message):
        call(place(ar(4, 6)), place(ar(6, 5)), out.array)
    assert out.is_blank()


def test_a_negative_product_does_not_go_into_an_unsigned_out(either):
    with pytest.raises(TypeError, match=r"int64.*uint8|uint8.*int64"):
        ck.matmul(place(np.array([[1]], "u1")), place(np.array([[-3]])), place(np.zeros((1, 1), "u1")))


def test_out_that_overlaps_itself_is_refused(either):
    a = place(ar(4, 4))
    with pytest.raises(ValueError, match="share memory"):
        ck.matmul(a, a, either.view(place(ar(4)), (4, 4), (0, 2), a.dtype))


def test_numpy_arrays_need_the_emulator():
    with pytest.raises(TypeError, match=r"a is a numpy.ndarray.*ck.asarray.*ck.emulate"):
        ck.matmul(ar(2, 2), ar(2, 2))


def test_emulator_refuses_a_huge_call_at_once(emulator, monkeypatch):
    a = np.broadcast_to(np.float16(1), (4096, 4096))
    with pytest.raises(ValueError, match="CKCUPY_EMULATE_LIMIT"):
        ck.matmul(a, a)
    monkeypatch.setenv("CKCUPY_EMULATE_LIMIT", "10")
    with pytest.raises(ValueError, match="limit is 10"):
        ck.matmul(a[:3, :3], a[:3, :3])

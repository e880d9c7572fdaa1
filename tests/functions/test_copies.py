import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.reference import round_to
from ckcupy.runtime.dtypes import BF16, is_float
from tests.support import COLUMNS, DTYPES, Layout, Placed, ar, assert_equal, examples, layouts, place, sample, shapes


def every_instance(source, destination, **options):
    argument = ck.DevicePermute.make_argument(source, destination, "unsafe", **options)
    return [op for op in ck.DevicePermute.instances() if op.is_supported_argument(argument)]


@examples(25)
@given(shape=shapes(0, 4), types=st.tuples(*[st.sampled_from(DTYPES)] * 2), converts=st.booleans(), data=st.data())
def test_any_layouts_and_types(target, shape, types, converts, data):
    x, dtype = sample(shape, types[0]), np.dtype(types[converts])
    x = np.asarray(abs(x * 20)).astype(x.dtype) if is_float(x.dtype) else x  # within every integer type
    source, layout = place(x, data.draw(layouts(x.ndim))), data.draw(layouts(x.ndim))
    with np.errstate(over="ignore"):
        expected = round_to(x.astype("f8"), dtype) if dtype == BF16 else x.astype(dtype)
    for op in every_instance(source, Placed.blank(shape, dtype, layout).array):
        out = Placed.blank(shape, dtype, layout)
        assert ck.copyto(out.array, source, "unsafe", instance=op) is None
        assert out.get().tobytes() == expected.tobytes()


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((136, 200), (1, 0)),
        ((131, 67), (1, 0)),
        ((2, 24, 20, 3), (0, 3, 1, 2)),
        ((2, 3, 24, 20), (0, 2, 3, 1)),
        ((70, 90, 2), (1, 0, 2)),
        ((21, 9, 11), (0, 2, 1)),
        ((3, 13, 10, 27), (1, 0, 3, 2)),
        ((5, 161, 4), (0, 2, 1)),
        ((2, 11, 131), (1, 0, 2)),
        ((3, 2, 131), (1, 0, 2)),
        ((45, 5, 2, 16), (1, 3, 0, 2)),
        ((3, 5, 3, 7), (1, 3, 0, 2)),
        ((2,) * 10, (9, 3, 0, 7, 1, 8, 2, 6, 4, 5)),
    ],
)
def test_permutations_keep_every_bit(target, shape, order):
    x = sample(shape, "u2").view("f2")
    source = place(x).transpose(order)
    result = ck.ascontiguousarray(source)
    assert result.flags.c_contiguous
    assert ck.asnumpy(result).tobytes() == x.transpose(order).tobytes()
    for op in every_instance(source, result):
        assert ck.asnumpy(ck.ascontiguousarray(source, instance=op)).tobytes() == x.transpose(order).tobytes()


@ck.epilogue
def quantise(x, row, column, full, scale):
    return (x + row) * scale + column - full


@pytest.mark.parametrize("shape", [(72, 80), (67, 131)])
def test_formula_with_operands_in_other_layouts(target, shape):
    x, row, column, full = (np.rint(sample(s) * 20) for s in [shape, shape[1], (shape[0], 1), shape[::-1]])
    formula = quantise(place(row), place(column), place(full).T, 2.5)
    expected = round_to(quantise.__wrapped__(x.astype("f8"), row, column, full.T, 2.5), "i1")
    source = place(x, COLUMNS)
    for op in every_instance(source, Placed.blank(shape, "i1").array, epilogue=formula):
        out = Placed.blank(shape, "i1")
        ck.copyto(out.array, source, epilogue=formula, instance=op)
        assert_equal(out.get(), expected)


def test_broadcasting_and_scalars(either):
    out = Placed.blank((5, 37), "f4", Layout(pitch=16))
    ck.copyto(out.array, place(ar(1, 1, 37)))
    assert_equal(out.get(), np.tile(ar(37), (5, 1)))
    ck.copyto(out.array, 2)
    assert_equal(out.get(), 2)
    ck.copyto(out.array, np.float32(3), epilogue=np.square)
    assert_equal(out.get(), 9)


def test_fills(either):
    for dtype, value in [("c8", 0), ("c16", 1 + 2j), ("u8", 2**64 - 1), ("f4", np.array([[2.5]], "f4"))]:
        out = ck.asarray(np.ones(3, dtype))
        ck.copyto(out, value, "unsafe")
        np.testing.assert_array_equal(ck.asnumpy(out), np.full(3, np.ravel(value)[0], dtype))


def test_where_keeps_every_bit_of_the_rest(either):
    big, where = 2**62 + 1, ck.asarray(np.array([True, False, True]))
    source, out = ck.asarray(np.array([2.5, 7, -1e30], "f4")), ck.asarray(np.full(3, big))
    ck.copyto(out, source, where=where, epilogue=lambda x: x + 1)
    assert ck.asnumpy(out).tolist() == [4, big, -(2**63)]
    ck.copyto(out, source[:1], "unsafe", where)
    assert ck.asnumpy(out).tolist() == [2, big, 2]
    ck.copyto(out, 9, where=where)
    ck.copyto(out, 0, where=False)
    assert ck.asnumpy(out).tolist() == [9, big, 9]
    ck.copyto(z := ck.asarray(np.ones(3, "c8")), 2j, where=where)
    assert ck.asnumpy(z).tolist() == [2j, 1, 2j]
    with pytest.raises(TypeError, match="where is float32, but it must be bool"):
        ck.copyto(out, 0, where=source)


def test_overlapping_arrays_copy_as_if_apart(either):
    x = place(ar(99, 99, dtype="i4"))
    ck.copyto(x, x.T)
    ck.copyto(x[1:], x[:-1])
    ck.copyto(x, x, epilogue=np.negative)
    assert_equal(x[1:], -ar(99, 99, dtype="i4").T[:-1])


def test_a_contiguous_array_is_not_copied(either):
    x = ck.asarray(ar(3, 1, 4))
    assert ck.ascontiguousarray(x) is x
    assert ck.ascontiguousarray(x, "f4").dtype == "f4"
    assert ck.ascontiguousarray(x[0, 0, 0, ...], "f4").shape == (1,)


def test_complex_goes_to_cupy(either):
    z = ck.asarray(ar(2, 2, dtype="c8") * 1j)
    out = ck.ascontiguousarray(z.T)
    ck.copyto(out[0], z[1])
    np.testing.assert_array_equal(ck.asnumpy(out), [[2j, 3j], [1j, 3j]])


@pytest.mark.parametrize(
    ("source", "casting", "error", "message"),
    [
        (ar(4, 3, dtype="i2"), "same_kind", ValueError, r"src has shape \(4, 3\), which does not broadcast"),
        (ar(3, 4), "same_kind", TypeError, "src is float16 and dst is int16.*casting='unsafe'"),
        (ar(3, 4, dtype="i4"), "safe", TypeError, "casting='safe' forbids"),
        (ar(3, 4), "any", ValueError, "casting is 'any'"),
        (1.5, "same_kind", TypeError, "same_kind"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(either, source, casting, error, message):
    out = Placed.blank((3, 4), "i2")
    with pytest.raises(error, match=message):
        ck.copyto(out.array, place(source), casting)
    assert out.is_blank()

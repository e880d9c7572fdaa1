"""A call that looks like an earlier one skips most of the work, and must still tell the two apart."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.functions import dispatch
from tests.support import ar, assert_equal, place


def test_the_same_array_twice_and_then_two(either):
    a, b = ar(3, 3), ar(3, 3) + 1
    x, y = place(a), place(b)
    for (first, second), expected in [((x, x), a @ a), ((x, y), a @ b), ((y, x), b @ a), ((y, y), b @ b)] * 2:
        assert_equal(ck.matmul(first, second), expected)
        assert_equal(ck.matmul(first, b=second, out=place(a)), expected)


def test_an_out_that_comes_to_overlap(either):
    buffer = place(ar(64))
    for start in (32, 32, 8):
        before = ck.asnumpy(buffer[:32]).copy()
        assert ck.copyto(buffer[start : start + 32], buffer[:32]) is None
        assert_equal(buffer[start : start + 32], before)


def test_equal_values_of_other_types(either):
    x = place(ar(2, 3))
    assert_equal([ck.asnumpy(ck.sum(x, 1)) for _ in range(2)], [[3, 12]] * 2)
    with pytest.raises(TypeError, match=r"axis is 1\.0"):
        ck.sum(x, 1.0)
    assert [np.signbit(float(ck.reduce(x, "sum", alpha=alpha))) for alpha in (0.0, -0.0)] == [False, True]


def test_an_option_that_is_an_array_is_read_every_time(emulator):
    x, alpha = ar(2, 3, dtype="f4"), np.array(1.0)
    for alpha[()] in 2, 3:
        assert ck.reduce(x, "sum", alpha=alpha) == 15 * alpha


CALLS = {
    "a formula": lambda x, v: ck.matmul(x, x, epilogue=ck.epilogues.bilinear(x, 0.5, 2.0)),
    "weights": lambda x, v: ck.layer_norm(x, v, v, eps=1e-3),
    "pre": lambda x, v: ck.softmax(x, pre=ck.epilogue(lambda s, k, mask: s * k + mask)(0.125, v)),
    "attention": lambda x, v: ck.attention(x, x, x, mask=v, window=(2, None), score=ck.epilogues.softcap(9.0)),
    "alpha and a list": lambda x, v: ck.reduce(x, "sum", [0], alpha=2.0),
    "initial": lambda x, v: ck.sum(x, 0, initial=3),
    "a pair": lambda x, v: ck.reduce(x, "max", 0, return_indices=True)[1],
    "nearest": lambda x, v: ck.nearest(x, x, 2)[1],
    "a reduced product": lambda x, v: ck.matmul_reduce(x, x, "max", k=2, pre=ck.epilogues.bias(v)),
    "a scan": lambda x, v: ck.cumsum(x.T),
    "int4": lambda x, v: ck.matmul(packed := ck.pack_int4(x.astype("i1") % 4), packed, dtype="i4"),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_kind_of_warm_call_takes_the_fast_path(either, monkeypatch, call):
    x, v = place(ar(8, 8, dtype="f4")), place(ar(8, dtype="f4"))
    first = ck.asnumpy(call(x, v))
    monkeypatch.setattr(dispatch, "_execute", None)
    assert_equal(call(x.copy(), v.copy()), first)


def test_an_out_that_has_become_read_only(emulator):
    x, out = ar(4), ar(4)
    ck.copyto(out, x)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="dst is read-only"):
        ck.copyto(out, x)

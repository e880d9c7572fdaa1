"""`ck.index` in the formulas of every operation. The inputs are zeros, so each result spells out its own position."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.trial import Trial
from tests.support import COLUMNS, Placed, assert_equal, place, sample

BASE = 64


@ck.epilogue
def plus_position(x, *indices):
    return x + sum(index * BASE**place for place, index in enumerate(indices))


def spelt(ndim):
    return plus_position(*map(ck.index, range(-ndim, 0)))


def positions(shape):
    return plus_position.__wrapped__(0, *np.indices(shape))


def zeros(*shape, dtype="f4"):
    return ck.asarray(np.zeros(shape, dtype))


CALLS = {
    "batches that share b": (3, lambda **more: ck.matmul(zeros(3, 5, 8), zeros(8, 36), **more)),
    "a vector": (1, lambda **more: ck.matmul(zeros(8), zeros(8, 36), **more)),
    "axes": (3, lambda **more: ck.matmul(zeros(5, 8, 3), zeros(8, 6, 3), axes=[(0, 1)] * 3, **more)),
    "einsum": (3, lambda **more: ck.einsum("abk,kc->cab", zeros(2, 3, 4), zeros(4, 5), **more)),
    "conv2d": (4, lambda **more: ck.conv2d(zeros(2, 4, 6, 5), zeros(8, 4, 3, 3), layout="NCHW", **more)),
    "gradient": (
        4,
        lambda **more: ck.conv2d_backward_data(zeros(2, 2, 2, 4), zeros(4, 3, 3, 4), (2, 5, 5, 4), stride=2, **more),
    ),
    "depthwise": (4, lambda **more: ck.conv2d(zeros(1, 6, 5, 8), zeros(8, 3, 3, 1), groups=8, **more)),
    "pooling": (4, lambda **more: ck.max_pool2d(zeros(2, 6, 4, 8), 2, **more)),
    "reduce": (2, lambda **more: ck.reduce(zeros(5, 7, 12), "sum", 1, **more)),
    "layer_norm": (2, lambda **more: ck.layer_norm(zeros(5, 61), **more)),
}


@pytest.mark.parametrize(("ndim", "call"), CALLS.values(), ids=CALLS)
def test_in_an_epilogue(either, ndim, call):
    for _ in range(2):  # the second call takes the fast path
        result = call(epilogue=spelt(ndim))
        assert_equal(result, positions(result.shape))


@pytest.mark.parametrize("shape", [(40, 24), (61, 37)])
def test_in_a_transposing_copy(either, shape):
    out = Placed.blank(shape, "f4", COLUMNS)
    ck.copyto(out.array, zeros(*shape), epilogue=spelt(2))
    assert_equal(out.get(), positions(shape))


def test_before_a_reduction_it_counts_along_the_broadcast_input(either):
    weighted = ck.epilogue(lambda x, y, j: (x + y) * j)
    result = ck.reduce(zeros(3, 1), "sum", 1, pre=weighted(zeros(1001) + 1, ck.index(1)))
    assert_equal(result, [1000 * 1001 / 2] * 3)


def test_a_causal_softmax(either):
    causal = ck.epilogue(lambda x, i, j: np.where(j <= i, x, -np.inf))
    result = ck.softmax(zeros(2, 4, 4), pre=causal(ck.index(-2), ck.index(-1)))
    np.testing.assert_allclose(ck.asnumpy(result), [np.tri(4) / np.arange(1, 5)[:, None]] * 2, rtol=1e-6)


@pytest.mark.parametrize("instance", ["pingpong_64x64x64_stages4_cluster1", "mma_64x64x64_stages2_waves2x2_kbatch2"])
def test_on_hopper_and_with_a_split_k(hopper, instance):
    a, b = zeros(2, 70, 256, dtype="f2"), zeros(2, 256, 72, dtype="f2")
    result = ck.matmul(a, b, dtype="f4", epilogue=spelt(3), instance=f"DeviceBatchedGemm_{instance}")
    assert_equal(result, positions(result.shape))


def test_another_axis_is_another_call(either):
    for axis in 0, 1, 0:
        assert_equal(ck.layer_norm(zeros(3, 3), epilogue=plus_position(ck.index(axis))), np.indices((3, 3))[axis])


def test_it_forces_no_float64_and_the_reference_knows_it(emulator):
    decayed = ck.epilogue(lambda acc, i, j: acc + 0.25 * (j - i) + i / 3)
    a = place(sample((16, 16)))
    argument = ck.DeviceGemm.make_argument(a, a.T.copy(), zeros(16, 16), epilogue=decayed(ck.index(0), ck.index(1)))
    assert "const double" not in argument.problem.epilogue.formula.definition("Formula")
    assert Trial(argument, verify=True).measure(ck.DeviceGemm(), StreamConfig()).wrong_elements == 0


def test_bad_indices_are_named(emulator):
    with pytest.raises(np.exceptions.AxisError, match=r"operand 1 of plus_position is ck.index\(2\).* 2 dimensions"):
        ck.softmax(zeros(3, 3), epilogue=plus_position(ck.index(2)))
    with pytest.raises(TypeError, match=r"b is ck.index\(0\), which can only be a formula's operand"):
        ck.matmul(zeros(3, 3), ck.index(0))
    with pytest.raises(TypeError, match=r"axis is 0\.5"):
        ck.index(0.5)

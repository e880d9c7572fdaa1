"""A product of a matrix with its own transpose takes one triangle, and is exactly symmetric."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy import reference
from ckcupy.runtime.chips import named_chip
from tests.support import COLUMNS, Layout, Placed, assert_matches, place, planned_launches, sample

SMALL_TILES = ck.DeviceGemm(method="fma", tile=(16, 16, 16), waves=1)


def check_square(x, instance=None, layout=COLUMNS, formula=None, operands=()):
    placed, out = place(x), Placed.blank((*x.shape[:-1], x.shape[-2]), x.dtype, layout)
    ck.matmul(placed, placed.swapaxes(-1, -2), out.array, epilogue=formula and formula(*operands), instance=instance)
    result = out.get()
    assert_matches(
        result, reference.gemm.matmul(x, x.swapaxes(-1, -2), x.dtype, formula and formula.__wrapped__, operands)
    )
    np.testing.assert_array_equal(result, result.swapaxes(-1, -2))


def test_any_number_of_tiles(either):
    for side in 2, 16, 17, 33, 64, 70, 97:
        check_square(sample((side, 40), "f4"), SMALL_TILES)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["f2", "f8", "i1"])
def test_a_batch_with_gaps_in_its_result(either, dtype):
    check_square(sample((2, 3, 70, 24), dtype), layout=Layout(order=(1, 0, 2, 3), steps=(1, -1, 2, 1)))


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("f4", ck.DeviceGemmStreamK(method="wgmma_bf16x6", num_sk_blocks=5)),
        ("f8", ck.DeviceGemm(method="pingpong", tile=(64, 64, 16))),
        ("f2", ck.DeviceGemm(method="cooperative", tile=(128, 256, 64), cluster=2)),
        ("f4", ck.DeviceGemm(method="wgmma_bf16x6", tile=(128, 64, 32))),
    ],
    ids=str,
)
def test_on_hopper_with_a_formula(hopper, dtype, op):
    check_square(sample((296, 200), dtype), op, formula=ck.epilogues.bias, operands=[0.5])


def test_a_call_of_the_same_layout_on_other_arrays_is_not_taken_for_one(either):
    x, y = sample((40, 24), "f4"), sample((40, 24), "f4", 1)
    a, b = place(x), place(y)
    for other, values in [(a, x), (b, y)] * 2:
        assert_matches(ck.matmul(a, other.T), reference.gemm.matmul(x, values.T, "f4"))


def test_nor_is_a_square_or_a_product_with_a_bias(either):
    x, bias = sample((40, 40), "f4"), sample(40, "f4")
    a = place(x)
    assert_matches(ck.matmul(a, a), reference.gemm.matmul(x, x, "f4"))
    assert_matches(ck.matmul(a[:30], a.T), reference.gemm.matmul(x[:30], x.T, "f4"))
    result = ck.matmul(a.T, a, epilogue=ck.epilogues.bias(place(bias)))
    assert_matches(result, reference.gemm.matmul(x.T, x, "f4", np.add, [bias]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("chip", ["sm_90", "gfx942"])
def test_only_about_half_of_the_tiles_are_computed(chip, dtype):
    x = np.empty((4096, 4096), dtype)
    for call in (ck.matmul, x.T, x), (ck.dot, x, x.T), (ck.einsum, "ki,kj->ij", x, x):
        product, *_, mirror = planned_launches(named_chip(chip), *call)
        assert "TriangleOrder" in product.program.definitions["Scheduler"]
        assert mirror.program.entry == "gemm_mirror"

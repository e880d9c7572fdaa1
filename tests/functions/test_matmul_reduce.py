"""`matmul_reduce` gives what a reduction of the product would, and never writes that product."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.ops.gemm_reduce import unfused
from ckcupy.ops.reduce_ops import OPERATORS
from ckcupy.runtime.chips import KNOWN_CHIPS
from ckcupy.runtime.dtypes import BF16
from tests.support import ar, assert_equal, check_call, examples, forget_shapes, layouts, place, sample


@ck.epilogue
def shifted(acc, row, column, each, scale):
    return (acc + row - column + each) * scale


def whole_numbers(shape, dtype, seed=0):
    """Their products are exact, and have many ties."""
    return (sample(shape, "i1", seed) // 32).astype(dtype)


@examples(16)
@given(
    sizes=st.tuples(*[st.sampled_from([70, 1, 3, 200, 16])] * 3),
    batches=st.sampled_from([((), ()), ((), ()), ((2,), ()), ((2, 1), (3,))]),
    dtype=st.sampled_from(["f2", "f4", BF16, "f8", "i1", "i8"]),
    op=st.sampled_from(sorted(OPERATORS.keys() - {"prod"})),
    axis=st.sampled_from([-1, -2]),
    data=st.data(),
)
def test_random_problems(both_kernels, sizes, batches, dtype, op, axis, data):
    (m, n, depth), is_extreme = sizes, OPERATORS[op].is_extreme
    make = whole_numbers if dtype in ("i1", "i8") else sample
    a, b = (make((*batch, *shape), dtype) for batch, shape in zip(batches, [(m, depth), (depth, n)], strict=True))
    k = data.draw(st.none() | st.integers(0, min(sizes[axis + 2], 40))) if op in ("min", "max") else None
    a, b = (place(x, data.draw(layouts(x.ndim))) for x in (a, b))
    check_call(ck.matmul_reduce, a, b, op, axis, k=k, return_indices=is_extreme and data.draw(st.booleans()))


def check_exactly(dtype, k, instance=None, shape=(150, 300, 40)):
    m, n, depth = shape
    a, b = whole_numbers((m, depth), dtype), whole_numbers((n, depth), dtype, 1)
    operands = [whole_numbers(each, "i2", 2) for each in (n, (m, 1), (m, n))]
    options = {"pre": shifted(*map(place, operands), 2), "k": k, "dtype": "f4", "instance": instance}
    values, indices = ck.matmul_reduce(place(a), place(b).T, "min", return_indices=True, **options)
    terms = shifted.__wrapped__(a.astype("f8") @ b.astype("f8").T, *operands, 2)
    order = np.argsort(terms, kind="stable")[:, : k or 1]
    assert_equal(ck.asnumpy(indices).reshape(m, -1), order)
    assert_equal(ck.asnumpy(values).reshape(m, -1), np.take_along_axis(terms, order, 1))


def type_of(op):
    return "f4" if "bf16x6" in op.name or op.method == "fma" else {128: "i1", 16: "f8"}.get(op.tile and op.tile.k, "f2")


@pytest.mark.sampled(5)
@pytest.mark.parametrize("k", [None, 7])
@pytest.mark.parametrize("op", ck.DeviceGemmReduce.instances_for(KNOWN_CHIPS["sm_90"])[:-1], ids=str)
def test_every_instance_on_hopper(hopper, op, k):
    check_exactly(type_of(op), k, op)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("chip", ["gfx906", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201", "sm_75"])
def test_each_chips_instructions(chip, dtype):
    with ck.emulate(chip):
        check_exactly(dtype, 5, shape=(70, 150, 40))


@pytest.mark.parametrize("k", [None, 3])
def test_few_rows_split_the_columns(both_kernels, k):
    a, b = place(sample((2, 8))), place(sample((8, 20000)))
    assert "splits" in ck.explain(ck.matmul_reduce, a, b, "max", k=k).why
    check_exactly("f2", k, shape=(2, 20000, 8))


def test_a_large_k_takes_the_product_in_parts(either, monkeypatch):
    monkeypatch.setattr(unfused, "PRODUCT_BYTES", 2**15)
    forget_shapes()
    check_exactly("f4", 200, shape=(61, 300, 8))
    forget_shapes()


def test_nan_is_the_largest_of_the_k_best_and_wins_a_plain_extreme(both_kernels):
    a, b = place(np.ones((1, 1), "f4")), place(np.array([[np.inf, 2, np.nan, -np.inf, np.nan]], "f4"))

    def indices(op, k):
        return ck.asnumpy(ck.matmul_reduce(a, b, op, k=k, return_indices=True)[1])[0].tolist()

    assert (indices("min", 5), indices("max", 5)) == ([3, 1, 0, 2, 4], [2, 4, 0, 1, 3])
    assert indices("min", None) == indices("max", None) == 2


def test_vectors_products_and_an_epilogue(either):
    a, v = ar(3, 4, dtype="f4"), ar(4, dtype="f4")
    assert_equal(ck.matmul_reduce(place(a), place(v), "prod"), (a @ v).prod())
    assert_equal(ck.matmul_reduce(place(v), place(a).T, "max", k=2), [62, 38])
    assert_equal(
        ck.matmul_reduce(place(a), place(a).T, "mean", 0, epilogue=ck.epilogues.bias(place(v[:3]))),
        (a @ a.T).mean(0) + v[:3],
    )


def test_empty_arrays(either):
    def reduced(m, n, k, op):
        return ck.matmul_reduce(place(ar(m, k)), place(ar(k, n)), op)

    assert_equal(reduced(2, 0, 3, "sum"), [0, 0])
    assert_equal(reduced(2, 4, 0, "logsumexp"), np.full(2, np.log(4), "f2"))
    assert reduced(0, 4, 3, "max").shape == (0,)


@pytest.mark.parametrize(
    ("shape", "op", "options", "message"),
    [
        ((2, 5, 4), "sum", {}, "b needs 4 rows"),
        ((2, 4, 5), "sum", {"axis": 0}, "a batch axis"),
        ((4, 5), "median", {}, "op is 'median'"),
        ((4, 5), "sum", {"k": 2}, "only 'min' and 'max'"),
        ((4, 5), "max", {"k": 6}, "k is 6, but axis 1 has 5"),
        ((4, 0), "max", {}, "zero-size"),
        ((4, 5), "sum", {"pre": ck.epilogues.bias(ar(2, 3, 5))}, "does not broadcast"),
    ],
)
def test_bad_arguments_are_named(emulator, shape, op, options, message):
    with pytest.raises(ValueError, match=message):
        ck.matmul_reduce(ar(3, 4), ar(*shape), op, **options)


@pytest.mark.parametrize("op", ["max", "min"])
def test_the_first_of_equal_extremes_is_found_at_every_place_of_a_tile(both_kernels, op):
    places = np.arange(260)
    for extreme in 1, np.inf, np.nan:
        terms = np.where(places >= places[:, None], extreme if op == "max" else -extreme, 0).astype("f4")
        zeros, pre = place(np.zeros((260, 16), "f2")), ck.epilogue(np.add)(place(terms))
        assert_equal(ck.matmul_reduce(zeros, zeros.T, op, pre=pre, return_indices=True)[1], places)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_row_broadcast_at_any_alignment_in_whole_tiles_and_at_the_edge(both_kernels, offset):
    a, b, row = (sample(shape, "i1").astype("f4") for shape in ((70, 16), (16, 300), (301,)))
    pre = ck.epilogue(np.add)(place(row)[offset : offset + 300])
    values, indices = ck.matmul_reduce(place(a), place(b), "min", pre=pre, return_indices=True)
    terms = a.astype("f8") @ b + row[offset : offset + 300]
    assert_equal(values, terms.min(1))
    assert_equal(indices, terms.argmin(1))

"""ck.einsum, ck.tensordot, ck.dot and matmul's axes give NumPy's answers, for any subscripts, layout and type."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.runtime.chips import named_chip
from tests.support import Placed, assert_equal, examples, layouts, place, planned_launches

LETTERS = "abcdZ"


def whole(shape, dtype="f4", seed=0):
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def exactly(function, *arrays, **options):
    """The answer in 64 bits, converted once to the operands' type."""
    dtype = np.result_type(*arrays)
    return np.asarray(function(*(x.astype("i8" if dtype.kind in "biu" else "f8") for x in arrays), **options)).astype(
        dtype
    )


def assert_same(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert_equal(result, expected)


def check_einsum(subscripts, *arrays, **options):
    expected = exactly(lambda *wide: np.einsum(subscripts, *wide), *arrays)
    assert_same(ck.einsum(subscripts, *map(place, arrays), **options), expected)


@st.composite
def contractions(draw, most_operands=3):
    """Subscripts, and the operands' shapes. They may have diagonals, ellipses, broadcasts and an implicit result."""
    lengths = {letter: draw(st.sampled_from([1, 2, 3, 3, 5, 8, 0][: 6 + (letter == "d")])) for letter in LETTERS}
    batch, terms, shapes = draw(st.lists(st.integers(1, 3), max_size=2)), [], []
    for _ in range(draw(st.integers(1, most_operands))):
        indices = draw(st.lists(st.sampled_from(LETTERS), max_size=4))
        broadcast = draw(st.sets(st.sampled_from(LETTERS), max_size=1))
        shape = [1 if index in broadcast else lengths[index] for index in indices]
        if batch and draw(st.booleans()):
            at = draw(st.integers(0, len(indices)))
            indices[at:at], shape[at:at] = ["..."], batch[draw(st.integers(0, len(batch))) :]
        terms.append("".join(indices))
        shapes.append(tuple(shape))
    subscripts = ",".join(terms)
    if draw(st.integers(0, 3)):
        output = [index for index in draw(st.permutations(LETTERS)) if index in subscripts and draw(st.booleans())]
        output.insert(draw(st.integers(0, len(output))), "..." * ("..." in subscripts))
        subscripts += "->" + "".join(output)
    return subscripts, shapes


@examples(40)
@given(case=contractions(), dtype=st.sampled_from(["f4", "f4", "i1"]), has_out=st.booleans(), data=st.data())
def test_generated_subscripts(either, case, dtype, has_out, data):
    subscripts, shapes = case
    arrays = [whole(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    expected = exactly(lambda *wide: np.einsum(subscripts, *wide), *arrays)
    placed = [place(x, data.draw(layouts(x.ndim))) for x in arrays]
    if has_out:
        out = Placed.blank(expected.shape, dtype, data.draw(layouts(expected.ndim)))
        assert ck.einsum(subscripts, *placed, out=out.array) is out.array
        assert_equal(out.get(), expected)
    else:
        assert_same(ck.einsum(subscripts, *placed), expected)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("abcd,cdef->abef", [(5, 8, 3, 16), (3, 16, 4, 10)]),
        ("abcd,aebf->dfce", [(3, 16, 5, 8), (3, 4, 16, 10)]),
        ("bqhd,bkhd->bhqk", [(2, 33, 3, 16), (2, 40, 3, 16)]),
        ("ijk,jr,kr->ir", [(20, 9, 16), (9, 8), (16, 8)]),
        ("axk,kyb->xbya", [(7, 6, 24), (24, 5, 8)]),
    ],
)
def test_on_the_matrix_instructions(target, subscripts, shapes):
    check_einsum(subscripts, *(whole(shape, "f2", seed) for seed, shape in enumerate(shapes)))


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "dtypes", [("?", "?", "?"), ("u1", "u1", "u1"), ("u8", "u2", "u8"), ("i2", "u1", "i1"), ("f2", "i1", "f8")], ids=str
)
def test_types_are_numpys_and_integers_wrap(either, dtypes):
    arrays = [(abs(whole((6, 6), "i8", seed)) * 50).astype(dtype) for seed, dtype in enumerate(dtypes)]
    check_einsum("ij,jk,kl->li", *arrays)
    check_einsum("ij->j", arrays[0])


def test_steps_keep_16_bits_only_if_the_result_does(either):
    a = place(np.full((4, 4), 200, "f2"))
    assert_equal(ck.einsum("ij,jk,kl->il", a, a, a, dtype="f4"), np.full((4, 4), 16 * 200.0**3))
    b = place(whole((4, 4), ml_dtypes.bfloat16))
    assert_same(ck.einsum("ij,jk,kl", b, b, b), exactly(lambda x: x @ x @ x, ck.asnumpy(b)))


@pytest.mark.parametrize(
    "optimize", [False, "greedy", "optimal", ("greedy", 10), ["einsum_path", (2, 3), (0, 1, 2)]], ids=str
)
def test_any_order_of_products_gives_the_same(either, optimize):
    check_einsum("ab,bc,cd,de->ea", *(whole((4, 4), seed=seed) for seed in range(4)), optimize=optimize)


def test_lists_of_axes_and_scalars(either):
    a, b = whole((2, 3, 4)), whole((4, 5), seed=1)
    assert_same(ck.einsum(place(a), [..., 30, 1], place(b), [1, 2]), np.einsum(a, [..., 30, 1], b, [1, 2]))
    assert_same(ck.einsum(place(a), [0, 1, 2], place(b), [2, 3], [3, 0]), np.einsum("ijk,kl->li", a, b))
    assert_same(ck.einsum(",ij", np.float32(3), place(b)), 3 * b)


def test_a_transpose_or_a_diagonal_is_a_view(either):
    x = place(np.zeros((3, 3), "f4"))
    ck.einsum("ii->i", x)[...] = 1
    assert_equal(x, np.eye(3))


def test_an_epilogue_sees_the_result_in_its_own_axes(either):
    a, b, bias, residual = whole((3, 4, 5)), whole((5, 6, 2), seed=1), whole(3, seed=2), whole((6, 4, 2, 3), seed=3)
    epilogue = ck.epilogues.bias_add_relu(place(bias), place(residual))
    expected = np.maximum(np.einsum("ijk,klm->ljmi", a, b) + bias + residual, 0)
    assert_same(ck.einsum("ijk,klm->ljmi", place(a), place(b), epilogue=epilogue), expected)
    assert_same(ck.einsum("ijk->ki", place(a), epilogue=np.abs), abs(np.einsum("ijk->ki", a)))
    assert_same(ck.einsum("ijk->kji", place(a), epilogue=np.abs), abs(a.T))


def test_out_may_be_an_operand(either):
    x = whole((9, 9))
    a = place(x)
    ck.einsum("ij,jk,kl->li", a, a, a, out=a)
    assert_equal(a, (x @ x @ x).T)


def test_only_an_operand_whose_summed_indices_are_apart_is_copied():
    def entries(subscripts):
        x, y = np.empty((2, *(64,) * 4), "f2")
        return [each.program.entry[:4] for each in planned_launches(named_chip("sm_90"), ck.einsum, subscripts, x, y)]

    assert entries("abcd,cdef->abef") == entries("abcd,cdef->fbea") == entries("bhqd,bhkd->bhqk") == ["gemm"]
    assert entries("abcd,aebf->dfce") == ["perm", "gemm"]


def test_explain_lists_the_steps(either):
    x, y = either.empty((8, 4, 6, 2), "f4"), either.empty((8, 6, 5), "f4")
    why = ck.explain(ck.einsum, "aibj,abk,kz->ij", x, y, either.empty((5, 3), "f4"), optimize=False).why
    assert "operand 0 is first copied" in why
    assert "is first computed, as a float32 gemm 8x5x48" in why


@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "ij,kk,kl->"])
def test_tuning_verifies_the_last_step(either, subscripts):
    a = place(np.random.default_rng(0).standard_normal((20, 20)).astype("f2"))
    instance = ck.explain(ck.einsum, subscripts, a, a, a).instance
    tuning = ck.tune(ck.einsum, subscripts, a, a, a, instances=[instance], save=False)
    assert tuning.measurement(instance).wrong_elements == 0


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), ([1, -1], [0, 1]), ((2, 0), (1, 2))], ids=str)
def test_tensordot(either, axes):
    a, b = whole((3, 4, 4)), whole((4, 4, 3), seed=1)
    result = ck.tensordot(place(a), place(b), axes)
    assert_same(result, np.tensordot(a, b, axes))
    assert result.flags.c_contiguous


@pytest.mark.parametrize(
    "shapes", [((2, 3, 4), (4, 5)), ((2, 3, 4), (6, 4, 5)), ((4,), (2, 4, 3)), ((3, 4), (2, 4, 3))]
)
def test_dot_in_any_number_of_dimensions(either, shapes):
    a, b = whole(shapes[0]), whole(shapes[1], seed=1)
    assert_same(ck.dot(place(a), place(b)), np.dot(a, b))


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        (((3, 2, 4), (5, 4, 2)), [(0, 2), (1, 0), (2, 0)]),
        (((4,), (4, 2, 3)), [0, (0, -1), (0,)]),
        (((3, 4), (2, 5, 4)), [(0, 1), (2, 1), (1, 0)]),
    ],
)
def test_matmuls_axes(either, shapes, axes):
    a, b = whole(shapes[0]), whole(shapes[1], seed=1)
    expected = np.matmul(a, b, axes=axes)
    assert_same(ck.matmul(place(a), place(b), axes=axes), expected)
    out, bias = either.empty(expected.shape, "f4"), whole(expected.shape[-1])
    ck.matmul(place(a), place(b), out, axes=axes, epilogue=ck.epilogues.bias(place(bias)))
    assert_equal(out, expected + bias)


def test_order(either):
    a = ck.asarray(whole((3, 4)))
    for product in ck.matmul, lambda *ab, order: ck.einsum("ij,jk", *ab, order=order):
        assert product(a, a.T, order="F").flags.f_contiguous
        assert product(a, a.T, order="A").flags.c_contiguous
        assert product(a.T, a.T.copy().T, order="A").flags.f_contiguous
        assert_equal(product(a, a.T, order="F"), whole((3, 4)) @ whole((3, 4)).T)


def test_unsafe_casting_is_numpys(either):
    a = np.full((2, 3), 1.5, "f4")
    x, out = place(a), either.empty((2, 2), "i4")
    assert_equal(ck.matmul(x, x.T, out, casting="unsafe"), np.full((2, 2), 6))
    assert_same(ck.matmul(x, x.T, dtype="i4", casting="unsafe"), np.matmul(a, a.T, dtype="i4", casting="unsafe"))


BAD_CALLS = [
    (
        lambda a: ck.einsum("ij,jk", a, a),
        ValueError,
        "axis 0 of operand 1, the index 'j', has length 2, but in operand 0",
    ),
    (lambda a: ck.einsum("ijk", a), ValueError, r"operand 0 has shape \(2, 3\), but its subscripts 'ijk' name 3"),
    (lambda a: ck.einsum("ii", a), ValueError, "operand 0 .* diagonal 'i'"),
    (lambda a: ck.einsum("ij,jk", a), ValueError, "for 2 operands, but there are 1"),
    (lambda a: ck.einsum("i$", a), ValueError, r"operand 0 .* '\$' is no letter"),
    (lambda a: ck.einsum("i..", a), ValueError, "'.' is no letter or ellipsis"),
    (lambda a: ck.einsum("ij->k", a), ValueError, "no operand has the index 'k'"),
    (lambda a: ck.einsum("ij->ii", a), ValueError, "name 'i' twice"),
    (lambda a: ck.einsum("...j->j", a), ValueError, "ellipsis of operand 0"),
    (lambda a: ck.einsum(a, [0, 52]), ValueError, "from 0 to 51"),
    (lambda a: ck.einsum(a, [0, "j"]), TypeError, "an integer or an ellipsis"),
    (lambda a: ck.einsum("ij"), ValueError, "at least one operand"),
    (lambda a: ck.einsum("ij,ij,ij", a, a, a, optimize="best"), TypeError, "optimize is 'best'"),
    (
        lambda a: ck.einsum("ij,kj", a, a, out=a),
        ValueError,
        r"out has shape \(2, 3\), but the result has shape \(2, 2\)",
    ),
    (lambda a: ck.tensordot(a, a, 1), ValueError, r"lengths \(3,\) and \(2,\)"),
    (lambda a: ck.tensordot(a, a, 3), ValueError, "axes is 3"),
    (lambda a: ck.tensordot(a, a, (2, 0)), IndexError, "a has 2 dimensions"),
    (lambda a: ck.tensordot(a, a, ([0, 0], [0, 1])), ValueError, "only once"),
    (lambda a: ck.matmul(a, a, axes=[(0, 1), (1, 0)]), ValueError, "those of the result"),
    (lambda a: ck.matmul(a, a, axes=[(0, 1), (1, 2), (0, 1)]), np.exceptions.AxisError, "for b"),
    (lambda a: ck.matmul(a, a.T, order="X"), ValueError, "order is 'X'"),
    (lambda a: ck.matmul(a, a.T, dtype="f2", casting="safe"), TypeError, "a is float32, and casting='safe'"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_input_is_named(either, call, error, message):
    with pytest.raises(error, match=message):
        call(place(whole((2, 3))))

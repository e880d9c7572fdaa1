"""Every value in a formula has the type that NumPy gives it, and is computed in at least that precision."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy.formula.promotion import type_of
from ckcupy.formula.tracer import trace
from tests.support import assert_equal, examples, place

needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="formulas follow NumPy 2's promotion")


def applied(function, dtype, x, *operands):
    """Returns the formula's value. The reference that `ck.tune` verifies against must agree with it."""
    out, formula = place(np.zeros(x.shape, dtype)), ck.epilogue(function)(*map(place, operands))
    ck.copyto(out, place(x), epilogue=formula)
    ck.tune(ck.copyto, out, place(x), epilogue=formula, instances=[ck.DevicePermute()], save=False)
    return ck.asnumpy(out)


def array(dtype, *values):
    return np.array(values, dtype)


@pytest.mark.parametrize(
    ("function", "dtype", "arguments", "expected"),
    [
        (lambda x, t: x + (t - 1.7e9), "f4", [array("f4", 0, 0), 1.7e9 + array("f8", 1, 2)], [1, 2]),
        (lambda x, w: x.astype(w.dtype) * w, "f4", [array("f4", 2049, 1 + 2**-11), array("f2", 3, 3)], [6144, 3]),
        (lambda x: ~x, "u1", [array("u1", 0, 5, 255)], [255, 250, 0]),
        (lambda x: np.floor(x * 0.5), "i4", [array("i4", 2**25 + 2)], [16777217]),
        (lambda x: np.float16(x) * 2, "f4", [array("f4", 2049, 1e6)], [4096, np.inf]),
        (lambda x: divmod(x, 4)[0] * 10 + np.divmod(x, 4)[1], "i4", [array("i4", 7, -7)], [13, -19]),
        (np.nan_to_num, "f4", [array("f2", np.nan, np.inf, -np.inf, 2)], [0, 65504, -65504, 2]),
        (lambda x, y: x < y, "?", [array("i8", -1, 2**62), array("u8", 2**63, 2**62)], [True, False]),
        (lambda x: x == 0.1, "?", [array("f2", 0.1, 0.2)], [True, False]),
    ],
    ids=["float64 operand", "dtype", "invert", "int32", "float16", "divmod", "nan_to_num", "signs", "equal"],
)
def test_examples(either, function, dtype, arguments, expected):
    assert_equal(applied(function, dtype, *arguments), expected)


def test_integers_have_no_negative_powers(either):
    a = place(np.ones((2, 2), "i4"))
    for formula in (lambda acc: acc**-1, ck.epilogue(lambda acc, power: acc**power)(-1)):
        with pytest.raises(ValueError, match="negative integer power"):
            ck.matmul(a, a, epilogue=formula)


@ck.epilogue
def layer(acc, bias, activation, mode="plain"):
    acc = acc if bias is None else acc + bias
    return activation(acc) * (2 if mode == "doubled" else 1)


def test_none_strings_and_functions_are_compiled_in(either):
    a, b = place(array("f4", 1)), place(array("f4", [-3, 4]))
    assert_equal(ck.matmul(a, b, epilogue=layer(None, ck.activations.relu)), [0, 4])
    assert_equal(ck.matmul(a, b, epilogue=layer(None, np.abs)), [3, 4])
    assert_equal(ck.matmul(a, b, epilogue=layer(a, np.abs, mode="doubled")), [4, 10])


def test_an_int8_product_is_dequantised_in_float32_unless_an_array_is_float64(emulator):
    a, formula = np.ones((16, 16), "i1"), ck.epilogue(lambda acc, scale: acc * scale * 0.5)
    for scale, result, is_wide in [("f4", "f2", False), ("f8", "f2", True), ("f4", "f8", True)]:
        argument = ck.DeviceGemm.make_argument(a, a, a.astype(result), epilogue=formula(np.ones(16, scale)))
        assert any("const double" in line for line in argument.problem.epilogue.formula.body) == is_wide


TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
UNARY = [np.abs, np.sqrt, np.floor, np.rint, np.square, np.sign, np.invert, np.logical_not, np.isnan, np.float32]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.maximum, np.less, np.bitwise_xor, np.hypot]
BINARY += [lambda x, y: np.where(x > 2, x, y), lambda x, y: np.positive(x).astype(np.positive(y).dtype)]
trees = st.recursive(
    st.integers(0, 3) | st.sampled_from([(2,), (0.5,), (np.float32(3),), (np.int16(2),)]),
    lambda inner: st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner),
    max_leaves=5,
)
mixed_types = st.tuples(*[st.sampled_from(TYPES)] * 4)


def evaluate(tree, leaves):
    """A tree is a leaf's number, a constant alone in a tuple, or a function followed by its arguments."""
    if isinstance(tree, int):
        return leaves[tree]
    return tree[0](*(evaluate(branch, leaves) for branch in tree[1:])) if tree[1:] else tree[0]


def in_numpy(tree, arrays):
    try:
        with np.errstate(all="ignore"):
            return evaluate(tree, arrays)
    except TypeError:  # such as ~ of a float
        assume(False)


@needs_numpy_2
@examples(1500)
@given(tree=trees, types=mixed_types)
def test_random_formulas_have_numpys_types(tree, types):
    arrays = [np.ones(2, dtype) for dtype in types]
    expected = in_numpy(tree, arrays)
    assume(np.ndim(expected))
    traced = trace(lambda *leaves: evaluate(tree, leaves), tuple(map(type_of, arrays)), np.dtype("f8"))
    assert traced.result_type.dtype == expected.dtype


def subtrees(tree):
    return [tree] if isinstance(tree, int) else [tree, *(x for branch in tree[1:] for x in subtrees(branch))]


def values_of(dtype, seed):
    """Returns small numbers, and beside them some that only this type's own precision holds."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    small = random.integers(0 if dtype.kind in "bu" else -8, 2 if dtype.kind == "b" else 9, 64)
    if dtype.kind == "f":
        return (small / 2 + random.integers(0, 2, 64) * 2.0 ** (4 - np.finfo(dtype).nmant)).astype(dtype)
    return (small + random.integers(0, 2, 64) * 2**24 * (dtype.itemsize >= 4)).astype(dtype)


def is_comparable(tree, arrays):
    """Tells for each element whether NumPy rounds no float16 step and wraps no integer. Formulas do neither."""
    comparable = np.True_
    for node in (x for x in subtrees(tree) if not isinstance(x, int) and x[1:]):
        value, arguments = np.asarray(in_numpy(node, arrays)), [in_numpy(branch, arrays) for branch in node[1:]]
        if (
            isinstance(node[0], np.ufunc)
            and node[0] not in (np.invert, np.bitwise_xor)
            and value.dtype.char not in "fd"
        ):
            with np.errstate(all="ignore"):
                wide = node[0](*(np.asarray(x, np.longdouble) for x in arguments))
            comparable = comparable & ((value == wide) | (value.dtype == bool))
        elif not isinstance(node[0], np.ufunc) and value.dtype.kind in "iu":  # converting these is undefined
            comparable = comparable & np.isfinite(arguments[0]) & ((value.dtype.kind == "i") | (arguments[0] >= 0))
    return comparable


@needs_numpy_2
@examples(10)
@given(forest=st.lists(trees, min_size=8, max_size=8), types=mixed_types, seed=st.integers(0, 99))
def test_random_formulas_have_numpys_values(either, forest, types, seed):
    """One kernel holds several formulas, and a scalar picks one."""
    arrays, valid = [values_of(dtype, [seed, number]) for number, dtype in enumerate(types)], []
    for tree in forest:
        try:
            with np.errstate(all="ignore"):
                valid += [tree] * np.ndim(evaluate(tree, arrays))
        except TypeError:
            pass

    @ck.epilogue
    def pick(x, y, z, w, which):
        value = np.float64(0)
        for number, tree in enumerate(valid):
            value = np.where(which == number, evaluate(tree, (x, y, z, w)).astype("f8"), value)
        return value

    # A float32 result could not raise the precision. It takes two of them to see all of a float64.
    high, low, first, operands = *place(np.zeros((2, 64), "f4")), place(arrays[0]), list(map(place, arrays[1:]))
    rest = ck.epilogue(lambda *x: pick.__wrapped__(*x[:-1]) - x[-1])
    for number, tree in enumerate(valid):
        ck.copyto(high, first, epilogue=rest(*operands, number, place(np.zeros(64, "f4"))))
        ck.copyto(low, first, epilogue=rest(*operands, number, high))
        result = ck.asnumpy(high).astype("f8") + np.nan_to_num(ck.asnumpy(low))
        expected, chosen = in_numpy(tree, arrays), np.broadcast_to(is_comparable(tree, arrays), 64)
        narrowest = min(
            (
                x.itemsize
                for x in map(
                    np.asarray, (in_numpy(x, arrays) for x in subtrees(tree) if not isinstance(x, int) and x[1:])
                )
                if x.dtype.kind == "f"
            ),
            default=8,
        )
        tolerance = 1e-13 if narrowest == 8 else 1e-5
        np.testing.assert_allclose(
            result[chosen], expected.astype("f8")[chosen], tolerance, tolerance, err_msg=str(tree)
        )

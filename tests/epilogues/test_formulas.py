"""A traced formula computes what the same function does on float64 arrays."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import activations
from ckcupy.formula.operations import OPERATIONS, Rule
from ckcupy.reference import round_to
from ckcupy.runtime.dtypes import BF16
from tests.support import assert_equal, check_matmul, examples, layouts, place, sample

BUILT_INS = {
    "softcap": lambda acc, cap: cap * np.tanh(acc / cap),
    "alibi": lambda acc, slope, i, j: acc + slope * (j - i),
    "bias": lambda c, b: c + b,
    "bias_relu": lambda c, b: max(c + b, 0),
    "bias_add": lambda c, b, r: c + b + r,
    "bias_relu_add": lambda c, b, r: max(c + b, 0) + r,
    "bias_add_relu": lambda c, b, r: max(c + b + r, 0),
    "add_add_fastgelu": lambda c, b, r: EXACT["fast_gelu"](c + b + r),
    "bilinear": lambda c, d, alpha, beta: alpha * c + beta * d,
}
EXACT = {
    "relu": lambda x: max(x, 0),
    "sigmoid": lambda x: (1 + math.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + math.tanh(x / 2)) / 2,
    "gelu": lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))),
    "fast_gelu": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
}


def through(values, formula, dtype=None):
    """The formula of each of a row of values, which enter it as the sums."""
    return ck.asnumpy(ck.matmul(place(np.ones(1, values.dtype)), place(values[None]), epilogue=formula, dtype=dtype))


@pytest.mark.parametrize("name", ck.epilogues.__all__)
def test_built_ins(either, name):
    formula, plain = getattr(ck.epilogues, name), BUILT_INS[name]
    numbers = [-1.5, 0.25, 2.0, -0.5][: plain.__code__.co_argcount]
    for sign in (1, -1):
        first, *rest = (sign * number for number in numbers)
        assert formula.__wrapped__(np.float64(first), *rest) == pytest.approx(plain(first, *rest))
    operands = [sample((40, 56)), 0.5, -2] if name == "bilinear" else [sample(56), sample((40, 56)), 3][: len(rest)]
    check_matmul(sample((40, 24)), sample((24, 56)), formula, operands)
    assert pickle.loads(pickle.dumps(formula)) is formula


@pytest.mark.sampled(5)
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.float64], ids=["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("name", activations.__all__)
def test_activations_at_the_extremes(either, name, dtype):
    largest = {"float16": 65504, "bfloat16": 3.38e38, "float32": 3.4028234e38, "float64": 1.797e308}[
        np.dtype(dtype).name
    ]
    x = np.array([sign * size for size in (0, 0.3, 1, 3, 12, 100, largest) for sign in (1, -1)]).astype(dtype)
    exact = np.array([EXACT[name](float(value)) if abs(value) < 1e3 else max(float(value), 0) for value in x])
    exact = np.where(x > 1e3, 1, exact) if name == "sigmoid" else exact
    relative = {2: 2**-10 + 2**-8 * (dtype == BF16) + 2**-11, 4: 1e-6, 8: 1e-14}[x.itemsize]
    activation = getattr(activations, name)
    for result in (through(x, activation), ck.asnumpy(activation(ck.asarray(x)))):
        assert result.dtype == dtype
        assert (
            np.abs(result.astype("f8") - exact) <= relative * np.maximum(1, np.minimum(abs(x.astype("f8")), 1e308))
        ).all()
    assert np.isnan(through(np.array([np.nan]).astype(dtype).repeat(len(x)), activation).astype("f8")).all()


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16], ids=str)
def test_tanh_of_every_16_bit_value(either, dtype):
    """The result is the error itself, as a fraction of its bound, since 16 bits of tanh would hide it."""
    x = np.arange(2**16, dtype="u2").view(dtype)
    with np.errstate(invalid="ignore"):
        exact = np.tanh(x.astype("f8"))
    bound = np.clip(2.0**-14 * np.abs(exact), 2.0**-126, 2.0**-21)
    error = ck.epilogue(lambda _, x, exact, bound: (np.tanh(x) - exact) / bound)
    fractions = through(np.zeros_like(x), error(place(x), place(exact), place(bound))).astype("f8")
    np.testing.assert_array_equal(np.isnan(fractions), np.isnan(exact))
    assert np.nanmax(np.abs(fractions)) <= 1


UFUNCS = [getattr(np, name) for name in OPERATIONS if isinstance(getattr(np, name, None), np.ufunc)]
SPECIAL = [0.0, -0.0, 0.5, -0.75, 1.0, -1.0, 2.5, -3.0, 7.0, np.inf, -np.inf, np.nan]
WHOLE = [0, 1, -1, 2, 3, -7, 63, 64, 2**40 + 1, -(2**63), 2**63 - 1]


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_every_ufunc(either, dtype):
    """One kernel has them all, and a scalar picks one."""
    skipped = (Rule.REAL, Rule.DOUBLE) if dtype == "i8" else (Rule.BITS, Rule.SHIFT)
    ufuncs = [ufunc for ufunc in UFUNCS if OPERATIONS[ufunc.__name__].rule not in skipped]

    @ck.epilogue
    def pick(acc, x, y, which):
        for number, ufunc in enumerate(ufuncs):
            acc = np.where(which == number, ufunc(*(x, y)[: ufunc.nin]), acc)
        return acc

    x, y = (grid.ravel() for grid in np.meshgrid(*[np.array(WHOLE if dtype == "i8" else SPECIAL, dtype)] * 2))
    for number, ufunc in enumerate(ufuncs):
        second = np.abs(y // 2) if ufunc is np.power and dtype == "i8" else y
        with np.errstate(all="ignore"):
            expected = ufunc(*(z if dtype == "i8" else z.astype("f8") for z in (x, second)[: ufunc.nin])).astype(dtype)
        result = through(np.zeros_like(x), pick(place(x), place(second), number))
        if dtype == "i8":
            expected = np.where(x == 0, 0, expected) if ufunc is np.reciprocal else expected  # NumPy's is undefined
            expected = x if ufunc in (np.floor, np.ceil, np.trunc) else expected  # NumPy before 2.1 goes through floats
            np.testing.assert_array_equal(result, expected, ufunc.__name__)
        else:
            np.testing.assert_allclose(result, expected, 4 * np.finfo(dtype).eps, err_msg=ufunc.__name__)


UNARY = [np.negative, np.abs, np.tanh, np.square, activations.relu, activations.silu, lambda x: np.clip(x, -1, 2.5)]
BINARY = [np.add, np.subtract, np.multiply, np.maximum, lambda x, y: np.where(x > y, x, 0.1 * y)]
trees = st.recursive(
    st.integers(0, 3),
    lambda inner: st.tuples(st.sampled_from(UNARY), inner) | st.tuples(st.sampled_from(BINARY), inner, inner),
    max_leaves=6,
)


def evaluate(tree, leaves):
    return leaves[tree] if isinstance(tree, int) else tree[0](*(evaluate(branch, leaves) for branch in tree[1:]))


@examples(12)
@given(tree=trees, m=st.integers(1, 150), n=st.integers(1, 150), data=st.data())
def test_random_formulas_and_operands(target, tree, m, n, data):
    shapes = [data.draw(st.sampled_from([(m, n), (n,), (m, 1), (), None])) for _ in range(3)]
    types = [data.draw(st.sampled_from(["f2", BF16, "f4", "f8"])) for _ in shapes]
    operands = [0.75 if shape is None else sample(shape, dtype) for shape, dtype in zip(shapes, types, strict=True)]
    arranged = [data.draw(layouts(len(shape or ()))) for shape in [(m, n), *shapes]]
    formula = ck.epilogue(lambda *leaves: leaves[0] + evaluate(tree, leaves))
    dtype = data.draw(st.sampled_from(["f2", "f4", "i2"]))
    a, b = sample((m, 40)), sample((n, 40)).T
    check_matmul(
        a, b, formula, operands, dtype=dtype, layouts=[data.draw(layouts(2)), data.draw(layouts(2)), *arranged]
    )


def test_integer_results_round_to_even_and_saturate(either):
    values = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, 1e9, -1e9, np.inf, np.nan], "f4")
    assert_equal(through(values, lambda x: x, "i1"), [0, 2, 2, 0, -2, 127, 127, -128, 127, 0])
    assert_equal(through(np.array([100, -100, 3], "i1"), lambda x: x * 2), [127, -128, 6])


def test_a_formula_of_integers_stays_exact(either):
    assert through(np.array([2**24 + 1, 5], "i4"), lambda x: x // 1 + 2**40, "i8").tolist() == [
        2**40 + 2**24 + 1,
        2**40 + 5,
    ]


@pytest.mark.parametrize("dtype", [np.float16, BF16], ids=["f16", "bf16"])
def test_results_are_rounded_once(either, dtype):
    half_step = 2.0 ** -(11 if dtype == np.float16 else 8)
    values = np.array([1 + half_step + 2.0**-40, 1 + half_step, 1 + 3 * half_step - 2.0**-40])
    assert_equal(through(values, None, dtype), [1 + 2 * half_step, 1, 1 + 2 * half_step])
    assert_equal(round_to(values, dtype), [1 + 2 * half_step, 1, 1 + 2 * half_step])


def test_astype_and_in_place_operators(either):
    def formula(x):
        x *= 3
        return x.astype(np.int32) + x.astype(np.float16)

    assert_equal(through(np.array([-0.9, 683.0], "f4"), formula), [-2 + float(np.float16(-2.7)), 2049 + 2048])


def test_a_changed_closure_value_is_never_stale(either):
    factor = 2
    formula, values = ck.epilogue(lambda x: x * factor), np.array([1, 2], "f4")
    assert_equal(through(values, formula), [2, 4])
    factor = 5
    assert_equal(through(values, formula), [5, 10])


def test_scalars_are_run_time_values(emulator):
    a = sample((8, 8))
    arguments = (
        ck.DeviceGemm.make_argument(a, a, a.copy(), epilogue=ck.epilogues.bias(x)) for x in (0.5, np.float32(7))
    )
    assert len({ck.DeviceGemm().source(argument) for argument in arguments}) == 1


def test_cupys_functions_are_traced_too():
    cupy = pytest.importorskip("cupy")
    formula = ck.epilogue(lambda x: cupy.where(x > 0, cupy.maximum(cupy.sqrt(x), 2), cupy.clip(cupy.abs(x), 0, 3)))
    with ck.emulate():
        assert_equal(through(np.array([1, 9, -2, -5], "f4"), formula), [2, 3, 2, 3])


CAPTURED = np.ones(3)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: max(x, 0), "np.maximum"),
        (lambda x: x > 0 and x < 1, "np.where, &"),
        (lambda x: math.exp(x), "np.exp, not math.exp"),
        (lambda x: x - x.mean(), r"uses \.mean.*compute that outside"),
        (lambda x: x - np.sum(x), "calls sum"),
        (lambda x: x[0], "indexes"),
        (lambda x: x + CAPTURED, "captured an array.*make it a parameter"),
        (lambda x: x & 1, "bitwise_and to a float"),
        (lambda x: x * 1j, "real numbers"),
        (lambda x: x.argmin(1), r"uses \.argmin"),
        (lambda x: np.asarray(x, "f2") + 1, "plain array"),
        (lambda x: None, "returned nothing"),
    ],
)
def test_what_cannot_be_traced_names_the_way_out(emulator, formula, message):
    with pytest.raises(ck.TraceError, match=message) as caught:
        through(np.ones(3, "f4"), formula)
    assert caught.type is ck.TraceError


def test_a_lambda_with_an_operand_is_told_what_to_write(emulator):
    with pytest.raises(TypeError, match=r"epilogue=ck\.epilogue\(lambda \.\.\.\)\(\.\.\.\)"):
        through(np.ones(3, "f4"), lambda x, bias: x + bias)


def test_limits(emulator):
    values, total = np.ones(3, "f4"), ck.epilogue(lambda *terms: sum(terms[1:], terms[0]))
    assert_equal(through(values, total(*[values] * 16)), 17)
    with pytest.raises(ValueError, match="at most 16"):
        total(*[values] * 17)
    with pytest.raises(ValueError, match="more than 1000 operations"):
        through(values, lambda x: sum([x] * 10**6))

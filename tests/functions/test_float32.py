"""A float32 product is as accurate on pieces of bfloat16 as on multiply-adds, for any values and any length of K."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.runtime.chips import KNOWN_CHIPS
from tests.conftest import GPU, enter
from tests.support import (
    COLUMNS,
    PACKED,
    assert_equal,
    assert_matches,
    check_conv,
    check_matmul,
    examples,
    forget_shapes,
    place,
    planned_launches,
    sample,
)

HOPPER, PORTABLE = "wgmma_bf16x6", "mma_bf16x6"
MULTIPLY_ADDS = ck.DeviceGemm(method="fma", tile=(32, 32, 32))
EPSILON, LARGEST, LEAST = (float(getattr(np.finfo("f4"), x)) for x in ("eps", "max", "smallest_subnormal"))
ODD_VALUES = [np.inf, -np.inf, np.nan, 1e-40, -1e-45, 3e38, -LARGEST, 1e30, 1e-30, 2.0**-50, 2.0**60, 0.0, -0.0]


@pytest.fixture(
    params=[("sm_90", HOPPER), ("sm_80", PORTABLE), ("gfx950", PORTABLE)]
    + [pytest.param(("gpu", method), marks=GPU.marks) for method in (HOPPER, PORTABLE)],
    ids="-".join,
)
def split(request):
    """The keywords of an instance that splits, on a target that runs it."""
    name, method = request.param
    keywords = {"method": method, "tile": (128 if method == HOPPER else 64, 64, 32)}
    for target in enter(name):
        if not ck.DeviceGemm(**keywords).mainloop.runs_on(target.chip):
            pytest.skip(f"this GPU cannot run {method}")
        yield keywords


def product(a, b, instance=None):
    return ck.asnumpy(ck.matmul(place(a), place(b), instance=instance))


def spread(random, shape, centre, width):
    """Values of either sign, whose exponents lie within `width` of `centre`."""
    exponents = np.clip(centre + random.integers(-width, width + 1, shape), -149, 126)
    return np.ldexp(random.uniform(1, 2, shape) * random.choice([-1, 1], shape), exponents).astype("f4")


@st.composite
def operands(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    m, n, k = (draw(st.sampled_from(sizes)) for sizes in ([40, 136], [24, 72], [96, 4, 36, 200]))
    centres, widths = st.sampled_from([0, -48, 55, -20, -70, -110, -140, 100]), st.sampled_from([0, 4, 20, 45, 120])
    a, b = (spread(random, shape, draw(centres), draw(widths)) for shape in ((m, k), (k, n)))
    if draw(st.booleans()):  # each sum's halves cancel, but for their last bits
        a[:, k // 2 :], b[k // 2 :] = a[:, : k // 2], -np.nextafter(b[: k // 2], np.float32(0))
    for x in (a, b):
        for value in draw(st.lists(st.sampled_from(ODD_VALUES), max_size=2)):
            x.flat[random.integers(x.size)] = value
    return a, b


@examples(60)
@given(ab=operands())
@np.errstate(all="ignore")
def test_every_element_is_within_the_bound_whatever_the_values(split, ab):
    """A sum that may overflow on its way depends on its order, so all that is known of it is that it is not small."""
    result, (a, b) = product(*ab, ck.DeviceGemm(**split)), (x.astype("f8") for x in ab)
    terms = a[:, :, None] * b
    exact, size = terms.sum(1), abs(np.nan_to_num(terms, posinf=0, neginf=0)).sum(1)
    bound = EPSILON * (abs(exact) + 4 * np.sqrt(len(b)) * size) + len(b) / 2 * LEAST
    is_right = (abs(result - exact) <= bound) | (result == exact) | (np.isnan(result) & np.isnan(exact))
    assert (is_right | ((size > LARGEST / 2) & ~np.isfinite(result))).all()


def norm_wise_errors(instance, seed, width, k, sign):
    """Returns the relative errors of an instance and of multiply-adds."""
    random = np.random.default_rng(seed)
    a, b = (x if sign else abs(x) for x in (spread(random, shape, 0, width) for shape in ((64, k), (k, 64))))
    exact = a.astype("f8") @ b.astype("f8")
    return [np.linalg.norm(product(a, b, op) - exact) / np.linalg.norm(exact) for op in (instance, MULTIPLY_ADDS)]


@examples(12)
@given(
    seed=st.integers(0, 2**32),
    width_and_k=st.sampled_from([(0, 512), (3, 512), (20, 512), (0, 64), (3, 64), (0, 2048), (3, 2048), (20, 2048)]),
    sign=st.booleans(),
)
def test_the_error_is_no_greater_than_that_of_multiply_adds(split, seed, width_and_k, sign):
    ours, plain = norm_wise_errors(ck.DeviceGemm(**split), seed, *width_and_k, sign)
    assert ours <= plain


@examples(6)
@given(seed=st.integers(0, 2**32), width=st.sampled_from([20, 10, 40]), sign=st.booleans())
def test_a_short_sum_that_one_term_dominates_errs_by_about_one_rounding(split, seed, width, sign):
    """Multiply-adds do better here, because matrix instructions truncate the small terms."""
    assert norm_wise_errors(ck.DeviceGemm(**split), seed, width, 64, sign)[0] <= 1.5 * EPSILON


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e-40, 3e38, 1e-22])
def test_one_value_outside_the_safe_range_gives_what_multiply_adds_give(split, value):
    """Each sum has a single term that is not 0, so every order of summation gives the same bits."""
    x, diagonal = sample((136, 136), "f4"), np.diag(np.resize(np.float32([1, -1e18, 0, 2.0**-70, 1024]), 136))
    x[70, 33] = x[3, 131] = x[9, 100] = value
    diagonal[101, 101] = -(2.0**60)
    diagonal = np.ldexp(np.sign(diagonal), np.frexp(diagonal)[1])
    for a, b in (x, diagonal), (diagonal, x):
        np.testing.assert_array_equal(product(a, b, ck.DeviceGemm(**split)), product(a, b, MULTIPLY_ADDS))


@pytest.mark.parametrize("k", [32, 64, 96])
def test_a_block_finishes_each_tile_while_it_starts_the_next(hopper, k):
    """Every block has several tiles. Some of those start with a value that is outside the safe range."""
    rows = 128 * (2 * hopper.chip.compute_units + 1)
    a, b, residual = (sample(shape, "i1").astype("f4") for shape in ((rows, k), (k, 64), (rows, 64)))
    a[::300, 0], b[0] = 2.0**100, 0
    op, epilogue = ck.DeviceGemm(method=HOPPER, tile=(128, 64, 32)), ck.epilogue(np.add)(place(residual))
    assert_equal(ck.matmul(place(a), place(b), epilogue=epilogue, instance=op), a.astype("f8") @ b + residual)


def test_the_identity_and_small_integers_are_exact(split):
    op, identity = ck.DeviceGemm(**split), np.eye(136, dtype="f4")
    x = spread(np.random.default_rng(0), (136, 136), 0, 45)
    x[0, :3] = 1024.5, 2 - EPSILON, 2**24 - 1
    assert_equal(product(x, identity, op), x)
    assert_equal(product(identity, x, op), x)
    a, b = (np.random.default_rng(seed).integers(-300, 300, (136, 136)) for seed in range(2))
    assert_equal(product(a.astype("f4"), b.astype("f4"), op), a @ b)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layouts", [(PACKED, COLUMNS), (COLUMNS, PACKED)], ids=["mk,nk", "km,kn"])
def test_both_paths_read_any_layout_of_a_batch_with_split_k(split, layouts):
    a, b = sample((2, 40, 264), "f4"), sample((264, 200), "f4")
    a[1, 5, 70], b[200, 150] = 1e-30, 1e25
    layouts = [PACKED if layouts[0] is PACKED else type(PACKED)(order=(0, 2, 1)), layouts[1]]
    op = ck.DeviceGemmStreamK(**split, k_batch=3)
    check_matmul(a, b, ck.epilogues.bias_relu, [sample(200, "f4")], layouts=layouts, instance=op)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_convolution(split, backward):
    op = (ck.DeviceConv2dBwdData if backward else ck.DeviceConv2dFwd)(**split)
    options = reference.conv.Convolution((1, 2), [[1, 1], [1, 1]])
    check_conv(
        (2, 9, 12, 40), (48, 3, 3, 40), options, "f4", backward=backward, fused=True, nan_at=(1, 2, 3, 4), instance=op
    )


def check_long_k(instance):
    """One running sum of these terms would err by over 2e-6, and a truncated one by far more."""
    random = np.random.default_rng(0)
    a, b = (random.uniform(1, 2, shape).astype("f4") for shape in ((16, 2**16), (2**16, 16)))
    errors = product(a, b, instance) / (a.astype("f8") @ b.astype("f8")) - 1
    assert errors.std() < 1e-6
    assert abs(errors.mean()) < 2 * EPSILON


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "op",
    [
        MULTIPLY_ADDS,
        ck.DeviceGemmStreamK(method="fma", tile=(32, 32, 32), k_batch=2),
        ck.DeviceGemm(method="fma"),
        None,
    ],
    ids=str,
)
def test_a_long_k_of_one_sign_does_not_drift(either, op):
    check_long_k(op)


@pytest.mark.full
def test_nor_does_it_on_pieces(split):
    check_long_k(ck.DeviceGemm(**split))


def test_nor_does_it_on_amds_float32_instruction(emulator):
    check_long_k(ck.DeviceGemm(tile=(64, 64, 16)))


@pytest.mark.parametrize("chip", KNOWN_CHIPS.values(), ids=KNOWN_CHIPS)
def test_each_chips_default_sums_a_long_k_in_two_levels_and_splits_if_that_pays(chip):
    a, b = np.empty((8192, 8192), "f4"), np.empty((8192, 8192), "f4")
    program = planned_launches(chip, ck.matmul, a, b)[0].program
    assert ("bf16x6" in program.entry) == (chip.name in ("sm_80", "sm_90", "gfx950"))
    assert "bf16x6" in program.entry or program.definitions["SUM_STEPS"]


def test_one_setting_turns_splitting_off(monkeypatch):
    x, w = np.empty((64, 32, 32, 256), "f4"), np.empty((256, 3, 3, 256), "f4")
    calls = (ck.matmul, x, w.reshape(256, -1)), (ck.conv2d, x, w)

    def splits():
        forget_shapes()
        return ["bf16x6" in planned_launches(KNOWN_CHIPS["sm_90"], *call)[0].program.entry for call in calls]

    with monkeypatch.context() as patch:
        patch.setenv("CKCUPY_SPLIT_FLOAT32", "0")
        assert splits() == [False, False]
    assert splits() == [True, True]


@pytest.mark.parametrize("layout", [PACKED, COLUMNS], ids=["rows", "columns"])
def test_multiply_adds_can_be_asked_for_by_method_alone(target, layout):
    a, b = sample((136, 72), "f4"), sample((72, 200), "f4")
    check_matmul(a, b, layouts=[layout] * 2, instance=ck.DeviceGemm(method="fma"))


def test_other_types_are_declined(split):
    x = place(sample((8, 8), "f2"))
    with pytest.raises(ck.UnsupportedArgumentError, match="not float16 in float32"):
        ck.matmul(x, x.copy(), instance=ck.DeviceGemm(**split))


@pytest.mark.parametrize("k", [2**20, 500_000])
def test_a_very_long_k_on_a_gpu(gpu, k):
    x = np.random.default_rng(0).uniform(1, 2, (k, 64)).astype("f4")
    result, exact = ck.matmul((on_gpu := place(x)).T, on_gpu), reference.gemm.matmul(x.T, x, "f4")
    assert_matches(result, exact)
    assert abs((ck.asnumpy(result) / exact.value.astype("f8")).mean() - 1) < 2 * EPSILON

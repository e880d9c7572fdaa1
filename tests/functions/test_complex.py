"""Complex products give NumPy's answers on the package's own kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckcupy as ck
from ckcupy import reference
from ckcupy.functions.dispatch import call_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.runtime.chips import named_chip
from tests.functions.test_contractions import contractions, whole
from tests.support import Placed, examples, layouts, place, sample


def gaussian_integers(shape, dtype="c8", seed=0):
    """Their sums of products are exact in any order. A real type gets the real parts."""
    imaginary = 1j * whole(shape, seed=seed + 100) if np.dtype(dtype).kind == "c" else 0
    return np.asarray(whole(shape, seed=seed) + imaginary).astype(dtype)


def assert_same(result, expected):
    np.testing.assert_array_equal(ck.asnumpy(result), expected, strict=True)


def test_a_product_and_its_conjugate(either):
    a, b = np.array([[1 + 2j, 3 - 1j], [1j, 2]], "c8"), np.array([[2 - 1j, 1j], [1 + 1j, 4]], "c8")
    assert_same(ck.matmul(place(a), place(b)), np.array([[8 + 5j, 10 - 3j], [3 + 4j, 7]], "c8"))
    assert_same(ck.matmul(place(a.conj()), place(b)), np.array([[2 - 1j, 14 + 5j], [1, 9]], "c8"))
    explanation = ck.explain(ck.matmul, place(a), place(b))
    assert explanation.instance.startswith("DeviceGemm")
    assert "2x2 real matrix" in explanation.why


SHAPES = [
    ((5, 7), (7, 9)),
    ((2, 1, 4, 3), (3, 3, 5)),
    ((7,), (7, 40)),
    ((40, 7), (7,)),
    ((6,), (6,)),
    ((2, 3, 30), (2, 30, 5)),
    ((3, 4, 1), (1, 5)),
    ((3, 0), (0, 4)),
    ((0, 3), (3, 4)),
]
TYPES = [("c8", "c8"), ("c8", "c8"), ("c16", "c16"), ("c8", "f4"), ("f8", "c8"), ("c16", "c8"), ("i1", "c8")]


@examples(40)
@given(shapes=st.sampled_from(SHAPES), dtypes=st.sampled_from(TYPES), data=st.data())
def test_matmul_of_any_layouts_and_types(either, shapes, dtypes, data):
    a, b = map(gaussian_integers, shapes, dtypes, range(2))
    placed, expected = [place(x, data.draw(layouts(x.ndim))) for x in (a, b)], np.asarray(a @ b)
    if data.draw(st.booleans()):
        out = Placed.blank(expected.shape, expected.dtype, data.draw(layouts(expected.ndim)))
        assert ck.matmul(*placed, out.array) is out.array
        assert_same(out.get(), expected)
    else:
        assert_same(ck.matmul(*placed), expected)


@examples(24)
@given(case=contractions(), data=st.data())
def test_generated_subscripts(either, case, data):
    subscripts, shapes = case
    dtypes = data.draw(st.permutations(["c8", "c8", "f4"][: len(shapes)]))
    arrays = list(map(gaussian_integers, shapes, dtypes, range(3)))
    result = ck.einsum(subscripts, *(place(x, data.draw(layouts(x.ndim))) for x in arrays), order="C")
    assert_same(result, np.asarray(np.einsum(subscripts, *arrays)))


def test_dot_tensordot_and_an_out_that_is_an_operand(either):
    a = gaussian_integers((3, 3))
    x = place(a)
    assert_same(ck.tensordot(x, x, 1), a @ a)
    assert_same(ck.dot(x, x[None]), np.dot(a, a[None]))
    assert_same(ck.matmul(x, x.T, dtype="c16"), (a @ a.T).astype("c16"))
    assert_same(ck.matmul(x, x, out=x), a @ a)


def test_a_large_operand_that_lies_across_k_is_not_copied(either):
    v, b = gaussian_integers(50), gaussian_integers((50, 40), seed=1)
    x, y, out = place(v), place(b), Placed.blank((40,), "c8")
    assert "copied" not in ck.explain(ck.matmul, x, y).why + ck.explain(ck.matmul, y.T, x).why
    assert_same(ck.matmul(y.T, x), v @ b)
    ck.matmul(x, y, out.array)
    assert_same(out.get(), v @ b)
    assert_same(ck.einsum("k,kn,ln->l", x, y, y, optimize=False), v @ b @ b.T)
    instance = ck.explain(ck.matmul, x, y).instance
    assert ck.tune(ck.matmul, x, y, instances=[instance], save=False).measurement(instance).is_usable


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_accuracy_on_hoppers_kernels(hopper, dtype):
    a, b = ((sample(shape, "f8") + 1j * sample(shape, "f8", 1)).astype(dtype) for shape in ((264, 200), (200, 136)))
    instance = (
        ck.DeviceGemm(method="wgmma_bf16x6")
        if dtype == "c8"
        else ck.DeviceGemm(method="cooperative", tile=(128, 64, 16))
    )
    result = ck.asnumpy(ck.matmul(place(a), place(b), instance=instance))
    assert reference.gemm.matmul(a, b, dtype).compare(result).wrong == 0
    assert ck.tune(ck.matmul, place(a), place(b), instances=[instance], save=False).measurement(instance.name).is_usable


def test_the_reference_notices_a_wrong_imaginary_part():
    a = gaussian_integers((3, 3))
    assert reference.gemm.matmul(a, a, "c8").compare(a @ a + np.complex64(1e-3j)).wrong == 9


@pytest.mark.parametrize(("dtype", "offset", "stride"), [("c8", 4, 8), ("c16", 8, 16), ("c16", 0, 24)])
def test_numbers_that_are_not_aligned_to_their_size(either, dtype, offset, stride):
    a, memory = gaussian_integers((4, 4), dtype), np.zeros(512, "u1")
    np.ndarray(a.shape, dtype, memory, offset, (4 * stride, stride))[...] = a
    x = either.view(ck.asarray(memory)[offset:], a.shape, (4 * stride, stride), a.dtype)
    assert_same(ck.matmul(x, x), a @ a)


@pytest.mark.parametrize("shapes", [((500, 300), (300, 400)), ((300,), (300, 4000)), ((99, 64, 64), (64, 64))], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_the_workspace_is_within_three_times_the_operands(shapes, order):
    a, b = (np.empty(shape, "c8", order) for shape in shapes)
    with ck.emulate("sm_90"):
        PlanBuilder.add(plan := PlanBuilder(named_chip("sm_90")), call_of(ck.matmul, (a, b), {})[0].lower().problem)
    plan.workspace_bytes.pop("partial tiles", None)
    assert 0 < sum(plan.workspace_bytes.values()) <= 3 * (a.nbytes + b.nbytes)


def test_an_epilogue_is_refused(either):
    x = place(gaussian_integers((3, 3)))
    for call in lambda **more: ck.matmul(x, x, **more), lambda **more: ck.einsum("ij,jk", x, x, **more):
        with pytest.raises(TypeError, match="takes no epilogue"):
            call(epilogue=np.abs)


def test_a_conjugated_tensor_is_never_taken_for_its_memory(gpu):
    torch = pytest.importorskip("torch")
    a = gaussian_integers((4, 4))
    x = torch.from_numpy(a).cuda()
    for _ in range(2):
        assert_same(ck.matmul(x, x), a @ a)
    with pytest.raises((BufferError, RuntimeError, TypeError), match="conj"):
        ck.matmul(x.conj(), x)


def test_what_takes_no_complex_array_names_it(either):
    z, x = place(gaussian_integers((1, 3, 3, 3))), place(whole((3, 3)))
    with pytest.raises(TypeError, match="x is of type complex64"):
        ck.conv2d(z, z)
    with pytest.raises(TypeError, match="is of type complex64"):
        ck.matmul(x, x, epilogue=ck.epilogues.bias(z[0, 0]))


def test_real_operands_may_have_a_complex_result(either):
    a = whole((3, 3))
    assert_same(ck.matmul(place(a), place(a), dtype="c8"), (a @ a).astype("c8"))

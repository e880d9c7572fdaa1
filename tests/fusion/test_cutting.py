"""Functions are cut into the kernels that a person would choose, and those are right on awkward shapes."""

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.fusion.layout import Layout
from tests.fusion.support import check, kernels
from tests.support import sample


def normal(*shape, dtype="f4"):
    return sample(shape, dtype, len(shape))


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer(x, w, b, m):
    p = softmax(np.maximum(x @ w + b, 0))
    m[...] = 0.9 * m + 0.1 * p
    return p


def adam(w, m, v, g, t):
    m *= 0.9
    m += 0.1 * g
    v *= 0.999
    v += 0.001 * g * g
    w -= 1e-3 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def layer_norm_gradients(x, dy, gain):
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    normalised, d = (x - x.mean(-1, keepdims=True)) * scale, dy * gain
    d_gain, d_bias = (dy * normalised).sum(0), dy.sum(0)
    return (
        (d - d.mean(-1, keepdims=True) - normalised * (d * normalised).mean(-1, keepdims=True)) * scale,
        d_gain,
        d_bias,
    )


def cross_entropy(logits, labels):
    shifted = logits - logits.max(1, keepdims=True)
    return -(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))[np.arange(len(labels)), labels]


def gravity(x, y, mass):
    dx, dy = x - x[:, None], y - y[:, None]
    pull = mass * (dx * dx + dy * dy + 0.01) ** -1.5
    return (dx * pull).sum(1), (dy * pull).sum(1)


def conjugate_gradient_step(a, x, r, p):
    product, squares = a @ p, r @ r
    step = squares / (p @ product)
    x += step * p
    r -= step * product
    p[...] = r + (r @ r / squares) * p


def gelu_layer(x, w):
    h = x @ w
    return 0.5 * h * (1 + np.tanh(0.8 * (h + 0.04 * h**3)))


def residual(x, h, w):
    x += h @ w


A, B, C = normal(24, 16), normal(16, 40), normal(24, 40)
CUTS = {
    "layer": (["gemm", "rows"], layer, A, B, B[0], C),
    "adam": (["formula"], adam, C, C, C * C, -C, 3),
    "gradients": (["rows", "rows"], layer_norm_gradients, C, C * C, B[0]),
    "cross-entropy": (["rows", "formula"], cross_entropy, normal(3, 17001), np.array([5, 17000, 0])),
    "n-body": (["rows"], gravity, B[0], B[1], B[2]),
    "vector times formula": (["reduce"], lambda v, x: v @ np.exp(x), A[:, 0], C),
    "axes of length 1": (["rows"], lambda x: ((e := np.exp(x)).sum(1), e[:, None, :, None].argmax(2)), C),
    "conjugate gradient": (["gemm", "rows"], conjugate_gradient_step, A.T @ A, *A[:3]),
    "slope": (["formula"], lambda x: np.hypot(*np.gradient(x)), C),
    "gelu": (["gemm"], gelu_layer, A, B),
    "gated": (["gemm", "gemm"], lambda x, w: np.tanh(x @ w[:, :20]) * (x @ w[:, 20:]), A, B),
    "reshaped": (["gemm"], lambda x, w, b: (x @ w).reshape(6, 4, 40).T + b[:, None, None], A, B, B[0]),
    "residual": (["gemm"], residual, C, A, B),
    "nearest": (["reduce", "gemm reduced"], lambda x, w: ((w * w).sum(0) - 2 * (x @ w)).argmin(1), A, B),
    "kernel sum": (["gemm reduced"], lambda x, w, v: np.exp(x @ w / 9) @ v + 1, A, B, B[0]),
    "loss": (["gemm reduced", "reduce"], lambda x, w, y: ((x @ w - y) ** 2).mean(), A, B, C),
    "pre and epilogue": (["reduce"], lambda x, y: np.sqrt(((x - y) ** 2).sum(0)) + y[0], C, -C),
    "statistics": (["rows"], lambda x: (x.mean(0), x.std(0), x.min(0), x.argmax(0)), C),
    "two results": (["formula"], lambda x: (np.sin(e := np.exp(x)), e + 1), C),
    "transposed": (["copy"], lambda x, y: x + y.T, C, C.T.copy()),
    "transposed, two results": (["formula"], lambda x, y: (x + y.T, x * y.T), C, C.T.copy()),
    "costly and broadcast": (["formula", "formula"], lambda x, v: x * np.tanh(v), C, B[0]),
    "nothing needed": ([], lambda x: (np.exp(x), x.T)[1], C),
}


@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_the_kernels(emulator, cut):
    assert kernels(*cut[1:]) == cut[0]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_their_results(both_kernels, cut):
    check(*cut[1:])


def test_a_formula_becomes_the_pre_and_the_epilogue_of_a_call(emulator):
    assert kernels(lambda x, mask: ck.softmax(x * 0.5 + mask).astype("f2") * 2, C, B[0]) == ["softmax"]


def test_a_costly_value_is_computed_once(emulator):
    argument = ck.DeviceRows.make_argument(softmax, C)
    source = ck.DeviceRows.choose(argument.problem, argument.target.chip).source(argument)
    assert source.partition("struct Formulas {")[2].partition("\n};")[0].count("exp(") == 1
    assert kernels(lambda x: ((e := np.exp(x)).sum(0), e.sum(1)), C) == ["rows", "reduce"]


def test_a_chain_of_products_is_multiplied_in_the_cheapest_order(emulator):
    chain, square = ck.fuse(lambda *arrays: np.linalg.multi_dot(arrays)), normal(64, 64)
    for arrays in (square, square, square[:, :2]), (square[:2], square, square):
        assert ck.explain(chain, *arrays).workspace_bytes == 64 * 2 * 4


def test_a_few_long_rows_are_split_between_blocks(emulator):
    assert kernels(lambda x: x / np.tanh(x - x.mean()).sum(), np.zeros(10**6, "f4")) == ["reduce", "rows"]


def test_temporaries_share_memory(emulator):
    def chain(x):
        for _ in range(20):
            x = x @ x.T
        return x

    assert ck.explain(ck.fuse(chain), normal(64, 64)).workspace_bytes == 2 * 64 * 64 * 4


def test_a_long_formula_is_cut(either):
    def long(x):
        for _ in range(300):
            x = np.minimum(x * 1.01, 2) + 0.01
        return x

    assert 1 < len(kernels(long, C)) < 5
    check(long, C)
    check(lambda *arrays: sum(arrays[1:], arrays[0]), *normal(50, 7))


def standardise_in_place(x, axis):
    x -= x.mean(axis, keepdims=True)
    x /= np.sqrt((x * x).sum(axis, keepdims=True))
    return x.max(axis)


def early_result(x, axis):
    x *= 2
    return x.sum(axis), np.max(x, axis)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("function", [softmax, standardise_in_place, early_result])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((70, 3), 1, "f4"), ((3, 1031), 1, "f2"), ((2, 20001), 1, "f4"), ((700, 24), 0, "f8"), ((5, 9, 8), (0, 2), "f4")],
)
def test_rows_of_any_kind(target, function, shape, axis, dtype):
    check(function, normal(*shape, dtype=dtype), axis)


@pytest.mark.full
@pytest.mark.parametrize(("function", "axis"), [(softmax, 1), (softmax, 0), (lambda x, axis: (2 * x, x.sum(axis)), 1)])
def test_every_instance_of_the_row_kernel(lean, function, axis):
    x = normal(7, 4099) if axis else normal(900, 12)
    argument, expected = ck.DeviceRows.make_argument(function, ck.asarray(x), axis), function(x.astype("f8"), axis)
    able = [op for op in ck.DeviceRows.instances() if op.is_supported_argument(argument)]
    assert len(able) > 2
    for op in able:
        for out in argument.call.outs:
            out[...] = np.nan
        op.run(argument)
        for out, value in zip(argument.call.outs, expected if isinstance(expected, tuple) else [expected], strict=True):
            np.testing.assert_allclose(ck.asnumpy(out), value, rtol=1e-4, atol=1e-7)


def heat(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])


def box_filter(u, _):
    return sum(u[i : i + len(u) - 2, j : j + u.shape[1] - 2] for i in range(3) for j in range(3)) / 9


def relax(u, _):
    new = u.copy()
    new[1:-1, 3:] = u[2:, :-3] - u[:-2, 1:-2] * np.arange(3, u.shape[1], like=u).astype(u.dtype)
    return new


@pytest.mark.sampled(2)
@pytest.mark.parametrize("function", [heat, box_filter, relax])
@pytest.mark.parametrize(("shape", "dtype"), [((23, 64), "f4"), ((10, 37), "f4"), ((9, 48), "f2"), ((3, 18, 2), "f8")])
def test_stencils(either, function, shape, dtype):
    if function is not relax or len(shape) == 2:
        check(function, normal(*shape, dtype=dtype), 3)


def insulated(u, steps):
    for _ in range(steps):
        heat(u, 2)
        u[0] = u[1]
        heat(u[1:], 1)


def with_history(u, steps):
    v, history = u * 2, []
    for _ in range(steps):
        history += [u.copy(), v[::-1] + 1]
        heat(u, 1)
        heat(v, 1)
    return *history, v


@pytest.mark.parametrize("steps", [2, 3])
@pytest.mark.parametrize("function", [heat, insulated, with_history])
def test_a_stencil_that_alternates_between_two_buffers(either, function, steps):
    check(function, normal(23, 32), steps)


def test_a_step_of_a_stencil_passes_over_memory_once(emulator):
    u = np.zeros((256, 256), "f4")
    steps = ck.explain(ck.fuse(heat), u, 20).kernels
    assert sum(x.bytes_read + x.bytes_written for x in steps) < 20 * 2 * u.nbytes
    assert ["shifted" in x.instance for x in steps] == [False] * 2 + [True] * 20


def test_views_compose_as_numpys_do():
    random, memory = np.random.default_rng(0), np.arange(24 * 4)
    changes = [np.transpose, np.flip, lambda x: x[1:], lambda x: x[..., ::2], lambda x: x[None], lambda x: x[..., :-1]]

    def random_view(layout):
        for change in random.choice(changes, 2):
            layout = layout.viewed(change)
        return layout

    def read(x):
        return memory[x.offset + sum(map(np.multiply, np.indices(x.shape), x.strides))]

    composed = 0
    for _ in range(500):
        other = random_view(Layout.packed((4, 6, 4)))
        view = random_view(Layout.packed((other.size,) if random.random() < 0.3 else other.shape[::-1]))
        if view.size and (layout := view.through(Layout.packed(other.shape), other)):
            np.testing.assert_array_equal(read(layout), read(other).ravel()[read(view)])
            composed += 1
        assert view.overlaps(other) == bool(np.intersect1d(read(view), read(other)).size)
    assert composed > 30


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_mean_and_a_variance_share_their_first_stage(either, dtype):
    def statistics(x):
        return x.mean(1), x.var(1), x.std(1, ddof=1)

    x = normal(300, 72, dtype=dtype) + np.dtype(dtype).type(200)
    (kernel,) = ck.explain(ck.fuse(statistics), ck.asarray(x)).kernels
    assert kernel.problem.lower().count("mean") == 3
    check(statistics, x)

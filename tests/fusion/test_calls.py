"""Writes, arguments, the cache of traces, errors, and the tools that take a fused function."""

import collections
import dataclasses
import itertools
import math
import pickle
import random

import numpy as np
import pytest

import ckcupy as ck
from ckcupy.fusion import call, fused
from ckcupy.fusion.tracing.recorder import MAX_OPERATIONS
from tests.fusion.support import check
from tests.support import ar, assert_equal, place, sample


def ones(*shape):
    return ck.asarray(np.ones(shape, "f4"))


@pytest.fixture
def traces(monkeypatch):
    """A list that grows whenever a function is traced."""
    made, trace = [], call.trace
    monkeypatch.setattr(call, "trace", lambda *args, **options: made.append(None) or trace(*args, **options))
    fused._traces.clear()
    return made


def shift(x):
    x[1:] = x[:-1] + 1


def read_then_overwrite(x):
    t = x * 2
    x[...] = 0
    return t + x


def swap(x):
    x[0], x[1] = x[1], x[0]
    x[2:4], x[4:6] = x[4:6].copy(), x[2:4].copy()


def equal_but_apart(x):
    a, b, c = x * 2, x * 2, x * 2
    view = a[::2]
    view += 1
    return a, b, c, view


def scalar_is_replaced(x):
    total = before = x.sum()
    total += 1
    return total, before


def multiply_in_place(x):
    x = x.reshape(4, 4)
    x @= x
    x += x @ x.T


@pytest.mark.parametrize(
    "function", [shift, read_then_overwrite, swap, equal_but_apart, scalar_is_replaced, multiply_in_place]
)
def test_writes(either, function):
    check(function, ar(16, dtype="f4"))


def test_results_share_memory_as_numpys_do(either):
    a, b, c, view = ck.fuse(equal_but_apart)(ones(4))
    view[...], b[...] = 7, 9
    assert [ck.asnumpy(x).tolist() for x in (a, b, c)] == [[7, 2, 7, 2], [9] * 4, [2] * 4]
    same, part = ck.fuse(lambda x: (x, x[1:]))(x := ones(3))
    part[...] = 5
    assert same is x
    assert_equal(x, [1, 5, 5])


def test_arguments_that_overlap_in_some_calls(either):
    def function(x, y):
        x += 1
        y[...] = 2 * y
        return x - y

    fused_function, parts = ck.fuse(function), [slice(0, 8), slice(8, 16), slice(4, 12), slice(12, 4, -1)]
    for first, second in [(0, 1), (0, 0), (0, 2), (0, 1), (2, 1), (3, 2), (2, 0)]:
        host, x = ar(16, dtype="f4"), place(ar(16, dtype="f4"))
        assert_equal(
            fused_function(x[parts[first]], x[parts[second]]), function(host[parts[first]], host[parts[second]])
        )
        assert_equal(x, host)


def test_complex_arguments_are_written(either):
    def rotate(z, x):
        z *= np.exp(1j * x)
        z[0] = 2j
        z.imag[1] = x

    check(rotate, sample((3, 8), "f4").view("c8"), sample(4, "f4"))


def test_an_array_whose_elements_are_not_aligned(emulator):
    x = np.zeros(33, "u1")[1:].view("f4")
    ck.fuse(shift)(x)
    assert_equal(x, [0, *[1] * 7])


Pair = collections.namedtuple("Pair", "first second")


def test_containers(either, traces):
    @ck.fuse
    def step(state, pair, *, rate):
        state["w"] -= rate * pair.first
        state["t"] += 1
        state["history"].append(state["w"].sum())
        return {"pair": Pair(pair.second * state["t"], None), "names": ["w"]}

    w = ones(3)
    for t in 1, 5:
        state = {"w": w, "t": t, "history": []}
        result = step(state, Pair(ones(3), ones(2)), rate=0.25 * t)
        assert (state["t"], state["w"] is w, result["names"]) == (t + 1, True, ["w"])
        assert_equal(result["pair"].first, t + 1)
    assert_equal(state["history"][0], -1.5)
    assert len(traces) == 1


@dataclasses.dataclass
class Layer:
    weight: object
    calls: int = 0
    shift = 1

    def scaled(self, x):
        return x * self.weight + self.shift

    @ck.fuse(kernel_name="forward")
    def __call__(self, x):
        self.calls += 1
        self.weight = self.weight * 2
        return self.scaled(x)


def test_a_method(either, traces, monkeypatch):
    layer = Layer(ones(2))
    assert [ck.asnumpy(layer(ones(2)))[0] for _ in range(2)] == [3, 5]
    assert (layer.calls, len(traces)) == (2, 1)
    monkeypatch.setattr(Layer, "shift", 100)
    assert_equal(layer(ones(2)), 108)
    assert str(ck.explain(layer.__call__, ones(2))).startswith("forward: 1 kernel")


def test_a_scalar_is_a_run_time_value_unless_its_value_is_needed(either, traces):
    @ck.fuse
    def function(x, rate, t, count):
        return x[:count] * (rate / (1 - 0.5**t) if t > 0 else 0)

    for arguments, value, traced in [
        ((1.0, 1, 2), 2, 1),
        ((3.0, 2, 2), 4, 1),
        ((3.0, 0, 2), 0, 2),
        ((1.0, 1, 3), 2, 3),
    ]:
        assert ck.asnumpy(function(ones(4), *arguments)).tolist() == [value] * arguments[2]
        assert len(traces) == traced


def test_a_scalar_is_checked_in_every_call(either):
    add, power, x = ck.fuse(lambda x, n: x + n), ck.fuse(lambda x, n: x**n), place(np.array([2], "u1"))
    assert_equal(add(x, 255), 1)
    with pytest.raises(OverflowError, match="256 out of bounds for uint8"):
        add(x, 256)
    assert_equal(power(x, 3), 8)
    with pytest.raises(ValueError, match="negative integer powers"):
        power(x, -1)


def test_nothing_that_changes_gives_a_stale_result(either):
    factor, table, settings, generator = 2, ones(2), dataclasses.make_dataclass("Settings", ["k"])(1), random.Random(0)
    by_closure, by_array = ck.fuse(lambda x: x * factor), ck.fuse(lambda x: x + 2 * table)
    by_object, by_chance = ck.fuse(lambda x, s: x * s.k), ck.fuse(lambda x, r: x * r.random())
    drawn = set()
    for factor in 2, 3:
        table[...], settings.k = factor, factor
        assert_equal(by_closure(ones(2)), factor)
        assert_equal(by_array(ones(2)), 1 + 2 * factor)
        assert_equal(by_object(ones(2), settings), factor)
        drawn.add(float(by_chance(ones(2), generator)[0]))
    assert len(drawn) == 2


def test_numpys_own_helpers_are_traced_once(either, traces):
    @ck.fuse
    def function(x):
        with np.errstate(all="ignore"):
            x[np.diag_indices(2)] += 1
            return np.add.reduce(x)

    x = ones(2, 2)
    assert [ck.asnumpy(function(x)).tolist() for _ in range(2)] == [[3, 3], [4, 4]]
    assert len(traces) == 1
    assert not ck.explain(function, x).is_traced_at_every_call


def test_explain_says_that_a_global_array_has_the_function_traced_at_every_call(emulator):
    table = ones(2)
    explanation = ck.explain(ck.fuse(lambda x: x * table + table), ones(2))
    assert "traced at every call" in explanation.title
    assert explanation.kernels[0].bytes_read == 2 * table.nbytes


def test_an_array_of_the_functions_own_is_read_when_it_is_used(either):
    @ck.fuse
    def function(x):
        mask = np.zeros(2, "f4")
        before = x * mask
        mask[0] = 1
        return before + 2 * x * mask, mask

    for _ in range(2):
        result, mask = function(ones(2))
        assert_equal(result + mask, [3, 0])
        mask[...] = 9


def test_a_new_shape_compiles_nothing(either):
    @ck.fuse
    def function(x):
        centred = x - x.sum(1, keepdims=True) / x.shape[1]
        return centred * (1 / math.sqrt(x.shape[1])), x[1:] * len(x)

    function(ones(40, 64))
    loaded = len(either._kernels)
    for rows, columns in (41, 64), (77, 60), (30, 56):
        assert_equal(function(ones(rows, columns))[1], rows)
    assert len(either._kernels) == loaded


def test_the_cache_of_traces_is_bounded(emulator, traces, monkeypatch):
    monkeypatch.setattr(fused, "SIGNATURES_KEPT", 4)
    function = ck.fuse(lambda x, n: x[:n])
    for length in range(1, 9):
        for n in range(2 * fused.TRACES_KEPT):
            function(ones(length), n)
    assert [len(x) for x in fused._traces.values()] == [fused.TRACES_KEPT] * 4


def test_fused_functions_call_each_other_and_run_on_the_host(either, traces):
    inner = ck.fuse(lambda x: x + 1)
    outer = ck.fuse(lambda x: inner(inner(x)) * inner(2))
    for _ in range(2):
        assert_equal(outer(ones(2)), 9)
    assert (len(traces), len(ck.explain(outer, ones(2)).kernels)) == (1, 1)


def test_numpy_arrays_go_to_the_plain_function_unless_emulating():
    assert ck.fuse(np.sort)(np.array([2, 1])).tolist() == [1, 2]


@ck.fuse
def doubled(x):
    """Doubles."""
    return 2 * x


def test_it_looks_like_the_function():
    assert (doubled.__name__, doubled.__doc__, pickle.loads(pickle.dumps(doubled))) == ("doubled", "Doubles.", doubled)


ERRORS = {
    "np.sort(x)": "calls sort, which cannot be traced; do that outside",
    "np.fft.fft(x)": "calls fft",
    "x.sort()": r"uses \.sort",
    "1 if x.sum() > 0 else 0": "whether an array is true.*np.where",
    "math.exp(x[0])": "np.exp, not math.exp",
    "np.asarray(x)": "needs a real one",
    "x[x > 0]": "indexes by a mask",
    "np.pad(x, 1, 'mean')": "neither one constant nor the mode 'edge'",
    "np.gradient(x, edge_order=2)": "write it with slices",
    "np.linalg.matrix_power(np.outer(x, x), -1)": "inverts a matrix",
    "np.where(x)": "positions",
    "np.add(x, 1, out=np.zeros(3))": "not one of its arguments",
    "x.__setitem__([0, 0], 2)": "assigns through an array",
    "x.sum(nonsense=1)": "calls sum with nonsense=",
    "np.tan(x * 1j)": "tan to complex numbers",
    "x + 'text'": "only compute with numbers",
    "sum(x for _ in range(10**9))": f"more than {MAX_OPERATIONS:,} operations",
}


@pytest.mark.parametrize(("expression", "message"), ERRORS.items())
def test_an_error_names_the_line_and_nothing_is_written(either, expression, message):
    exec(f"def f(x):\n    x += 1\n    return {expression}", names := {"np": np, "math": math})
    with pytest.raises(ck.TraceError, match=rf"(?s){message}.*line 3"):
        ck.fuse(names["f"])(x := ones(3))
    assert_equal(x, 1)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x + x[:2], ValueError),
        (lambda x: x[3], IndexError),
        (lambda x: x.sum(1), np.exceptions.AxisError),
        (lambda x: x.reshape(2, -1), ValueError),
        (lambda x: x.astype("i4").__iadd__(x), TypeError),
        (lambda x: x[:0].max(), ValueError),
        (lambda x: x @ x[:2], ValueError),
        (lambda x: np.vdot(x, x[:1]), ValueError),
        (lambda x: np.average(np.outer(x, x), weights=x), TypeError),
        (lambda x: np.average(np.outer(x, x), 0, x[:2]), ValueError),
        (lambda x: np.linalg.norm(x, "fro"), ValueError),
        (lambda x: np.linalg.multi_dot([x, x, x]), np.linalg.LinAlgError),
        (lambda x: np.pad(x, -1, "edge"), ValueError),
        (lambda x: np.gradient(x[:1]), ValueError),
        (lambda x: np.convolve(x, x[:0]), ValueError),
        (lambda x: np.block([[x], x]), ValueError),
        (lambda x: np.einsum("i,i->j", x + 1, x), ValueError),
        (lambda x: np.broadcast_to(x, (2, 3)).fill(0), ValueError),
    ],
)
def test_a_mistake_gets_numpys_kind_of_error(emulator, function, error):
    for each in function, ck.fuse(function):
        with pytest.raises(error):
            each(ones(3))


def test_a_value_cannot_be_kept_past_its_trace(emulator):
    kept = []
    ck.fuse(lambda x: kept.append(x))(ones(2))
    with pytest.raises(ck.TraceError, match="kept from inside"):
        kept[0] + 1


def test_a_write_to_memory_that_is_also_a_global_is_refused(either):
    x = ones(2)
    with pytest.raises(ck.TraceError, match="as a global"):
        ck.fuse(lambda y: y.__iadd__(1) + x)(x)


def layer(x, w):
    h = np.maximum(x @ w, 0)
    x[:] = 0
    return h / h.sum(axis=1, keepdims=True) if len(x) < 99 else "<b>"


def test_explain(emulator):
    explanation = ck.explain(ck.fuse(layer), ones(8, 16), ones(16, 4))
    gemm, *others = explanation.kernels
    assert ([x.text.strip() for x in gemm.lines], gemm.bytes_read) == (["h = np.maximum(x @ w, 0)"], 4 * (128 + 64))
    assert sorted(x.bytes_written for x in others) == [4 * 32, 4 * 128]
    assert gemm.instance in str(explanation)
    assert "&lt;b&gt;" in explanation._repr_html_()
    assert "maximum(t3, 0)" in explanation.steps["trace"]
    assert all(explanation.steps.values())


def test_time_and_tune(lean, store):
    x, w, function = ones(8, 16), ones(16, 4), ck.fuse(layer)
    tunings = ck.tune(function, x, w)
    assert_equal(x, 1)
    assert [x.best for x in tunings] == [x.instance for x in ck.explain(function, x, w).kernels]
    assert len(list(store.iterdir())) == 3
    assert not any(x.wrong_elements for tuning in tunings for x in tuning.measurements)
    assert_equal(function(x, w), 0.25)
    assert ck.time(function, x, w, config=ck.StreamConfig(warmup=0, repeat=1)) > 0


def test_a_graph(gpu):
    cupy = gpu.xp
    function, x = ck.fuse(lambda x: (x @ x.T * np.arange(64, dtype="f4")).cumsum(0)[-1]), ones(64, 8)
    function(x)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = function(x)
        graph = stream.end_capture()
        function.clear_cache()
        for value in 2, 3:
            x.fill(value)
            others = [cupy.full(size, 7, "f4") for size in (64, 64 * 64)]
            graph.launch(stream)
            stream.synchronize()
            assert_equal(result, 64 * 8 * value**2 * np.arange(64))
            assert all((other == 7).all() for other in others)


def test_warm_calls_that_differ_in_one_way_at_a_time(either):
    """Each call is made twice, so that the second takes the fast path and the next could be mistaken for it."""
    slope = 2.0

    def function(x, y, shift):
        return x * slope + y + shift

    fused, values = ck.fuse(function), np.arange(80, dtype="f4")
    whole = ck.asarray(values)
    views = [
        lambda a: a[:16].reshape(4, 4),
        lambda a: a[1:17].reshape(4, 4),
        lambda a: a[:16].reshape(4, 4).T,
        lambda a: a[:32].reshape(8, 4),
        lambda a: a[:16].reshape(4, 4).view("i4"),
    ]
    for view, shift, slope in itertools.product(views, [1, 3, 0.5], [2.0, -1.0]):  # noqa: B007
        for _ in range(2):
            result, expected = fused(view(whole), whole[4:8], shift), function(view(values), values[4:8], shift)
            assert result.dtype == expected.dtype
            assert_equal(result, expected)


def test_a_warm_call_that_writes_sees_a_new_overlap(either):
    @ck.fuse
    def write_then_read(x, y):
        x += 1
        return y * 2

    x, y = (ck.asarray(np.zeros(4, "f4")) for _ in "xy")
    for _ in range(2):
        assert_equal(write_then_read(x, y), [0] * 4)
    assert_equal(write_then_read(x, x), [6] * 4)


def test_a_view_that_moves_through_another_argument_is_not_traced_at_each_place(either, traces):
    scores = ck.fuse(lambda query, cache: (cache * query).sum(1))
    cache = place(values := ar(8, 16, dtype="f4"))
    for row in range(8):
        assert_equal(scores(cache[row], cache), values @ values[row])
    assert len(traces) == 2


def test_a_function_that_only_sometimes_writes_still_sees_overlaps(either):
    @ck.fuse
    def add(to, source, in_place):
        return np.add(to, source, out=to if in_place > 0 else None)

    x = place(values := ar(32, dtype="f4"))
    for in_place, start in (0, 4), (0, 8), (0, 12), (1, 4), (1, 8):
        result = add(x[start : start + 16], x[:16], in_place)
        assert_equal(result, add.__wrapped__(values[start : start + 16], values[:16], in_place))
    assert_equal(x, values)

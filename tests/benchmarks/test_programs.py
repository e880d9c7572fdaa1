"""The whole programs of docs/examples, by the wall clock, beside the same in CuPy, PyTorch and torch.compile."""

import functools

import cupy
import pytest

import ckcupy as ck
from tests import gpt2
from tests.benchmarks import filter_peers, fused_peers, torch_gpt2
from tests.benchmarks.data import example, normal
from tests.benchmarks.peers import (
    HAS_TORCH,
    MODES,
    as_float64,
    as_graph,
    in_every_mode,
    on_cupy,
    on_torch,
    torch_module,
)
from tests.benchmarks.racing import GraphContender, ProgramContender
from tests.benchmarks.search_peers import nearest_in_cupy, nearest_in_torch, rbf_in_cupy, rbf_in_torch

BATCH, PROMPT, STEPS = 8, 1024, 32
CAPACITY = PROMPT + STEPS
NETWORK_TOLERANCE = 4e-3  # for results that have been rounded to float16 some eighty times


def race_by_the_clock(race, contenders, **options):
    timed = {name: x and ProgramContender(x.calls) for name, x in contenders.items()}
    race(timed.pop("ckcupy"), timed, **options)


def race_program(race, sets, in_ckcupy, in_cupy, in_torch, *, bar, autotunes=True, weights=()):
    """A program is judged by its first result, against the CuPy program's in float64. PyTorch's takes `weights` too."""
    peers = in_every_mode(in_torch, [(*inputs, *weights) for inputs in sets], autotunes=autotunes)
    expected = in_cupy(*map(as_float64, sets[0]))
    contenders = {"ckcupy": on_cupy(in_ckcupy, sets), "CuPy": on_cupy(in_cupy, sets), **peers}
    race_by_the_clock(race, contenders, expected=expected[0] if isinstance(expected, tuple) else expected, bar=bar)


@pytest.fixture(params=["port", "fused"])
def written(request):
    """Returns a program in one of its two forms: ported by hand, which has a bar, or plain NumPy under `ck.fuse`."""
    is_port = request.param == "port"
    return lambda name, bar: (example(name), bar) if is_port else (example(name, "plain_numpy"), None)


def test_pca(race, written):
    """Neighbouring variances are close, so float32 determines them but not their directions. Only they are compared."""
    components, (pca, bar) = 32, written("pca", 1.6)
    sets = [(normal((500000, 512), "f4") * cupy.linspace(4, 0.1, 512, dtype="f4") + 3,)]

    def in_cupy(x):
        centred = x - x.mean(0)
        variances, directions = cupy.linalg.eigh(centred.T @ centred / (len(x) - 1))
        return variances[-components:], centred @ directions[:, -components:]

    def in_torch(torch, x):
        centred = x - x.mean(0)
        variances, directions = torch.linalg.eigh(centred.T @ centred / (len(x) - 1))
        return variances[-components:], centred @ directions[:, -components:]

    def in_ckcupy(x):
        coordinates, variances = pca(x, components)
        return variances[::-1], coordinates

    race_program(race, sets, in_ckcupy, in_cupy, in_torch, bar=bar, autotunes=False)


def test_kmeans(race, written):
    """The points lie in clusters that are far apart, so that rounding changes no label."""
    rounds, count = 10, 1024
    x = normal((count, 128), "f4", 4)[cupy.arange(10**6) % count] + normal((10**6, 128), "f4")
    sets = [
        (x[cupy.concatenate([cupy.arange(count), count + cupy.random.permutation(10**6 - count)])], x[:count].copy())
    ]

    def in_cupy(x, centres):
        for _ in range(rounds):
            labels = nearest_in_cupy(x, centres)[1][:, 0]
            cupy.add.at(totals := cupy.zeros_like(centres), labels, x)
            cupy.add.at(sizes := cupy.zeros((count, 1), x.dtype), labels, 1)
            centres = cupy.where(sizes > 0, totals / sizes, centres)
        return centres

    def in_torch(torch, x, centres):
        for _ in range(rounds):
            labels = nearest_in_torch(torch, x, centres)[1][:, 0]
            totals = torch.zeros_like(centres).index_add_(0, labels, x)
            sizes = x.new_zeros(count, 1).index_add_(0, labels, x.new_ones(len(x), 1))
            centres = torch.where(sizes > 0, totals / sizes, centres)
        return centres

    kmeans, bar = written("kmeans", 2.2)
    race_program(race, sets, functools.partial(kmeans, rounds=rounds), in_cupy, in_torch, bar=bar)


def test_neighbours(race):
    sets = [(normal((10**4, 128), "f4"), normal((200000, 128), "f4"))]
    functions = functools.partial(ck.nearest, metric="sqeuclidean"), nearest_in_cupy, nearest_in_torch
    race_program(race, sets, *(functools.partial(function, k=10) for function in functions), bar=4)


def test_rbf(race, written):
    sets, (rbf, bar) = [(normal((32768, 16), "f4"), normal(32768, "f4"))], written("rbf", 3)
    race_program(race, sets, *(functools.partial(x, gamma=1 / 16) for x in (rbf, rbf_in_cupy, rbf_in_torch)), bar=bar)


def test_edges(race):
    functions = (functools.partial(x, sigma=2.0) for x in (example("edges"), filter_peers.edges_in_cupy))
    sets, weights = [(normal((4096, 4096), "f4"),)], (filter_peers.bell(2.0), filter_peers.sobel_pair())
    race_program(race, sets, *functions, filter_peers.edges_in_torch, bar=5, weights=weights)


def own_copy(*arrays):
    """Returns a set of inputs for a contender that writes to them."""
    return [[x.copy() for x in arrays]]


def test_training(race):
    """All take the same step again and again, so that `torch.compile` may treat its number as a constant."""
    batch, width, training = 4096, 2048, example("training")
    values = [normal((width, width), "f4", width**-0.5), normal(width, "f4", 0.1)]
    state = [x.copy() if part == 0 else cupy.zeros_like(x) for _ in range(3) for x in values for part in range(3)]
    arrays = [normal((batch, width), "f4"), normal((batch, width), "f4"), *state]

    def on_flat_arguments(function):
        return lambda x, y, *state: function(x, y, fused_peers.as_layers(state), 1e-3, 1)

    def in_torch(torch, x, y, *state):
        return fused_peers.training_in_torch(torch, x, y, fused_peers.as_layers(state), 1e-3, 1)

    expected = on_flat_arguments(training.__wrapped__)(*map(as_float64, arrays))
    contenders = {
        "ckcupy": on_cupy(on_flat_arguments(training), own_copy(*arrays)),
        "CuPy": on_cupy(on_flat_arguments(fused_peers.training_in_cupy), own_copy(*arrays)),
        **{name: on_torch(in_torch, own_copy(*arrays), **mode) for name, mode in MODES.items()},
    }
    race_by_the_clock(race, contenders, expected=expected, bar=1.7)


def test_heat(race):
    """PyTorch compiles one step, and calls it for each. Those calls are also replayed as one graph."""
    heat, u, rate, steps = example("heat"), normal((4096, 4096), "f4"), 0.2, 50

    def in_torch(mode):
        if not (one := on_torch(fused_peers.heat_step_in_torch, own_copy(u), **mode)):
            return None
        step, inputs = one.calls[0].func, [one.calls[0].args]
        return on_cupy(lambda u: functools.reduce(step, [rate] * steps, u), inputs)

    contenders = {
        "ckcupy": on_cupy(lambda u: heat(u, rate, steps), own_copy(u)),
        "CuPy": on_cupy(lambda u: fused_peers.heat_in_cupy(u, rate, steps), own_copy(u)),
        **{name: in_torch(mode) for name, mode in MODES.items()},
        **{f"{name}, as a graph": as_graph(in_torch(mode)) for name, mode in MODES.items() if mode},
    }
    race_by_the_clock(race, contenders, expected=heat.__wrapped__(as_float64(u), rate, steps), bar=1.2)


@pytest.fixture(scope="module")
def gpt2_models():
    """Returns the weights, and the models that have them. Their positions go on past the 1,024 of the public ones."""
    weights, sizes = gpt2.random_weights(12, 768, 50257, CAPACITY), (BATCH, CAPACITY)
    models = {
        "PyTorch": torch_gpt2.GPT2(weights, *sizes),
        "torch.compile": torch_gpt2.GPT2(weights, *sizes, lambda x: torch_module().compile(x, dynamic=False)),
    }
    return weights, gpt2.GPT2(weights, *sizes), models


@pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")
@pytest.mark.parametrize(("phase", "bar"), [("prefill", 1.2), ("decoding", 1.5), ("graph", None)])
def test_gpt2(race, gpt2_models, phase, bar):
    """Rounding may change a greedy choice, so each run is judged by the logits of its first pass."""
    weights, ours, models = gpt2_models
    texts = cupy.random.randint(0, 50257, (BATCH, PROMPT + 1), "i8")
    sets, length = [(texts[:, :PROMPT].copy(), texts[:, PROMPT:].copy())], PROMPT + (phase != "prefill")

    def prefill(model, prompts, _):
        return model(prompts, 0)

    def decode(model, _, tokens):
        logits = model(tokens, PROMPT)
        list(model.generate(logits.argmax(1)[:, None], STEPS - 1, PROMPT + 1))
        return logits

    def contenders(run):
        peers = {name: on_torch(lambda _, *x, model=model: run(model, *x), sets) for name, model in models.items()}
        return {"ckcupy": on_cupy(lambda *x: run(ours, *x), sets), **peers}

    for contender in contenders(prefill).values():
        contender.calls[0]()
    kind = GraphContender if phase == "graph" else ProgramContender
    timed = {name: kind(x.calls) for name, x in contenders(prefill if phase == "prefill" else decode).items()}
    expected = cupy.stack([gpt2.exact_logits(weights, text[:length], cupy) for text in texts])
    race(timed.pop("ckcupy"), timed, expected=expected, bar=bar, tolerance=NETWORK_TOLERANCE)

"""The whole programs of docs/examples, by the wall clock, beside the same in CuPy, PyTorch and torch.compile."""

import runpy

import cupy
import pytest

from tests import gpt2
from tests.benchmarks import torch_gpt2
from tests.benchmarks.data import normal
from tests.benchmarks.peers import HAS_TORCH, as_float64, on_cupy, on_torch, torch_module
from tests.benchmarks.racing import GraphContender, ProgramContender
from tests.support import ROOT

BATCH, PROMPT, STEPS = 8, 1024, 32
CAPACITY = PROMPT + STEPS
NETWORK_TOLERANCE = 4e-3  # for results that have been rounded to float16 some eighty times


def example(name):
    return runpy.run_path(str(ROOT / f"docs/examples/{name}.py"))[name]


def by_wall_clock(contender):
    return contender and ProgramContender(contender.calls)


def test_pca(race):
    """Neighbouring variances are close, so float32 determines them but not their directions. Only they are compared."""
    components, pca = 32, example("pca")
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

    peers = {
        "CuPy": on_cupy(in_cupy, sets),
        "PyTorch": on_torch(in_torch, sets),
        "torch.compile": on_torch(in_torch, sets, compiled=True),
    }
    peers = {name: by_wall_clock(peer) for name, peer in peers.items()}
    race(by_wall_clock(on_cupy(in_ckcupy, sets)), peers, expected=in_cupy(as_float64(sets[0][0]))[0], bar=1.6)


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

"""The whole programs of docs/examples, by the wall clock, beside the same in CuPy, PyTorch and torch.compile."""

import runpy

import cupy

from tests.benchmarks.data import normal
from tests.benchmarks.peers import as_float64, on_cupy, on_torch
from tests.benchmarks.racing import ProgramContender
from tests.support import ROOT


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

"""`einsum` against CuPy's and PyTorch's."""

import functools
import math

import cupy
import pytest

import ckcupy as ck
from tests.benchmarks.data import normal
from tests.benchmarks.peers import as_float64, on_cupy, on_torch
from tests.benchmarks.racing import rotation

DTYPES = "f2", "f4", "f8"
CASES = {  # each has its subscripts, the lengths that are not 64, and its bar in each type
    "merged": ("abcd,cdef->abef", {}, (0.97, 2.2, 0.9)),
    "interleaved": ("abcd,aebf->dfce", {}, (1.4, 2.0, 0.95)),
    "scores": ("bhqd,bhkd->bhqk", {"b": 16, "h": 16, "q": 1024, "k": 1024}, (0.95, 1.6, 0.9)),
    "mttkrp": ("ijk,jr,kr->ir", {"i": 512, "j": 512, "k": 512}, (1.0, 1.2, 0.9)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_einsum(race, case, dtype):
    subscripts, lengths, bars = CASES[case]
    inputs, output = subscripts.split("->")
    shapes = [[lengths.get(index, 64) for index in indices] for indices in inputs.split(",")]
    terms = math.prod(lengths.get(index, 64) for index in set(inputs) - {",", *output})
    sets = rotation(lambda: tuple(normal(shape, dtype, terms ** (-0.5 / len(shapes))) for shape in shapes))
    in_cupy = functools.partial(cupy.einsum, subscripts, optimize=True)
    peers = {
        "CuPy": on_cupy(in_cupy, sets, can_be_captured=False),
        "PyTorch": on_torch(lambda torch, *operands: torch.einsum(subscripts, *operands), sets),
    }
    ours = on_cupy(functools.partial(ck.einsum, subscripts), sets)
    race(ours, peers, expected=in_cupy(*map(as_float64, sets[0])), bar=bars[DTYPES.index(dtype)])

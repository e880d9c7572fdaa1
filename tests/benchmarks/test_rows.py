"""Softmax and the norms."""

import cupy
import pytest

import ckcupy as ck
from tests.benchmarks.ceilings import ceiling
from tests.benchmarks.data import label, normal
from tests.benchmarks.peers import HAS_TORCH, as_float64, on_cupy, on_torch
from tests.benchmarks.racing import rotation

OPERANDS = {"softmax": 0, "layer_norm": 2, "rms_norm": 1}
LONG_ROW_BARS = {(32768, 4096): 0.9, (2048, 131072): 0.8}


def inputs(op, shape):
    return rotation(lambda: (normal(shape), *(normal(shape[1]) for _ in range(OPERANDS[op]))))


def expected(op, x, weight=1, bias=0):
    if op == "softmax":
        return (powers := cupy.exp(x)) / powers.sum(1, keepdims=True)
    x, eps = (x - x.mean(1, keepdims=True), 1e-5) if op == "layer_norm" else (x, 1e-6)
    return x / cupy.sqrt((x * x).mean(1, keepdims=True) + eps) * weight + bias


@pytest.mark.parametrize("op", OPERANDS)
@pytest.mark.parametrize("shape", LONG_ROW_BARS, ids=label)
def test_long_rows(race, op, shape):
    """The reference is rounded once: a long row's softmax is subnormal in f16, so even that errs by over 1e-3."""
    sets = inputs(op, shape)
    rounded = as_float64(expected(op, *map(as_float64, sets[0])).astype("f2"))
    peers = {"copy ceiling": ceiling("copy", sets)}
    race(on_cupy(getattr(ck, op), sets), peers, expected=rounded, bar=LONG_ROW_BARS[shape])


@pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")
@pytest.mark.parametrize(
    ("op", "shape", "bar"), [*((op, (2**20, 128), 0.97) for op in OPERANDS), ("softmax", (541200, 31), None)], ids=label
)
def test_short_rows(race, op, shape, bar):
    def in_torch(torch, x, *affine):
        return getattr(torch.nn.functional, op)(x, -1 if op == "softmax" else x.shape[1:], *affine)

    sets = inputs(op, shape)
    peers = {"PyTorch": on_torch(in_torch, sets), "torch.compile": on_torch(in_torch, sets, compiled=True)}
    race(on_cupy(getattr(ck, op), sets), peers, expected=expected(op, *map(as_float64, sets[0])), bar=bar)

"""The filters of a 4096² float32 image, against CuPy's own and against PyTorch's convolution."""

import functools

import pytest
from cupyx.scipy import ndimage

import ckcupy as ck
from tests.benchmarks.data import normal
from tests.benchmarks.filter_peers import correlate_in_torch, gaussian_in_torch
from tests.benchmarks.peers import as_float64, in_both_modes, on_cupy, on_torch
from tests.benchmarks.racing import rotation

IMAGE = 4096, 4096


def race_filter(race, sets, name, in_torch, bar, **options):
    ours, theirs = (functools.partial(getattr(module, name), **options) for module in (ck.ndimage, ndimage))
    in_torch = functools.partial(in_torch, **options)
    peers = {
        "CuPy": on_cupy(theirs, sets),
        "PyTorch": on_torch(in_torch, sets),
        **in_both_modes(in_torch, sets),
    }
    race(on_cupy(ours, sets), peers, expected=theirs(*map(as_float64, sets[0])), bar=bar)


@pytest.mark.parametrize(("taps", "bar"), [(5, 5), (15, 8)])
def test_correlate(race, taps, bar):
    sets = rotation(lambda: (normal(IMAGE, "f4"), normal((taps, taps), "f4")))
    race_filter(race, sets, "correlate", lambda torch, x, w: correlate_in_torch(torch, x, w[None])[0], bar)


def test_gaussian_filter(race):
    race_filter(race, rotation(lambda: (normal(IMAGE, "f4"),)), "gaussian_filter", gaussian_in_torch, 8, sigma=2.0)

"""The filters of a 4096² float32 image, against CuPy's own and against PyTorch's convolution."""

import functools

import pytest
from cupyx.scipy import ndimage

import ckcupy as ck
from tests.benchmarks.data import normal
from tests.benchmarks.filter_peers import bell, correlate_in_torch, gaussian_in_torch
from tests.benchmarks.peers import as_float64, in_every_mode, on_cupy
from tests.benchmarks.racing import rotation

IMAGE = 4096, 4096


def race_filter(race, sets, name, in_torch, bar, weights=(), **options):
    """PyTorch's function takes the `weights` after the inputs, where the others take the `options`."""
    ours, theirs = (functools.partial(getattr(module, name), **options) for module in (ck.ndimage, ndimage))
    with_weights = [(*inputs, *weights) for inputs in sets]
    peers = {
        "CuPy": on_cupy(theirs, sets, can_be_captured=False),
        **in_every_mode(in_torch, with_weights, autotunes=False),
    }
    race(on_cupy(ours, sets), peers, expected=theirs(*map(as_float64, sets[0])), bar=bar)


@pytest.mark.parametrize(("taps", "bar"), [(5, 5), (15, 8)])
def test_correlate(race, taps, bar):
    sets = rotation(lambda: (normal(IMAGE, "f4"), normal((taps, taps), "f4")))
    race_filter(race, sets, "correlate", correlate_in_torch, bar)


def test_gaussian_filter(race):
    sets = rotation(lambda: (normal(IMAGE, "f4"),))
    race_filter(race, sets, "gaussian_filter", gaussian_in_torch, 8, [bell(2.0)], sigma=2.0)

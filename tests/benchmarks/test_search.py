"""Nearest neighbours, distances, top-k, scans, and the reductions that came with them."""

import functools

import cupy
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16
from tests.benchmarks.data import example, label, normal
from tests.benchmarks.peers import HAS_TORCH, as_float64, in_every_mode, on_cupy, on_torch, torch_module
from tests.benchmarks.racing import rotation
from tests.benchmarks.search_peers import nearest_in_cupy, nearest_in_torch, rbf_in_cupy, rbf_in_torch

pytestmark = pytest.mark.skipif(not HAS_TORCH, reason="PyTorch gives the answers in float64")


def race_all(race, sets, ours, in_torch, in_cupy=None, *, bar, has_product=False):
    """Where a formula follows a product, torch.compile also runs with max-autotune, which can fuse the two."""
    peers = {
        "CuPy": in_cupy and on_cupy(in_cupy, sets, can_be_captured=False),
        **in_every_mode(in_torch, sets, autotunes=has_product),
    }
    wide = [x if x.dtype.kind == "i" else as_float64(x) for x in sets[0]]
    expected = on_torch(in_torch, [wide]).calls[0]()
    expected = as_float64(expected[0] if isinstance(expected, tuple) else expected)
    torch_module().cuda.empty_cache()
    race(on_cupy(ours, sets), peers, expected=expected, bar=bar)


@pytest.mark.parametrize(
    ("sizes", "k", "dtype", "bar"),
    [
        ((2**20, 1024, 64), None, "f2", 3.0),
        ((2**20, 1024, 64), None, "f4", 2.8),
        ((10**4, 10**6, 128), 10, "f2", 8),
        ((10**4, 10**6, 128), 10, "f4", 5),
        ((100, 10**6, 128), 10, "f4", 2),
    ],
    ids=label,
)
def test_nearest(race, sizes, k, dtype, bar):
    sets = rotation(lambda: tuple(normal((count, sizes[2]), dtype) for count in sizes[:2]))
    functions = functools.partial(ck.nearest, metric="sqeuclidean"), nearest_in_torch, nearest_in_cupy
    race_all(race, sets, *(functools.partial(function, k=k) for function in functions), bar=bar, has_product=True)


def test_kernel_sum(race):
    sets = [(normal((32768, 16), "f4"), normal(32768, "f4"))]
    functions = example("rbf"), rbf_in_torch, rbf_in_cupy
    race_all(
        race, sets, *(functools.partial(function, gamma=1 / 16) for function in functions), bar=3.0, has_product=True
    )


def test_cdist(race):
    def in_torch(torch, x, y):
        return torch.addmm((y * y).sum(1), x, y.T, alpha=-2).add_((x * x).sum(1, keepdim=True)).clamp_min_(0).sqrt_()

    @cupy.fuse()
    def distance(product, x_square, y_square):
        return cupy.sqrt(cupy.maximum(x_square + y_square - 2 * product, 0))

    def in_cupy(x, y):
        return distance(x @ y.T, (x * x).sum(1, keepdims=True), (y * y).sum(1))

    sets = rotation(lambda: tuple(normal((16384, 128), "f4") for _ in "xy"))
    race_all(race, sets, ck.cdist, in_torch, in_cupy, bar=3.0, has_product=True)


@pytest.mark.parametrize(("shape", "k", "bar"), [((4096, 50257), 50, 5), ((64, 2**20), 1024, 3)], ids=label)
def test_topk(race, shape, k, bar):
    race_all(race, [(normal(shape, "f4"),)], lambda x: ck.topk(x, k), lambda _, x: x.topk(k), bar=bar)


@pytest.mark.parametrize(
    ("shape", "axis", "bar"), [((2**28,), 0, 1.1), ((16384, 16384), 0, 1.3), ((16384, 16384), 1, 1.15)], ids=label
)
def test_cumsum(race, shape, axis, bar):
    sets = [(normal(shape, "f4"),)]
    race_all(race, sets, lambda x: ck.cumsum(x, axis), lambda _, x: x.cumsum(axis), lambda x: x.cumsum(axis), bar=bar)


def test_logsumexp(race):
    race_all(
        race, [(normal((8192, 128256), BF16),)], lambda x: ck.logsumexp(x, 1), lambda _, x: x.logsumexp(1), bar=2.0
    )


@pytest.mark.parametrize(("share", "bar"), [(0, 2.5), (0.9, None)], ids=["even", "skewed"])
def test_segment_sum(race, share, bar):
    """`share` of the rows have one label, and the other labels are drawn evenly."""

    def in_torch(torch, x, labels):
        return x.new_zeros(1024, 128).index_add_(0, labels, x)

    def in_cupy(x, labels):
        cupy.add.at(totals := cupy.zeros((1024, 128), x.dtype), labels, x)
        return totals

    labels = cupy.where(cupy.random.random(2**20) < share, 7, cupy.random.randint(0, 1024, 2**20, "i8"))
    race_all(
        race, [(normal((2**20, 128), "f4"), labels)], lambda *x: ck.segment_sum(*x, 1024), in_torch, in_cupy, bar=bar
    )


def test_group_norm(race):
    def in_torch(torch, x, *affine):
        functional = torch.nn.functional
        return functional.silu(functional.group_norm(x.permute(0, 3, 1, 2), 32, *affine)).permute(0, 2, 3, 1)

    sets = rotation(lambda: (normal((32, 64, 64, 320)), normal(320), normal(320)))
    race_all(
        race, sets, lambda x, *affine: ck.group_norm(x, 32, *affine, epilogue=ck.activations.silu), in_torch, bar=1.6
    )

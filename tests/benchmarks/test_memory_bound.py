"""Reductions, pooling and copies."""

import math

import cupy
import pytest

import ckcupy as ck
from tests.benchmarks.ceilings import ceiling
from tests.benchmarks.data import label, normal, shape_list
from tests.benchmarks.peers import HAS_TORCH, as_float64, on_cupy, on_torch
from tests.benchmarks.racing import rotation

_norm = cupy.ReductionKernel("T x", "T y", "float(x) * float(x)", "a + b", "y = sqrt(a)", "0", "two_norm", "float")


def in_cupy(name, x, axes):
    if name == "vector_norm":
        return _norm(x, axis=axes) if x.dtype == "f2" else cupy.sqrt(cupy.square(x).sum(axes))
    return getattr(cupy, name)(x, axes)


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "axes", "bar"),
    [
        ("vector_norm", "f2", (64, 320, 80, 4, 128), (3, 4), 1.25),
        ("sum", "f4", (2**28,), 0, 0.97),
        ("sum", "f4", (16384, 16384), 1, 0.97),
        ("sum", "f4", (16384, 16384), 0, 0.97),
        ("sum", "f4", (2**26, 3), 0, 1.2),
        ("sum", "f4", (2**26, 3), 1, 0.97),
        ("mean", "f2", (256, 56, 56, 256), (0, 1, 2), 0.97),
        ("max", "f2", (64, 4, 280, 4096), (0, 2), 0.97),
        ("argmax", "f2", (4096, 50257), 1, 1.7),
        ("argmax", "f4", (16384, 16384), 0, 1.0),
    ],
    ids=label,
)
def test_reduction(race, name, dtype, shape, axes, bar):
    def in_torch(torch, x):
        function = (
            torch.linalg.vector_norm if name == "vector_norm" else getattr(torch, {"max": "amax"}.get(name, name))
        )
        return function(x, dim=axes)

    sets = rotation(lambda: (normal(shape, dtype),))
    peers = {
        "CuPy": on_cupy(lambda x: in_cupy(name, x, axes), sets, is_checked=dtype == "f4"),  # its f16 sums stall
        "PyTorch": on_torch(in_torch, sets),
        "torch.compile": on_torch(in_torch, sets, compiled=True),
    }
    ours = on_cupy(lambda x: getattr(ck, name)(x, axis=axes), sets)
    race(ours, peers, expected=as_float64(in_cupy(name, as_float64(sets[0][0]), axes)), bar=bar)


@pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")
@pytest.mark.parametrize("op", ["sum", "max"])
def test_composable_kernels_reductions(race_list, op):
    """The maximum comes with its index. PyTorch has that for one axis, so it gets the reduced axes as one."""

    def case(row):
        shape, axes = tuple(map(int, row["shape"].split("x"))), tuple(map(int, row["axes"].split()))
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        scale = min(1, 1000 / math.prod(shape[axis] for axis in axes) ** 0.5)  # so that sums fit in f16

        def in_torch(torch, x):
            return x.sum(axes) if op == "sum" else x.permute(*kept, *axes).flatten(len(kept)).max(-1)

        sets = rotation(lambda: (normal(shape, scale=scale),))
        ours = on_cupy(lambda x: ck.reduce(x, op, axes, return_indices=op == "max"), sets)
        rows = as_float64(sets[0][0]).transpose(*kept, *axes).reshape(math.prod(shape[axis] for axis in kept), -1)
        return f"{row['shape']} {axes}", ours, {"PyTorch": on_torch(in_torch, sets)}, getattr(rows.copy(), op)(1)

    race_list(map(case, shape_list("ck_reduce.csv")), peer="PyTorch", bar=1.15)


@pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")
@pytest.mark.parametrize(("name", "shape"), [("max", (128, 112, 112, 64)), ("avg", (128, 71, 71, 192))], ids=label)
def test_pooling(race, name, shape):
    def in_torch(torch, x):
        return getattr(torch.nn.functional, f"{name}_pool2d")(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)

    sets = rotation(lambda: (normal(shape),))
    ours = on_cupy(lambda x: getattr(ck, f"{name}_pool2d")(x, 3, stride=2, padding=1), sets)
    peers = {"PyTorch": on_torch(in_torch, sets), "torch.compile": on_torch(in_torch, sets, compiled=True)}
    race(ours, peers, expected=as_float64(on_torch(in_torch, [[as_float64(sets[0][0])]]).calls[0]()), bar=0.97)


@pytest.mark.parametrize(
    ("shape", "order", "bar"),
    [((16384, 16384), (1, 0), 1.1), ((256, 256, 56, 56), (0, 2, 3, 1), 0.97), ((512, 224, 224, 3), (0, 3, 1, 2), 1.4)],
    ids=label,
)
def test_permutation(race, shape, order, bar):
    def in_torch(torch, x):
        return x.permute(order).contiguous()

    sets = rotation(lambda: (normal(shape),))
    peers = {
        "CuPy": on_cupy(lambda x: cupy.ascontiguousarray(x.transpose(order)), sets),
        "PyTorch": on_torch(in_torch, sets),
        "torch.compile": on_torch(in_torch, sets, compiled=True),
    }
    ours = on_cupy(lambda x: ck.ascontiguousarray(x.transpose(order)), sets)
    race(ours, peers, expected=as_float64(sets[0][0]).transpose(order), bar=bar)


def test_copy_of_1_gib(race):
    sets = [(normal(2**28, "f4"), cupy.empty(2**28, "f4"))]
    ours = on_cupy(lambda x, out: ck.copyto(out, x) or out, sets)
    race(ours, {"copy ceiling": ceiling("copy", sets)}, expected=as_float64(sets[0][0]), bar=0.95)


def test_sum_of_1_gib_beside_the_ceiling(race):
    sets = [(normal(2**28, "f4"),)]
    race(on_cupy(ck.sum, sets), {"read ceiling": ceiling("read", sets)}, expected=as_float64(sets[0][0]).sum())

"""Products of awkward shapes, of batches, and of other types; and how well the cost model chooses."""

import functools
import statistics

import cupy
import numpy as np
import pytest

import ckcupy as ck
from tests.benchmarks.cublaslt import on_cublaslt_int8
from tests.benchmarks.data import label, operands, shape_list
from tests.benchmarks.peers import HAS_TORCH, as_float64, in_both_modes, on_cupy, on_torch
from tests.benchmarks.racing import rotation
from tests.costs.measure import time_instances

LAYOUTS = "mk,kn", "mk,nk", "km,kn", "km,nk"
ALIGNMENT = 8  # float16 elements, which cuBLAS's fast kernels need


def padded(torch, a, b):
    """Pads A[m,k] and B[n,k] with zeros, and returns a view of the product."""
    (m, k), n, pad = a.shape, b.shape[1], torch.nn.functional.pad
    return (pad(a, (0, -k % ALIGNMENT)) @ pad(b.T, (0, -k % ALIGNMENT, 0, -n % ALIGNMENT)).T)[:m, :n]


@pytest.mark.parametrize(
    ("shape", "dtype", "bar"),
    [
        ((4095, 4097, 4093), "f2", 3.0),
        ((1024, 1024, 1024), "f2", 0.85),
        ((16, 4096, 4096), "f2", 0.9),
        ((128, 14336, 4096), "f2", 0.9),
        ((256, 256, 65536), "f2", 0.95),
        ((1536, 1536, 16384), "f2", 0.95),
        ((64, 512, 512, 512), "f2", 0.9),
        ((8192, 32, 32, 32), "f2", 1.3),
        ((3840, 4096, 4096), "i1", 1.2),
        ((3840, 4096, 4096), "f8", 0.7),
        ((100, 100, 100000), "f8", None),
        ((1733, 16869, 20), "f2", None),
    ],
    ids=label,
)
def test_product(race, shape, dtype, bar):
    sets = rotation(lambda: operands(*shape[-3:], dtype, batch=shape[:-3]))
    options = {"dtype": "i4"} if dtype == "i1" else {}

    def in_torch(torch, a, b):
        return torch._int_mm(a, b) if options else a @ b

    in_cupy = functools.partial(cupy.matmul, **options)  # whose int8 wraps
    peers = {
        "CuPy": on_cupy(in_cupy, sets, can_be_captured=False, is_checked=not options),
        "PyTorch": on_torch(in_torch, sets),
    }
    if dtype == "i1":
        peers |= {"cuBLASLt": on_cublaslt_int8(sets), **in_both_modes(in_torch, sets)}
    if dtype == "f2" and any(side % ALIGNMENT for side in shape):
        peers |= {"PyTorch, padded": on_torch(padded, sets), **in_both_modes(in_torch, sets)}
        peers["torch.compile, padded"] = on_torch(padded, sets, compiled=True)
    ours = on_cupy(functools.partial(ck.matmul, **options), sets)
    race(ours, peers, expected=cupy.matmul(*map(as_float64, sets[0])), bar=bar)


@pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")
def test_composable_kernels_products(race_list):
    def case(row):
        shape, layout = [int(row[side]) for side in "mnk"], LAYOUTS[int(row["layout"])]
        sets = rotation(lambda: operands(*shape, layout=layout))
        peers = {"PyTorch": on_torch(lambda torch, a, b: a @ b, sets)}
        return f"{shape} {layout}", on_cupy(ck.matmul, sets), peers, cupy.matmul(*map(as_float64, sets[0]))

    race_list(map(case, shape_list("ck_gemm.csv")), peer="PyTorch", bar=0.97, least=0.8)


def test_choice_on_random_shapes(record):
    """The default instance's time over the best one's. The bar for the geometric mean is 1.1. `-s` shows every time."""
    ratios = []
    for m, n, k in np.exp(np.random.default_rng(2026).uniform(0, np.log(16384), (40, 3))).round().astype(int).tolist():
        a, b = operands(m, n, k)
        argument = ck.DeviceGemm.make_argument(a, b, out := cupy.empty((m, n), "f2"))
        medians = {op.name: microseconds for op, microseconds in time_instances(argument).items()}
        chosen = ck.explain(ck.matmul, a, b, out).instance
        ratios.append(medians[chosen] / min(medians.values()))
        print(f"{m}x{n}x{k}: {chosen} among {medians}")
    record(geometric_mean=statistics.geometric_mean(ratios), worst=max(ratios))

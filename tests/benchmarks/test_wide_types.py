"""Products in float32, of complex numbers, and of a matrix with its own transpose. Each is as accurate as cuBLAS's."""

import cupy
import pytest
from cupy import cublas

import ckcupy as ck
from tests.benchmarks.data import label, normal, operands
from tests.benchmarks.peers import as_float64, on_cupy, on_torch
from tests.benchmarks.racing import rotation

MOST_ERROR = 1.5  # times cuBLAS's


def errors(a, b):
    """Returns the product in float64, and the norm-wise errors of ckcupy's and of CuPy's."""
    exact = as_float64(a) @ as_float64(b)
    return exact, *(float(cupy.linalg.norm(x - exact) / cupy.linalg.norm(exact)) for x in (ck.matmul(a, b), a @ b))


def race_product(race, sets, bar, factors=lambda a, b: (a, b), **more_peers):
    exact, ours, theirs = errors(*factors(*sets[0]))
    assert exact.dtype == sets[0][0].dtype or ours <= MOST_ERROR * theirs
    peers = {
        "CuPy": on_cupy(lambda *inputs: cupy.matmul(*factors(*inputs)), sets, can_be_captured=False),
        "PyTorch": on_torch(lambda torch, *inputs: torch.matmul(*factors(*inputs)), sets),
    }
    race(on_cupy(lambda *inputs: ck.matmul(*factors(*inputs)), sets), peers | more_peers, expected=exact, bar=bar)


@pytest.mark.parametrize(
    ("shape", "bar"),
    [
        ((4096, 4096, 4096), 2.2),
        ((3840, 4096, 4096), 0.85),
        ((4096, 2048, 2048), 1.9),
        ((1024, 1024, 1024), 1.2),
        ((500000, 32, 512), 1.2),
    ],
    ids=label,
)
def test_float32_product(race, shape, bar):
    race_product(race, rotation(lambda: operands(*shape, "f4")), bar)


def test_float32_outside_the_safe_range(race):
    """Every value of A is so small that it is not split."""
    race_product(
        race, [(a * cupy.float32(1e-20), b) for a, b in rotation(lambda: operands(4096, 4096, 4096, "f4"))], None
    )


def test_error_in_float32(record):
    x, figures = normal((500000, 256), "f4"), {}
    for name, ab in {"square": operands(4096, 4096, 4096, "f4"), "long": (x.T, x)}.items():
        _, figures[name], figures[f"cublas_{name}"] = errors(*ab)
        assert figures[name] <= MOST_ERROR * figures[f"cublas_{name}"]
    record(**figures)


@pytest.mark.parametrize(("dtype", "bar"), [("f4", 1.8), ("f8", 1.15)])
def test_symmetric(race, dtype, bar):
    """cuBLAS's syrk computes one triangle too, and is not asked to fill the other."""
    sets = rotation(lambda: (normal((2**20, 256), dtype),))
    syrk = on_cupy(lambda x: cublas.syrk("T", x), sets, can_be_captured=False, is_checked=False)
    race_product(race, sets, bar, lambda x: (x.T, x), syrk=syrk)


@pytest.mark.parametrize(
    ("shape", "dtype", "bar"),
    [
        ((4096, 4096, 4096), "c8", 2.0),
        ((4096, 4096, 4096), "c16", 0.9),
        ((4096, 64, 64, 64), "c8", 0.9),
        ((8192, 1, 8192), "c8", None),
        ((1, 8192, 8192), "c8", None),
    ],
    ids=label,
)
def test_complex(race, shape, dtype, bar):
    *batch, m, n, k = shape

    def numbers(rows, columns):
        return normal((*batch, rows, 2 * columns), cupy.finfo(dtype).dtype).view(dtype)

    race_product(race, rotation(lambda: (numbers(m, k), numbers(k, n))), bar)

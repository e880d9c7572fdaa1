"""Random normal data, made on the device; the lists of shapes; and the examples."""

import csv
import runpy
from pathlib import Path

import cupy

from tests.support import ROOT


def normal(shape, dtype=cupy.float16, scale=1.0):
    """Integers have a spread of 32."""
    values = cupy.random.standard_normal(shape, cupy.float32)
    values *= cupy.float32(32 if cupy.dtype(dtype).kind == "i" else scale)
    return values.astype(dtype, copy=False)


def operands(m, n, k, dtype=cupy.float16, layout="mk,nk", batch=()):
    """A and B, with `layout` as they lie in memory. Their product's elements have a variance of 1."""
    a = normal((*batch, m, k), dtype) if layout[:2] == "mk" else normal((*batch, k, m), dtype).swapaxes(-1, -2)
    b = normal((*batch, k, n) if layout[3:] == "kn" else (*batch, n, k), dtype, k**-0.5)
    return a, b if layout[3:] == "kn" else b.swapaxes(-1, -2)


def label(value):
    """A shape, as part of a test's name."""
    return "x".join(map(str, value)) if isinstance(value, tuple) else None


def shape_list(name):
    with Path(__file__).with_name("shapes").joinpath(name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def example(name, file=None):
    """Returns the function of that name from an example, by default from the one of the same name."""
    return runpy.run_path(str(ROOT / f"docs/examples/{file or name}.py"))[name]

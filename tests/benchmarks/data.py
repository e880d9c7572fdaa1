"""Random normal data, made on the device."""

import cupy


def normal(shape, dtype=cupy.float16, scale=1.0):
    values = cupy.random.standard_normal(shape, cupy.float32)
    values *= scale
    return values.astype(dtype, copy=False)


def operands(m, n, k, dtype=cupy.float16, layout="mk,nk"):
    """A and B, with `layout` as they lie in memory. Their product's elements have a variance of 1."""
    a = normal((m, k), dtype) if layout[:2] == "mk" else normal((k, m), dtype).T
    b = normal((k, n), dtype, k**-0.5) if layout[3:] == "kn" else normal((n, k), dtype, k**-0.5).T
    return a, b

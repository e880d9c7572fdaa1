"""The reference matrix product."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckcupy.reference.estimate import Estimate, apply_formula
from ckcupy.reference.expected import Expected


def matmul(
    a: NDArray[Any],
    b: NDArray[Any],
    dtype: Any,
    formula: Callable[..., Any] | None = None,
    operands: Sequence[Any] = (),
) -> Expected:
    """Returns what `formula(a @ b, *operands)` must be, as `dtype`."""
    return finished(bilinear(np.matmul, a, b, a.shape[-1], dtype), dtype, formula, operands)


def bilinear(product: Callable[..., Any], a: NDArray[Any], b: NDArray[Any], depth: int, result_type: Any) -> Estimate:
    """Returns `product(a, b)`, whose sums of `depth` terms may err by 4 sqrt(depth) eps product(|a|, |b|).

    Integers are exact, modulo 2**64. float64 holds the sums of 8-bit products exactly, and is far quicker.
    """
    has_float64 = np.dtype(np.float64) in (a.dtype, b.dtype, np.dtype(result_type))
    epsilon = float(np.finfo(np.float64 if has_float64 else np.float32).eps)
    if a.dtype.kind in "biu" and b.dtype.kind in "biu" and np.result_type(a, b).kind != "f":
        via = np.float64 if a.itemsize == b.itemsize == 1 else np.int64
        exact = np.asarray(product(a.astype(via), b.astype(via))).astype(np.int64)
        return Estimate(exact, 0.0, epsilon)
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        return Estimate(np.asarray(product(a, b)), 4 * math.sqrt(depth) * epsilon * product(abs(a), abs(b)), epsilon)


def finished(
    sums: Estimate, dtype: Any, formula: Callable[..., Any] | None = None, operands: Sequence[Any] = ()
) -> Expected:
    estimate = sums if formula is None else apply_formula(formula, sums, operands, dtype)
    return Expected(estimate, dtype, saturate=formula is not None)

"""The reference matrix product."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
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
    """Returns `product(a, b)`, whose sums of `depth` terms may err by 4 sqrt(depth) eps product(|a|, |b|)."""
    return multilinear(product, (a, b), [depth], result_type)


def multilinear(
    product: Callable[..., Any],
    factors: Sequence[NDArray[Any]],
    depths: Sequence[int],
    result_type: Any,
    stored_types: Sequence[Any] = (),
) -> Estimate:
    """Returns `product(*factors)`. It may be summed in steps of those depths, and rounded to those types between them.

    Integers are exact, modulo 2**64. float64 holds the sums of two 8-bit factors' products exactly, and is far quicker.
    """
    has_float64 = any(x in (np.float64, np.complex128) for x in (*(x.dtype for x in factors), np.dtype(result_type)))
    epsilon = float(np.finfo(np.float64 if has_float64 else np.float32).eps)
    if all(x.dtype.kind in "biu" for x in factors) and np.result_type(*factors).kind != "f":
        via = np.float64 if sum(x.itemsize for x in factors) == len(factors) <= 2 else np.int64
        return Estimate(np.asarray(product(*(x.astype(via) for x in factors))).astype(np.int64), 0.0, epsilon)
    factors = [x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in factors]
    error = 4 * sum(map(math.sqrt, depths)) * epsilon + sum(float(ml_dtypes.finfo(x).eps) / 2 for x in stored_types)
    with np.errstate(all="ignore"):
        return Estimate(np.asarray(product(*factors)), error * product(*map(np.abs, factors)), epsilon)


def finished(
    sums: Estimate, dtype: Any, formula: Callable[..., Any] | None = None, operands: Sequence[Any] = ()
) -> Expected:
    estimate = sums if formula is None else apply_formula(formula, sums, operands, dtype)
    return Expected(estimate, dtype, saturate=formula is not None)

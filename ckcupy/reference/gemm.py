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
    """What `formula(a @ b, *operands)` must be, as `dtype`. The sum may err by 4 * sqrt(K) * eps * (|a| @ |b|)."""
    has_float64 = np.dtype(np.float64) in (a.dtype, b.dtype, np.dtype(dtype))
    epsilon = float(np.finfo(np.float64 if has_float64 else np.float32).eps)
    with np.errstate(all="ignore"):
        if a.dtype.kind in "biu" and b.dtype.kind in "biu" and np.result_type(a, b).kind != "f":
            estimate = Estimate(_integer_product(a, b), 0.0, epsilon)
        else:
            a, b = a.astype(np.float64), b.astype(np.float64)
            estimate = Estimate(np.asarray(a @ b), 4 * math.sqrt(a.shape[-1]) * epsilon * (abs(a) @ abs(b)), epsilon)
    if formula is not None:
        estimate = apply_formula(formula, estimate, operands, dtype)
    return Expected(estimate, dtype, saturate=formula is not None)


def _integer_product(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Exact, modulo 2**64. float64 holds the sums of 8-bit products exactly, and is far quicker."""
    via = np.float64 if a.itemsize == b.itemsize == 1 else np.int64
    return np.asarray(a.astype(via) @ b.astype(via)).astype(np.int64)

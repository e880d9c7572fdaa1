"""Activation functions, for use in formulas and on plain NumPy or CuPy arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ckcupy.runtime import host
from ckcupy.runtime.dtypes import F32, F64, is_float

__all__ = ["fast_gelu", "gelu", "relu", "sigmoid", "silu"]


def _activation(on_floats: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Arrays are computed in float32 or wider, and rounded once. Stand-ins for arrays have a hook of their own."""

    @functools.wraps(on_floats)
    def activation(x: Any) -> Any:
        if hasattr(x, "apply_activation"):
            return x.apply_activation(activation)
        x = x if host.is_cupy_array(x) else np.asarray(x)
        result_type = x.dtype if is_float(x.dtype) else F64
        with np.errstate(all="ignore"):
            return on_floats(x.astype(F64 if result_type == F64 else F32, copy=False)).astype(result_type, copy=False)

    return activation


def relu(x: Any) -> Any:
    """Returns `max(x, 0)`. A NaN stays NaN."""
    with np.errstate(invalid="ignore"):
        return np.maximum(x, x.dtype.type(0) if isinstance(x, np.ndarray) or host.is_cupy_array(x) else 0)


@_activation
def sigmoid(x: Any) -> Any:
    """Returns `1 / (1 + exp(-x))`."""
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


@_activation
def silu(x: Any) -> Any:
    """Returns `x * sigmoid(x)`."""
    return x * sigmoid(x)


@_activation
def fast_gelu(x: Any) -> Any:
    """Returns GELU in its tanh form, `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`."""
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


@_activation
def gelu(x: Any) -> Any:
    """Returns GELU in its exact form, `x / 2 * (1 + erf(x / sqrt(2)))`."""
    return 0.5 * x * host.erfc(-math.sqrt(0.5) * x)

"""The built-in epilogues. Each is written and compiled just as a user's own would be."""

from typing import Any

import numpy as np

from ckcupy.epilogues.activations import fast_gelu, relu
from ckcupy.formula.binding import BoundFormula, BuiltIn

__all__ = [
    "add_add_fastgelu",
    "alibi",
    "bias",
    "bias_add",
    "bias_add_relu",
    "bias_relu",
    "bias_relu_add",
    "bilinear",
    "softcap",
]


@BuiltIn
def bias(acc: Any, b: Any) -> Any:
    """Computes `acc + b`."""
    return acc + b


@BuiltIn
def bias_relu(acc: Any, b: Any) -> Any:
    """Computes `relu(acc + b)`."""
    return relu(acc + b)


@BuiltIn
def bias_add(acc: Any, b: Any, r: Any) -> Any:
    """Computes `acc + b + r`."""
    return acc + b + r


@BuiltIn
def bias_relu_add(acc: Any, b: Any, r: Any) -> Any:
    """Computes `relu(acc + b) + r`, as Composable Kernel does."""
    return relu(acc + b) + r


@BuiltIn
def bias_add_relu(acc: Any, b: Any, r: Any) -> Any:
    """Computes `relu(acc + b + r)`, as a block of ResNet does."""
    return relu(acc + b + r)


@BuiltIn
def add_add_fastgelu(acc: Any, d0: Any, d1: Any) -> Any:
    """Computes `fast_gelu(acc + d0 + d1)`."""
    return fast_gelu(acc + d0 + d1)


@BuiltIn
def softcap(score: Any, cap: Any) -> Any:
    """Computes `cap * tanh(score / cap)`, which keeps a score or a logit between `-cap` and `cap`."""
    return cap * np.tanh(score / cap)


@BuiltIn
def alibi(score: Any, slope: Any, query: Any, key: Any) -> Any:
    """Computes `score + slope * (key - query)`. For attention, pass `ck.index(-2)` and `ck.index(-1)` as those two."""
    return score + slope * (key - query)


class _SkipsUnweighted(BuiltIn):
    """Leaves `c` out of the call when `beta` is a plain zero, so that it is not even read."""

    def __call__(self, c: Any, alpha: Any, beta: Any) -> BoundFormula:
        return super().__call__(0 if np.isscalar(beta) and beta == 0 else c, alpha, beta)


@_SkipsUnweighted
def bilinear(acc: Any, c: Any, alpha: Any, beta: Any) -> Any:
    """Computes `alpha * acc + beta * c`. Where `beta` is 0, `c` has no effect, even if it is NaN."""
    return alpha * acc + beta * np.where(beta == 0, 0, c)

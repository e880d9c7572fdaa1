"""Reference softmax and norms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ckcupy.reference.estimate import Estimate
from ckcupy.reference.reduce import reduced

_SMALLEST_NORMAL = {True: 2.0**-1022, False: 2.0**-126}  # below which an exponential may be lost, by float64 or not


def normalised(x: Estimate, op: str, axes: Sequence[int], eps: float = 0.0) -> Any:
    """Returns the softmax, log-softmax, layer norm or RMS norm that `op` names, with no weight or bias."""
    x = Estimate(x.value.astype(np.float64), x.error, x.epsilon)
    if not x.value.size:
        return x
    with np.errstate(all="ignore"):
        if op == "layer_norm":
            x = x - x.value.mean(tuple(axes), keepdims=True)  # an exact shift, so no large mean may cost digits
            x = x - reduced(x, "mean", axes, keepdims=True)
        if op.endswith("norm"):
            return x / np.sqrt(reduced(x * x, "mean", axes, keepdims=True) + eps)
        shifted = x - x.value.max(tuple(axes), keepdims=True)
        total = reduced(np.exp(shifted), "sum", axes, keepdims=True)
        result = shifted - np.log(total) if op == "log_softmax" else np.exp(shifted) / total
    return Estimate(result.value, result.error + _SMALLEST_NORMAL[x.epsilon < 1e-10], x.epsilon)

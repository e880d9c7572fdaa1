"""Reference attention."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ckcupy.reference.estimate import Estimate
from ckcupy.reference.gemm import bilinear


def scores(q: NDArray[Any], k: NDArray[Any], scale: float | None, real: Any) -> Estimate:
    """Returns the scaled products of the queries and their keys, as they are summed in the type `real`."""
    keys = _for_each_head(k, q.shape).astype(real).swapaxes(-1, -2)
    products = bilinear(np.matmul, q.astype(real), keys, q.shape[-1], real)
    scaled: Estimate = products * (1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale)
    return scaled.with_dtype(real)


def attend(
    scores: Estimate,
    v: NDArray[Any],
    weight_type: Any,
    mask: Any = None,
    lengths: Any = None,
    before: float = math.inf,
    after: float = math.inf,
    aligns_ends: bool = True,
) -> tuple[Estimate, Estimate]:
    """Returns the weighted means of the values, and each row's log-sum-exp. The weights may be rounded to that type."""
    shape, epsilon = scores.value.shape, scores.epsilon
    query, key = np.indices(shape[-2:], sparse=True)
    length = shape[-1] if lengths is None else np.clip(np.asarray(lengths, np.float64), 0, shape[-1])
    length = np.reshape(length, np.shape(length) + (1,) * min(3, len(shape)))
    own = query + (length - shape[-2] if aligns_ends else 0)
    is_seen = (key < length) & (own - before <= key) & (key <= own + after)
    score, error = scores.value.astype(np.float64), scores.error
    if mask is not None and np.asarray(mask).dtype == bool:
        is_seen = is_seen & mask
    elif mask is not None:
        score = score + np.asarray(mask, np.float64)
    score = np.where(is_seen, score, -np.inf)
    values = np.where((key < length).swapaxes(-1, -2), _for_each_head(v, shape).astype(np.float64), 0)

    top = score.max(-1, keepdims=True, initial=-np.inf)
    top[top == -np.inf] = 0
    weights = np.exp(score - top)
    total = weights.sum(-1, keepdims=True)
    weights /= np.where(total == 0, 1, total)
    means, lse = weights @ values, (top + np.log(total))[..., 0]

    summing, limits = 4 * math.sqrt(shape[-1]) * epsilon, ml_dtypes.finfo(weight_type)
    relative = np.expm1(2 * (error + 4 * epsilon * (abs(score) + abs(top)))) + summing
    moved = np.where(weights > 0, weights * relative, 0)  # how far each weight may be from the right one
    rounded = weights * float(limits.eps) / 2 + is_seen * float(limits.smallest_subnormal)
    means_error = (moved + rounded) @ abs(values) + moved.sum(-1, keepdims=True) * abs(means)
    return Estimate(means, means_error, epsilon), Estimate(lse, moved.sum(-1) + 4 * epsilon * abs(lse), epsilon)


def _for_each_head(x: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Repeats each key head for the query heads that share it, which are the third last axis of `shape`."""
    return np.repeat(x, shape[-3] // max(x.shape[-3], 1), axis=-3) if min(x.ndim, len(shape)) > 2 else x

"""Reference searches: the k best elements, and distances between points."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckcupy.reference.estimate import Estimate

_CANCELLATION = 32  # the most by which the squared norms of two points may exceed their squared distance


def best(x: Estimate, k: int, axis: int, *, largest: bool) -> tuple[Estimate, Estimate]:
    """Returns the k best values in order, and their positions. NaN is the largest, and ties go to the first position.

    Where errors could change the order, any position passes.
    """
    if largest:  # a stable sort of the reversed rows puts the first of equal values last
        order = x.value.shape[axis] - 1 - np.flip(np.argsort(np.flip(x.value, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x.value, axis, kind="stable")
    ranked = x.rearranged(lambda each: np.moveaxis(np.take_along_axis(each, order, axis), axis, -1))
    error = np.where(np.isfinite(ranked.error), ranked.error, 0)
    with np.errstate(all="ignore"):
        margin = error[..., 1:] + error[..., :-1]
        is_close = (margin > 0) & (abs(np.diff(ranked.value.astype(np.float64))) <= margin)
    is_close = np.pad(is_close, [(0, 0)] * (is_close.ndim - 1) + [(1, 1)])
    doubt = np.where(is_close[..., 1:] | is_close[..., :-1], x.value.shape[axis], 0)[..., :k]
    positions = Estimate(np.take(order, range(k), axis), np.moveaxis(doubt, -1, axis), 0.0)
    return ranked.rearranged(lambda each: np.moveaxis(each[..., :k], -1, axis)), positions


def first_extreme(x: Estimate, axis: int, *, largest: bool) -> Estimate:
    """Returns the position that `argmax` or `argmin` gives, where the first NaN wins. The errors are as in `best`."""
    if not x.value.shape[axis]:
        return Estimate(np.zeros(x.value.shape).sum(axis), 0.0, 0.0)
    if not largest and x.value.dtype.kind == "f":
        x, largest = Estimate(-x.value, x.error, x.epsilon), True
    return best(x, 1, axis, largest=largest)[1].rearranged(lambda each: each.squeeze(axis))


def distances(x: NDArray[Any], y: NDArray[Any], metric: str, epsilon: float, rounding: float = 0.0) -> Estimate:
    """Returns the distance of each row of x from each row of y, from their differences.

    The error is relative to the distance itself. `rounding` is the relative error of a centred point's coordinates.
    """
    x, y = x.astype(np.float64), y.astype(np.float64)
    growth = 4 * math.sqrt(x.shape[1] + 1) * epsilon
    relative = (
        growth
        if metric in ("cityblock", "chebyshev")
        else _CANCELLATION * growth + math.sqrt(8 * _CANCELLATION) * rounding
    )
    with np.errstate(all="ignore"):
        if metric != "cosine":
            value = np.array([_norms(point - y, metric) for point in x]).reshape(len(x), len(y))
            return Estimate(value, relative * value, epsilon)
        x_norms, y_norms = (_norms(each, "euclidean")[:, None] for each in (x, y))
        value = distances(x / x_norms, y / y_norms, "sqeuclidean", epsilon).value / 2
        value = np.where((x_norms == 0) | (y_norms.T == 0), x_norms != y_norms.T, value)
        return Estimate(value, relative * value + growth * (np.sqrt(value) + growth), epsilon)


def _norms(rows: NDArray[Any], metric: str) -> Any:
    if metric == "chebyshev":
        return abs(rows).max(-1, initial=0)
    return (
        np.hypot.reduce(rows, -1, initial=0)
        if metric == "euclidean"
        else (abs(rows) ** (1 + (metric == "sqeuclidean"))).sum(-1)
    )

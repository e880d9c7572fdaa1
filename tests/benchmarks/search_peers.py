"""Searches in CuPy and PyTorch. Each expands the squared distances, and writes a few gigabytes of them at a time."""

import math

import cupy

PRODUCT_BYTES = 2**32


def parts(x, y):
    rows = max(1, PRODUCT_BYTES // (len(y) * x.itemsize))
    return [x[first : first + rows] for first in range(0, len(x), rows)]


def nearest_in_torch(torch, x, y, k=None):
    """Returns the squared distances, and the indices."""
    y_squares, found = (y * y).sum(1), []
    for part in parts(x, y):
        scores = torch.addmm(y_squares, part, y.T, alpha=-2)
        found.append(scores.topk(k, largest=False) if k else scores.min(1, keepdim=True))
    scores, indices = (torch.cat(each) for each in zip(*found, strict=True))
    return scores + (x * x).sum(1, keepdim=True), indices


@cupy.fuse()
def _score(product, y_square):
    return y_square - 2 * product


def nearest_in_cupy(x, y, k=None):
    """Returns the squared distances, and the indices."""
    y_squares, found = (y * y).sum(1), []
    for part in parts(x, y):
        scores = _score(part @ y.T, y_squares)
        indices = scores.argpartition(k, 1)[:, :k] if k else scores.argmin(1)[:, None]
        best = cupy.take_along_axis(scores, indices, 1)
        order = best.argsort(1) if k else None
        found.append([cupy.take_along_axis(each, order, 1) if k else each for each in (best, indices)])
    scores, indices = (cupy.concatenate(each) for each in zip(*found, strict=True))
    return scores + (x * x).sum(1, keepdims=True), indices


def rbf_in_torch(torch, x, weights, gamma):
    """torch.compile fuses a weighted sum into one pass. Eager PyTorch does better in place, and with a product."""
    squares = (x * x).sum(1) * (scale := gamma / math.log(2))
    if torch.compiler.is_compiling():
        return (torch.exp2(2 * scale * (x @ x.T) - squares - squares[:, None]) * weights).sum(1)
    return torch.addmm(squares, x, x.T, beta=-1, alpha=2 * scale).sub_(squares[:, None]).exp2_() @ weights


@cupy.fuse()
def _kernel(product, factor, row_square, column_square):
    return cupy.exp2(factor * product - column_square - row_square)


def rbf_in_cupy(x, weights, gamma):
    squares = (x * x).sum(1) * (scale := gamma / math.log(2))
    return _kernel(x @ x.T, x.dtype.type(2 * scale), squares[:, None], squares) @ weights

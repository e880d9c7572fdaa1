"""Multiplies a vector by a Gaussian (RBF) kernel matrix, which is never written.

    python rbf.py

The formula runs for every element of the matrix, so its squares are scaled beforehand, and its exponential is the
cheaper one to the base 2.
"""

import math
from typing import Any

import numpy as np

import ckcupy as ck


@ck.epilogue
def weighted_kernel(product: Any, scale: Any, row_square: Any, column_square: Any, weight: Any) -> Any:
    return np.exp2(2 * scale * product - column_square - row_square) * weight


def rbf(x: Any, weights: Any, gamma: float) -> Any:
    """Returns the sum over j of `exp(-gamma * |x[i] - x[j]|²) * weights[j]`, for points that lie near the origin."""
    scale = gamma / math.log(2)
    squares = ck.reduce(x, "sum", 1, pre=np.square, alpha=scale)
    return ck.matmul_reduce(x, x.T, "sum", pre=weighted_kernel(scale, squares[:, None], squares, weights))


def main() -> None:
    x = ck.asarray(np.random.default_rng(0).standard_normal((1000, 16)), np.float32)
    density = ck.asnumpy(rbf(x, ck.asarray(np.full(1000, 1e-3), np.float32), 1 / 16))
    print(f"The mean of the kernel matrix is {density.mean():.2f}")


if __name__ == "__main__":
    main()

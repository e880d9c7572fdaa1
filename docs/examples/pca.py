"""Finds the principal components of some points, and projects the points onto them.

    python pca.py

The covariance is a float32 product on the matrix cores, of which one triangle is computed. Only the eigenvectors come
from CuPy, or from NumPy on the emulator.
"""

from typing import Any

import numpy as np

import ckcupy as ck


@ck.epilogue
def minus(x: Any, mean: Any) -> Any:
    return x - mean


@ck.epilogue
def times(acc: Any, factor: Any) -> Any:
    return acc * factor


def pca(x: Any, components: int) -> tuple[Any, Any]:
    """Returns the coordinates of x's rows along the first components, and the variance along each."""
    centred = np.empty_like(x)
    ck.copyto(centred, x, epilogue=minus(ck.mean(x, axis=0)))
    covariance = ck.matmul(centred.T, centred, epilogue=times(1 / (len(x) - 1)))
    variances, directions = np.linalg.eigh(covariance)  # in rising order
    return ck.matmul(centred, directions[:, ::-1][:, :components]), variances[::-1][:components]


def main() -> None:
    random = np.random.default_rng(0)
    points = 100 + random.standard_normal((2000, 48)) * np.geomspace(8, 0.01, 48)
    _, variances = pca(ck.asarray(points, np.float32), 4)
    print("The spread along the first components:", np.sqrt(ck.asnumpy(variances)).round(1))


if __name__ == "__main__":
    main()

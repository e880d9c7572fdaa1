"""The programs of kmeans.py, rbf.py and pca.py again, in plain NumPy under `ck.fuse`.

python plain_numpy.py
"""

from typing import Any

import numpy as np

import ckcupy as ck


@ck.fuse
def kmeans(x: Any, centres: Any, rounds: int) -> tuple[Any, Any]:
    """Unlike `ck.nearest`, this expansion of the distances loses digits if the points lie far from the origin."""
    for _ in range(rounds):
        labels = np.argmin((centres * centres).sum(axis=1) - 2 * (x @ centres.T), axis=1)
        sizes = ck.segment_sum(np.ones_like(x[:, :1]), labels, len(centres))
        centres = np.where(sizes > 0, ck.segment_sum(x, labels, len(centres)) / sizes, centres)
    return centres, labels


@ck.fuse
def rbf(x: Any, weights: Any, gamma: float) -> Any:
    squares = (x * x).sum(axis=1)
    return np.exp(gamma * (2 * (x @ x.T) - squares[:, None] - squares)) @ weights


@ck.fuse
def covariance_of(x: Any) -> tuple[Any, Any]:
    centred = x - x.mean(axis=0)
    return centred.T @ centred / (len(x) - 1), centred


def pca(x: Any, components: int) -> tuple[Any, Any]:
    """`eigh` cannot be traced, so it stays outside."""
    covariance, centred = covariance_of(x)
    variances, directions = np.linalg.eigh(covariance)
    return ck.matmul(centred, directions[:, ::-1][:, :components]), variances[::-1][:components]


def main() -> None:
    x = ck.asarray(np.random.default_rng(0).standard_normal((1000, 16)), np.float32)
    for function, arguments in (kmeans, (x[:8], 1)), (rbf, (x[:, 0], 1 / 16)), (covariance_of, ()):
        print(ck.explain(function, x, *arguments), end="\n\n")


if __name__ == "__main__":
    main()

"""Clusters points by Lloyd's k-means.

    python kmeans.py

Neither step of a round writes the distances between all the points and all the centres.
"""

from typing import Any

import numpy as np

import ckcupy as ck


@ck.epilogue
def score(product: Any, square: Any) -> Any:
    """This is a point's squared distance from a centre, less the point's own square, which changes no order."""
    return square - 2 * product


@ck.epilogue
def mean_or_old(total: Any, size: Any, old: Any) -> Any:
    """A centre that has no points stays where it was."""
    return np.where(size > 0, total / size.astype(total.dtype), old)


def kmeans(x: Any, centres: Any, rounds: int) -> tuple[Any, Any]:
    """Returns the centres after so many rounds, and the label that the last round gave each point."""
    ones = np.ones_like(x, np.int32, shape=(len(x), 1))
    origin = ck.mean(centres, axis=0)
    x, centres = x - origin, centres - origin  # so that the scores cancel little; `ck.nearest` would do it each round
    for _ in range(rounds):
        squares = ck.reduce(centres, "sum", 1, pre=np.square, dtype=np.promote_types(x.dtype, np.float32))
        _, labels = ck.matmul_reduce(x, centres.T, "min", pre=score(squares), return_indices=True)
        sizes = ck.segment_sum(ones, labels, len(centres))
        centres = ck.segment_sum(x, labels, len(centres), epilogue=mean_or_old(sizes, centres))
    return centres + origin, labels


def main() -> None:
    true_centres = np.array([[0, 0], [10, 0], [0, 10]])
    points = ck.asarray(np.tile(true_centres, (1000, 1)) + np.random.default_rng(0).standard_normal((3000, 2)), "f4")
    centres, _ = kmeans(points, points[:3], rounds=5)
    print("The centres:", ck.asnumpy(centres).round().astype(int).tolist())


if __name__ == "__main__":
    main()

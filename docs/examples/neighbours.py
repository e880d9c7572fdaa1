"""Classifies points by a vote of their nearest neighbours.

python neighbours.py
"""

from typing import Any

import numpy as np

import ckcupy as ck


@ck.epilogue
def is_vote_for(label: Any, candidate: Any) -> Any:
    return label == candidate


def classify(queries: Any, points: Any, labels: Any, k: int, classes: int) -> Any:
    """Returns the commonest label among each query's k nearest points."""
    _, indices = ck.nearest(queries, points, k)
    candidates = ck.asarray(np.arange(classes)[:, None])
    return ck.argmax(ck.reduce(labels[indices][:, None], "sum", -1, pre=is_vote_for(candidates)), axis=1)


def main() -> None:
    random = np.random.default_rng(0)
    labels = np.arange(2200) % 4
    points = ck.asarray(4 * np.eye(4, 16)[labels] + random.standard_normal((2200, 16)), np.float32)
    found = classify(points[:200], points[200:], ck.asarray(labels[200:]), k=10, classes=4)
    print(f"{np.mean(ck.asnumpy(found) == labels[:200]):.0%} of the labels are right")


if __name__ == "__main__":
    main()

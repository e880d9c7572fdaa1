"""Solves the heat equation with a 5-point stencil, in plain NumPy under `ck.fuse`.

    python heat.py

Each step passes over memory once, although the assignment overlaps what it reads.
"""

from typing import Any

import numpy as np

import ckcupy as ck


@ck.fuse
def heat(u: Any, rate: float, steps: int) -> Any:
    """Diffuses `u` in place. Its border stays as it is."""
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return u


def main() -> None:
    plate = np.zeros((64, 64))
    plate[0] = 100
    print("Below the hot edge:", ck.asnumpy(heat(ck.asarray(plate, np.float32), 0.2, 50))[1:6, 32].round())


if __name__ == "__main__":
    main()

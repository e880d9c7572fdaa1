"""Finds the edges in an image: a Gaussian blur, the magnitude of the Sobel gradient, and a rescaling to 0 to 1.

    python edges.py

The magnitude is the epilogue of the second Sobel filter, and one kernel finds both its least and its largest value.
"""

from typing import Any

import numpy as np

import ckcupy as ck
from ckcupy import ndimage


@ck.fuse
def edges(image: Any, sigma: float) -> Any:
    blurred = ndimage.gaussian_filter(image, sigma)
    magnitude = np.hypot(ndimage.sobel(blurred, 0), ndimage.sobel(blurred, 1))
    least = magnitude.min()
    return (magnitude - least) / (magnitude.max() - least)


def main() -> None:
    rows, columns = np.ogrid[-32:32, -32:32]
    disc = ck.asarray(np.hypot(rows, columns) < 20, np.float32)
    print("The rim is at column", ck.asnumpy(edges(disc, 2.0))[32, :32].argmax())


if __name__ == "__main__":
    main()

"""Reference image filters, one tap at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMPY_MODES: dict[str, Any] = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


def correlate(
    x: NDArray[Any], weights: NDArray[Any], before: Sequence[int], mode: str, cval: float, *, skips_zeros: bool
) -> NDArray[Any]:
    """Returns the float64 sums of a window that has one axis for each of `x`'s, and so many taps before each pixel."""
    widths = [(count, taps - 1 - count) for count, taps in zip(before, weights.shape, strict=True)]
    options = {"mode": NUMPY_MODES[mode]} if mode in NUMPY_MODES else {"constant_values": cval}
    padded, total = np.pad(x.astype(np.float64), widths, **options) if x.size and widths else x, np.zeros(x.shape)
    for tap, weight in np.ndenumerate(weights.astype(np.float64)) if x.size else ():
        if weight or not skips_zeros:
            total += weight * padded[tuple(slice(start, start + n) for start, n in zip(tap, x.shape, strict=True))]
    return total

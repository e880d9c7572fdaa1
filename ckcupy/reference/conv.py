"""Reference convolutions of NHWC images, one tap at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckcupy.reference.estimate import Estimate
from ckcupy.reference.gemm import bilinear


class Convolution(NamedTuple):
    stride: Sequence[int] = (1, 1)
    padding: Sequence[Sequence[int]] = ((0, 0), (0, 0))
    dilation: Sequence[int] = (1, 1)
    groups: int = 1

    def forward(self, x: NDArray[Any], w: NDArray[Any], result_type: Any) -> Estimate:
        def convolve(x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
            padded = np.pad(x, [(0, 0), *self.padding, (0, 0)])
            patches = np.stack([window for _, window in self._windows(padded, w)], axis=3)
            pairs = zip(np.split(patches, self.groups, axis=4), np.split(w, self.groups), strict=True)
            return np.concatenate(
                [np.tensordot(a, b.reshape(len(b), *a.shape[3:]), ((3, 4), (1, 2))) for a, b in pairs], 3
            )

        return bilinear(convolve, x, w, w[:1].size, result_type)

    def backward(self, dy: NDArray[Any], w: NDArray[Any], input_shape: Sequence[int], result_type: Any) -> Estimate:
        def scatter(dy: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
            padded = np.pad(np.zeros(input_shape, dy.dtype), [(0, 0), *self.padding, (0, 0)])
            for tap, window in self._windows(padded, w):
                pairs = zip(np.split(dy, self.groups, axis=3), np.split(tap, self.groups), strict=True)
                window += np.concatenate([np.tensordot(a, b, 1) for a, b in pairs], 3)
            (top, _), (left, _) = self.padding
            return padded[:, top : top + input_shape[1], left : left + input_shape[2]]

        return bilinear(scatter, dy, w, w[..., :1].size // self.groups, result_type)

    def _windows(self, padded: NDArray[Any], w: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Yields each tap's weights, and a view of the pixels that the tap meets."""
        for tap in itertools.product(*map(range, w.shape[1:3])):
            down, across = (
                slice(place * gap, length - (taps - 1 - place) * gap, step)
                for place, gap, length, taps, step in zip(
                    tap, self.dilation, padded.shape[1:], w.shape[1:], self.stride, strict=False
                )
            )
            yield w[:, tap[0], tap[1]], padded[:, down, across]

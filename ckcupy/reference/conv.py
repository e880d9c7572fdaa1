"""Reference convolutions of images with their channels last, one tap at a time."""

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
            patches = np.stack([window for _, window in self._windows(self._padded(x), w.shape)], axis=-2)
            pairs = zip(self._groups(patches), np.split(w, self.groups), strict=True)
            return np.concatenate(
                [np.tensordot(a, b.reshape(len(b), *a.shape[-2:]), ((-2, -1), (1, 2))) for a, b in pairs], -1
            )

        return bilinear(convolve, x, w, w[:1].size, result_type)

    def backward(self, dy: NDArray[Any], w: NDArray[Any], input_shape: Sequence[int], result_type: Any) -> Estimate:
        def scatter(dy: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
            padded = self._padded(np.zeros(input_shape, dy.dtype))
            for tap, window in self._windows(padded, w.shape):
                pairs = zip(self._groups(dy), np.split(w[tap], self.groups), strict=True)
                window += np.concatenate([np.tensordot(a, b, 1) for a, b in pairs], -1)
            inside = (slice(before, before + n) for (before, _), n in zip(self.padding, input_shape[1:], strict=False))
            return padded[(slice(None), *inside)]

        return bilinear(scatter, dy, w, w[..., :1].size // self.groups, result_type)

    def weights(self, x: NDArray[Any], dy: NDArray[Any], filter_shape: Sequence[int], result_type: Any) -> Estimate:
        def correlate(x: NDArray[Any], dy: NDArray[Any]) -> NDArray[Any]:
            gradient, pixels = np.zeros(filter_shape, x.dtype), list(range(x.ndim - 1))
            for tap, window in self._windows(self._padded(x), filter_shape):
                pairs = zip(self._groups(dy), self._groups(window), strict=True)
                gradient[tap] = np.concatenate([np.tensordot(a, b, (pixels, pixels)) for a, b in pairs])
            return gradient

        return bilinear(correlate, x, dy, dy[..., :1].size, result_type)

    def _padded(self, x: NDArray[Any]) -> NDArray[Any]:
        return np.pad(x, [(0, 0), *self.padding, (0, 0)])

    def _groups(self, x: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(x, self.groups, axis=-1)

    def _windows(self, padded: NDArray[Any], filter_shape: Sequence[int]) -> Iterator[tuple[Any, NDArray[Any]]]:
        """Yields the index of each tap's weights, and a view of the pixels that the tap meets."""
        for tap in itertools.product(*map(range, filter_shape[1:-1])):
            pixels = (
                slice(place * gap, length - (taps - 1 - place) * gap, step)
                for place, gap, length, taps, step in zip(
                    tap, self.dilation, padded.shape[1:], filter_shape[1:], self.stride, strict=False
                )
            )
            yield (slice(None), *tap), padded[(slice(None), *pixels)]

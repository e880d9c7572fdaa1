"""Splits the gradient of a strided convolution into dense convolutions, by a polyphase decomposition.

Along one axis, the input's pixels fall into `stride` phases. Each phase is reached by its own taps, or by none.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.tensors import Tensor, ceil_div

FIRST_SPATIAL, FIRST_TAPS = 2, 1  # among the axes of images, and among those of taps


class Pixels(NamedTuple):
    """This selects groups of `width` neighbouring pixels, which lie `period` apart."""

    first: int
    repeats: int
    period: int
    width: int = 1

    def of(self, x: Tensor, axis: int) -> Tensor:
        """Returns those pixels of `x`, with two axes in place of that one: the group, and the pixel in it."""
        return x.sliced(axis, self.first, 1).split(axis, self.repeats, self.width, self.period)


class Phase(NamedTuple):
    first: int
    period: int
    first_tap: int
    tap_step: int
    dim: WindowDim  # over the gradient of the output, with a negative dilation

    def pixels(self, x: Tensor, axis: int) -> Tensor:
        return x.sliced(axis, self.first, self.dim.outputs, self.period)

    def taps(self, x: Tensor, axis: int) -> Tensor:
        return x.sliced(axis, self.first_tap, self.dim.taps, self.tap_step)


def phases(forward: WindowDim) -> list[Phase]:
    """Returns the phases that have at least one tap and one pixel."""
    common = math.gcd(forward.stride, forward.dilation)
    tap_step, found = forward.stride // common, []
    for tap in range(min(tap_step, forward.taps)):
        back, first = divmod(tap * forward.dilation - forward.before, forward.stride)
        taps, count = ceil_div(forward.taps - tap, tap_step), ceil_div(forward.length - first, forward.stride)
        if count > 0:
            dim = WindowDim(forward.outputs, taps, 1, -forward.dilation // common, back, 0, count)
            found.append(Phase(first, forward.stride, tap, tap_step, dim))
    return found


def holes(forward: WindowDim) -> Iterator[Pixels]:
    """Yields the pixels that no tap reaches. A last period that the image cuts short is yielded by itself."""
    edges = [-1, *sorted(phase.first for phase in phases(forward)), forward.stride]
    for below, above in itertools.pairwise(edges):
        first, width = below + 1, above - below - 1
        whole = max(0, (forward.length - above) // forward.stride + 1)
        rest = forward.length - first - whole * forward.stride
        if width and whole:
            yield Pixels(first, whole, forward.stride, width)
        if width and rest > 0:
            yield Pixels(first + whole * forward.stride, 1, forward.stride, rest)

"""Splits the gradient of a strided convolution into dense ones.

Along one side, the input's places fall into `stride` *phases*. Each phase is reached by its own taps, or by none.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.tensors import Tensor, ceil_div


class Pixels(NamedTuple):
    """Runs of `width` neighbours, `period` apart."""

    first: int
    repeats: int
    period: int
    width: int = 1

    def of(self, x: Tensor, axis: int) -> Tensor:
        """With two axes in place of that one."""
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
    """Those that have taps, and places."""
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
    """The places that no tap reaches. A last period that the image cuts short makes a run of its own."""
    edges = [-1, *sorted(phase.first for phase in phases(forward)), forward.stride]
    for below, above in itertools.pairwise(edges):
        first, width = below + 1, above - below - 1
        whole = max(0, (forward.length - above) // forward.stride + 1)
        rest = forward.length - first - whole * forward.stride
        if width and whole:
            yield Pixels(first, whole, forward.stride, width)
        if width and rest > 0:
            yield Pixels(first + whole * forward.stride, 1, forward.stride, rest)

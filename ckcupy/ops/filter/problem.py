"""An image filter as the kernel sees it: correlations that are applied one after the other."""

import math
from typing import NamedTuple

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes

MAX_HOST_WEIGHTS = 256  # that travel among a kernel's parameters


class Correlation(NamedTuple):
    """One window. `taps` and `before` have an entry for each of the array's axes.

    Attributes:
        weights: An array of the shape `taps`, or the numbers of such an array in C order.
        before: The taps that lie before the output's own pixel.
        skips_zeros: Whether a weight of zero hides a pixel that is not finite.
        divisor: What each sum is divided by.
    """

    weights: Tensor | tuple[float, ...]
    taps: Shape
    before: Shape
    mode: str
    skips_zeros: bool = False
    divisor: int = 1

    @property
    def axes(self) -> Shape:
        """Returns the axes along which it has several taps."""
        return tuple(axis for axis, taps in enumerate(self.taps) if taps > 1)


@record
class FilterProblem(Problem):
    """If it `truncates`, each correlation's sums become integers of the result's type, as in SciPy."""

    x: Tensor
    correlations: tuple[Correlation, ...]
    padding: float
    acc_dtype: DType
    truncates: bool
    epilogue: Epilogue

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.x, *(each.weights for each in self.correlations if isinstance(each.weights, Tensor))

    @property
    def summary(self) -> str:
        windows = " then ".join(f"{format_sizes(each.taps)} {each.mode}" for each in self.correlations)
        return f"{self.x.dtype} filter {format_sizes(self.x.shape)}, window {windows}"

    @property
    def work(self) -> int:
        return self.x.size * sum(math.prod(each.taps) for each in self.correlations)

    @property
    def can_gain_epilogue(self) -> bool:
        return not self.truncates

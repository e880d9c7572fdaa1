"""An image filter as the kernel sees it: correlations that are applied one after the other."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce_ops import WholeReduction
from ckcupy.runtime.dtypes import I64, DType
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes

MAX_HOST_WEIGHTS = 256  # that travel among a kernel's parameters
MAX_TAPS_AT_ONCE = 33  # along a row or a column; it is the window of a Gaussian whose sigma is 4


class Correlation(NamedTuple):
    """One window. `taps` and `before` have an entry for each of the array's axes.

    Attributes:
        weights: An array of the shape `taps`, or the numbers of such an array in C order. Along an axis of one tap, an
            array may have the image's length instead, which gives each plane its own weights.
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

    @property
    def host_weights(self) -> tuple[float, ...]:
        """Returns the weights, unless they are an array."""
        return () if isinstance(self.weights, Tensor) else self.weights

    @property
    def is_short_line(self) -> bool:
        """Tells whether it could be one half of a separable window."""
        return len(self.axes) == 1 and 0 < len(self.host_weights) <= MAX_TAPS_AT_ONCE


@record
class FilterProblem(Problem):
    """The result has the shape of `x`, except that a single correlation may have other lengths along its axes.

    Attributes:
        truncates: Whether each correlation's sums become integers of the result's type, as in SciPy.
        siblings: The correlations of other filters of `x`, whose sums the epilogue takes after this filter's.
        reductions: The reductions of the whole result, which are computed as it is stored.
    """

    x: Tensor
    correlations: tuple[Correlation, ...]
    padding: float
    acc_dtype: DType
    truncates: bool
    epilogue: Epilogue
    siblings: tuple[tuple[Correlation, ...], ...] = ()
    reductions: tuple[WholeReduction, ...] = ()

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return self.x, *(each.weights for each in self.correlations if isinstance(each.weights, Tensor))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return *self.epilogue.outputs, *(each.result for each in self.reductions)

    @property
    def summary(self) -> str:
        windows = " then ".join(f"{format_sizes(each.taps)} {each.mode}" for each in self.correlations)
        reduced = "".join(f", and its {each.reduce_op.stored_name}" for each in self.reductions)
        count = f", {1 + len(self.siblings)} times" if self.siblings else ""
        return f"{self.x.dtype} filter {format_sizes(self.x.shape)}, window {windows}{count}{reduced}"

    @property
    def work(self) -> int:
        return (1 + len(self.siblings)) * self.writes[0].size * sum(math.prod(each.taps) for each in self.correlations)

    @property
    def can_gain_epilogue(self) -> bool:
        return not self.truncates

    @property
    def sum_dtype(self) -> DType:
        """Returns the type in which a pass hands its sums to its epilogue."""
        return I64 if self.truncates else self.acc_dtype

    @cached_property
    def groups(self) -> list[tuple[Correlation, ...]]:
        """Returns the correlations of each pass over memory.

        The one along the contiguous axis shares its pass with another, if their order makes no difference.
        """
        singles: list[tuple[Correlation, ...]] = [(each,) for each in self.correlations]
        pads_with_more_than_zeros = self.padding != 0 and any(each.mode == "constant" for each in self.correlations)
        if self.truncates or pads_with_more_than_zeros or len(singles) < 2:
            return singles
        by_axis = {each.axes[0]: each for each in self.correlations if each.is_short_line}
        innermost, *outer = innermost_first(self.x)
        if innermost not in by_axis or not (partners := [by_axis[axis] for axis in outer if axis in by_axis]):
            return singles
        pair = by_axis[innermost], partners[0]
        return [*(group for group in singles if group[0] not in pair), pair]

    @property
    def sibling_key(self) -> Hashable:
        if len(self.groups) > 1 or len(self.correlations) == 1:
            return None
        return self.acc_dtype, *(each._replace(weights=()) for each in self.groups[0])

    def with_siblings(self, others: Sequence["FilterProblem"]) -> "FilterProblem":
        epilogue = self.epilogue._replace(inputs=self.epilogue.inputs[len(others) :])
        return replace(self, epilogue=epilogue, siblings=tuple(other.groups[0] for other in others))

    @property
    def reduces_in(self) -> DType | None:
        return None if self.truncates else self.acc_dtype

    def with_reductions(self, reductions: Sequence[WholeReduction]) -> "FilterProblem":
        return replace(self, reductions=tuple(reductions))


def innermost_first(x: Tensor) -> Shape:
    """Returns its axes by their strides. Those along which it is broadcast come next, and those of length 1 last."""
    return tuple(sorted(range(x.ndim), key=lambda axis: (x.shape[axis] == 1, abs(x.strides[axis]) or math.inf, -axis)))

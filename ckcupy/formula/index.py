"""The operand that gives a formula each element's position."""

import operator
from dataclasses import dataclass

from numpy.exceptions import AxisError


@dataclass(frozen=True)
class Index:
    axis: int

    def axis_of(self, ndim: int, name: str = "an operand") -> int:
        """Returns the axis, counted from the first, in an array of so many dimensions."""
        if not -ndim <= self.axis < ndim:
            raise AxisError(f"{name} is {self}, but the formula sees an array of {ndim} dimensions")
        return self.axis % ndim

    def __repr__(self) -> str:
        return f"ck.index({self.axis})"


def index(axis: int) -> Index:
    """Returns an operand that is each element's position along one axis of the array that the formula sees.

    It stands for `np.arange` along that axis, but takes no memory, and its type promotes as a Python int's does.

        lower_triangle = ck.epilogue(lambda acc, i, j: np.where(j <= i, acc, 0))
        e = ck.matmul(a, b, epilogue=lower_triangle(ck.index(-2), ck.index(-1)))
    """
    try:
        return Index(operator.index(axis))
    except TypeError:
        raise TypeError(f"axis is {axis!r}; it must be an integer") from None

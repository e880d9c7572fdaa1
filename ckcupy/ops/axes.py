"""NumPy's rules for `axis=`, and for the shape that it refers to."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ckcupy.ops.strided import TensorOrScalar
from ckcupy.runtime.tensors import Shape, Tensor


def read_axis(axis: Any) -> int | tuple[int, ...] | None:
    if axis is None or type(axis) is int:
        return axis
    try:
        return tuple(map(operator.index, axis)) if isinstance(axis, tuple | list | range) else operator.index(axis)
    except TypeError:
        raise TypeError(f"axis is {axis!r}; it must be an integer, a tuple of them, or None") from None


def common_shape(arguments: Iterable[TensorOrScalar]) -> Shape:
    arrays = [x for x in arguments if isinstance(x, Tensor)]
    try:
        return np.broadcast_shapes(*(x.shape for x in arrays))
    except ValueError:
        shapes = ", ".join(f"{x.name} is {x.shape}" for x in arrays)
        raise ValueError(f"{shapes}: these do not broadcast together; add axes with [:, None]") from None


def normalised_axes(axis: int | tuple[int, ...] | None, rank: int, *, allows_no_axes: bool) -> tuple[int, ...]:
    """Returns the axes in order. If `allows_no_axes`, an array with no dimensions may name its first or last."""
    if allows_no_axes and rank == 0 and axis in (0, -1):
        return ()
    given = range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    for each in given:
        if not -rank <= each < rank:
            raise np.exceptions.AxisError(each, rank)
    axes = sorted(each % rank for each in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis is {axis}, which has a duplicate value; name each axis once")
    return tuple(axes)


def axis_number(axis: Any, rank: int) -> int:
    """Reads one axis, which may count from the end."""
    return normalised_axes(operator.index(axis), rank, allows_no_axes=False)[0]


def axis_numbers(axes: Any) -> tuple[int, ...]:
    """Reads one axis, or a sequence of them."""
    return tuple(map(operator.index, axes)) if np.iterable(axes) else (operator.index(axes),)

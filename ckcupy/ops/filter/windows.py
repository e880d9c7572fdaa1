"""The windows of SciPy's filters, from those functions' arguments."""

from collections.abc import Iterable
from typing import Any, SupportsFloat

import numpy as np
from numpy.polynomial.hermite_e import hermeval

from ckcupy.ops.axes import axis_numbers, normalised_axes
from ckcupy.ops.checks import integer
from ckcupy.ops.filter.lowering import FilterWindow, require_few_taps
from ckcupy.runtime.current import wrong_array
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape

LEAST_SIGMA = 1e-15  # below which SciPy leaves an axis as it is


def dense_window(x: Array, weights: Any, mode: Any, origin: Any, axes: Any) -> FilterWindow:
    chosen = _chosen_axes(x, axes)
    origins = tuple(integer("origin", value) for value in _for_each("origin", origin, chosen))
    return FilterWindow(weights, chosen, origins, mode, skips_zeros=True)


def line_window(x: Array, weights: Any, axis: Any, mode: Any, origin: Any = 0) -> FilterWindow:
    return FilterWindow(weights, _chosen_axes(x, integer("axis", axis)), (integer("origin", origin),), mode)


def separable_windows(x: Array, weights: Any, mode: Any, origin: Any, axes: Any) -> list[FilterWindow]:
    by_axis = _by_axis(x, axes, weights=weights, mode=mode, origin=origin)
    return [line_window(x, line, axis, edges, shift) for axis, line, edges, shift in by_axis]


def gaussian_windows(
    x: Array, sigma: Any, order: Any, mode: Any, truncate: float, radius: Any, axes: Any
) -> list[FilterWindow]:
    by_axis = _by_axis(x, axes, sigma=sigma, order=order, radius=radius, mode=mode)
    return [
        line_window(x, _gaussian(deviation, integer("order", derivative), truncate, reach), axis, edges)
        for axis, given, derivative, reach, edges in by_axis
        if (deviation := _real("sigma", given)) > LEAST_SIGMA
    ]


def uniform_windows(x: Array, size: Any, mode: Any, origin: Any, axes: Any) -> list[FilterWindow]:
    by_axis = _by_axis(x, axes, size=size, mode=mode, origin=origin)
    return [
        line_window(x, _ones(taps), axis, edges, shift)._replace(is_mean=True)
        for axis, given, edges, shift in by_axis
        if (taps := integer("size", given)) > 1
    ]


def sobel_windows(x: Array, axis: Any, mode: Any) -> list[FilterWindow]:
    [across], modes = _chosen_axes(x, integer("axis", axis)), _for_each("mode", mode, _chosen_axes(x, None))
    smoothing = (line_window(x, (1, 2, 1), other, edges) for other, edges in enumerate(modes) if other != across)
    return [line_window(x, (-1, 0, 1), across, modes[across]), *smoothing]


def _gaussian(sigma: float, order: int, truncate: float, radius: Any) -> list[float]:
    """Returns the weights that correlate with a Gaussian's derivative, which is a Hermite polynomial times itself."""
    radius = int(_real("truncate", truncate) * sigma + 0.5) if radius is None else integer("radius", radius)
    if min(order, radius) < 0:
        raise ValueError(f"order is {order} and the radius is {radius}; neither may be negative")
    require_few_taps("sigma", 2 * radius + 1)
    places = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * places**2)
    return list(hermeval(places, [0] * order + [sigma**-order]) * (bell / bell.sum()))


def _ones(taps: int) -> list[float]:
    require_few_taps("size", taps)
    return [1.0] * taps


def _real(name: str, value: Any) -> float:
    if not (isinstance(value, SupportsFloat) and np.isfinite(float(value))):
        raise ValueError(f"{name} is {value!r}; it must be a finite number")
    return float(value)


def _chosen_axes(x: Array, axes: Any) -> Shape:
    """Returns the axes in the caller's order, with none negative."""
    if not hasattr(x, "shape"):
        raise wrong_array("input", type(x), emulated=False)
    rank = len(x.shape)
    if axes is None:
        return tuple(range(rank))
    given = axis_numbers(axes)
    normalised_axes(given, rank, allows_no_axes=False)
    return tuple(axis % rank for axis in given)


def _by_axis(x: Array, axes: Any, **options: Any) -> Iterable[tuple[Any, ...]]:
    """Returns each chosen axis with its value of each option."""
    chosen = _chosen_axes(x, axes)
    return zip(chosen, *(_for_each(name, value, chosen) for name, value in options.items()), strict=True)


def _for_each(name: str, value: Any, axes: Shape) -> list[Any]:
    """Reads an option that is given for each axis, or once for all."""
    values = list(value) if np.iterable(value) and not isinstance(value, str) else [value] * len(axes)
    if len(values) != len(axes):
        raise ValueError(f"{name} is {value!r}, but {len(axes)} axes are filtered; give one value, or one for each")
    return values

"""Reads an image filter's arguments, by SciPy's rules."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.binding import bind
from ckcupy.ops.call import Call, CallSpec, Lowered, StandIn
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.filter.edges import read_mode
from ckcupy.ops.filter.problem import MAX_HOST_WEIGHTS, Correlation, FilterProblem
from ckcupy.runtime.current import target_of
from ckcupy.runtime.dtypes import F32, F64, I64, DType, as_dtype, is_float, require_kernel_type
from ckcupy.runtime.foreign import from_dlpack
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

MAX_TAPS = 2**24


class FilterWindow(NamedTuple):
    """A window as a function describes it.

    Attributes:
        weights: An array with one axis for each of `axes`. Among a call's options, it is the place of that array among
            the call's inputs, or else its numbers.
        origins: How far the window is moved toward the start of each of those axes.
        is_flipped: Whether it is a convolution.
        is_mean: Whether each sum is divided by the number of taps.
    """

    weights: Any
    axes: Shape
    origins: Shape
    mode: Any
    is_flipped: bool = False
    skips_zeros: bool = False
    is_mean: bool = False


class HostWeights(NamedTuple):
    shape: Shape
    values: tuple[float, ...]


class FilterOptions(NamedTuple):
    """These are the options of an image filter."""

    windows: tuple[FilterWindow, ...]
    padding: float
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        x, (formula,) = spec.inputs[0], spec.formulas
        result = spec.output(x.shape, spec.result_type(self.dtype, x.dtype))
        for y in (*spec.inputs, result):
            require_kernel_type(y.name, y.dtype)
        truncates = not (formula or is_float(result.dtype))
        acc_dtype = F64 if truncates or result.dtype == F64 or not _fits_float32(x.dtype) else F32
        is_type_given = spec.is_type_given(self.dtype)
        accumulator = Accumulator(I64 if truncates else acc_dtype)
        epilogue = Epilogue.of(formula, accumulator, result, is_type_given=is_type_given)
        copy = Correlation((1.0,), (1,) * x.ndim, (0,) * x.ndim, "nearest")
        correlations = tuple(_correlation(window, spec.inputs) for window in self.windows) or (copy,)
        return Lowered(FilterProblem(x, correlations, self.padding, acc_dtype, truncates, epilogue), (result,))


def make_filter_call(x: Array, windows: Sequence[FilterWindow], output: Any, cval: Any, epilogue: Any) -> Call:
    """Returns the call that applies the windows in turn. `output` is an array, a type or None."""
    if not isinstance(cval, numbers.Real | np.bool_):
        raise TypeError(f"cval is {cval!r}; it must be a real number")
    inputs = [x]

    def as_option(window: FilterWindow) -> FilterWindow:
        weights = _read_weights(x, window.weights)
        if not isinstance(weights, HostWeights):
            inputs.append(weights)
            weights = len(inputs) - 1
        return window._replace(weights=weights, mode=read_mode(window.mode))

    is_array = hasattr(output, "shape") and not isinstance(output, type | np.dtype)
    dtype = None if is_array or output is None else as_dtype(output)
    options = FilterOptions(tuple(map(as_option, windows)), float(cval), dtype)
    names = "input", *["weights"] * (len(inputs) - 1)
    return Call(options, names, tuple(inputs), (bind(epilogue),), (output,) if is_array else (), ("output",))


def require_few_taps(name: str, taps: int) -> None:
    if taps > MAX_TAPS:
        raise ValueError(f"{name} gives a window of {taps} taps; the limit is {MAX_TAPS}")


def _read_weights(x: Array, weights: Any) -> Any:
    """Returns an array on the device as it is. A few numbers on the host stay there, and many are copied over."""
    if hasattr(weights, "shape") and (isinstance(x, np.ndarray) or not isinstance(weights, np.ndarray)):
        return weights
    values = np.asarray(weights)
    if values.dtype.kind in "cOSU":
        raise TypeError(f"weights are {values.dtype}; they must be real numbers")
    if values.size <= MAX_HOST_WEIGHTS:
        return HostWeights(values.shape, tuple(map(float, values.flat)))
    return values if isinstance(x, StandIn) else target_of("input", from_dlpack(x)).asarray(values)


def _fits_float32(dtype: DType) -> bool:
    return dtype.itemsize <= (F32.itemsize if is_float(dtype) else 2)


def _correlation(window: FilterWindow, inputs: Sequence[Tensor]) -> Correlation:
    given, ndim = window.weights if isinstance(window.weights, HostWeights) else inputs[window.weights], inputs[0].ndim
    if len(given.shape) != len(window.axes) or 0 in given.shape:
        raise ValueError(f"weights has shape {given.shape}, but it must have {len(window.axes)} axes, none empty")
    require_few_taps("weights", size := math.prod(given.shape))
    taps, before = [1] * ndim, [0] * ndim
    for axis, count, origin in zip(window.axes, given.shape, window.origins, strict=True):
        if not 0 <= (own_tap := count // 2 + origin) < count:
            raise ValueError(
                f"origin is {origin}; for {count} taps it must be from {-(count // 2)} to {(count - 1) // 2}"
            )
        taps[axis], before[axis] = count, count - 1 - own_tap if window.is_flipped else own_tap
    weights = _along_array_axes(given, window, tuple(taps))
    divisor = size if window.is_mean else 1
    return Correlation(weights, tuple(taps), tuple(before), window.mode, window.skips_zeros, divisor)


def _along_array_axes(weights: Tensor | HostWeights, window: FilterWindow, taps: Shape) -> Tensor | tuple[float, ...]:
    """Returns the weights with the array's axes, and reversed along each if the window is flipped."""
    if isinstance(weights, HostWeights):
        values = np.reshape(weights.values, weights.shape).transpose(np.argsort(window.axes))
        return tuple(map(float, (np.flip(values) if window.is_flipped else values).flat))
    for axis, count in enumerate(weights.shape if window.is_flipped else ()):
        weights = weights.sliced(axis, count - 1, count, -1)
    strides = dict(zip(window.axes, weights.strides, strict=True))
    return replace(weights, shape=taps, strides=tuple(strides.get(axis, 0) for axis in range(len(taps))))

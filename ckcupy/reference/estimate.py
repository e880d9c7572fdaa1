"""Carries an error bound through a formula, by running the formula itself on values that know their uncertainty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import ml_dtypes
import numpy as np

QUICK_ACTIVATION_ERROR = 2.0**-10  # times max(1, |x|), for results of 16 bits or fewer
TANH_16_BIT_ERROR = 2.0**-21  # of np.tanh, if its argument and the result have 16 bits
_OWN_UNDERFLOW = 2.0**-1072  # the reference's, in a float64 sigmoid that is then multiplied by x
_ROUNDINGS = 4  # the most units in the last place by which one operation of a GPU's math library errs
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_SPECIAL: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}


@dataclass(eq=False)
class Estimate(np.lib.mixins.NDArrayOperatorsMixin):
    """An exact value, held in a wide type, and how far from it a computed one may lie."""

    value: Any
    error: Any
    epsilon: float  # of the arithmetic that goes on from here
    activation_error: float = 0.0
    sample: Callable[[], Any] | None = None  # gives a value of the type that NumPy would have here, if that differs

    @property
    def dtype(self) -> Any:
        return np.asarray(self._sample()).dtype

    def with_dtype(self, dtype: Any) -> "Estimate":
        """Returns the same value, which a formula now sees as having that type."""
        return Estimate(self.value, self.error, self.epsilon, self.activation_error, lambda: np.ones(1, dtype))

    def rearranged(self, change: Callable[[Any], Any]) -> "Estimate":
        """Returns it with its elements moved or picked, each with its own error."""
        value, error = change(self.value), change(np.broadcast_to(self.error, self.value.shape))
        return Estimate(value, error, self.epsilon, self.activation_error, self.sample)

    def astype(self, dtype: Any, copy: bool = True) -> "Estimate":
        dtype = np.dtype(dtype)
        wide = dtype if dtype in (bool, np.uint64) else np.int64 if dtype.kind in "iu" else np.float64
        return self._through(lambda x: np.asarray(x).astype(dtype).astype(wide), [self]).with_dtype(dtype)

    def copy(self) -> "Estimate":
        return Estimate(**vars(self))

    def clip(self, min: Any = None, max: Any = None, out: None = None) -> "Estimate":
        return self._through(np.clip, [self, min, max])

    def round(self, decimals: int = 0, out: None = None) -> "Estimate":
        return self._through(np.round, [self, decimals])

    __round__ = round

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *arguments: Any) -> "Estimate":
        name = kernel.name.removeprefix("cupyx_scipy_special_").removeprefix("cupy_")
        return self._through(_SPECIAL.get(name) or getattr(np, name), arguments)

    def apply_activation(self, activation: Callable[[Any], Any]) -> "Estimate":
        result = self._through(activation, [self])
        result.error += (self.activation_error + _OWN_UNDERFLOW) * np.maximum(1, np.abs(self.value))
        return result

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        """Serves `np.float16(x)`, which passes on an array subclass as it is."""
        cast = np.zeros(1, dtype).view(_Cast)
        vars(cast).update(vars(self.astype(dtype)))
        return cast

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, out: Any = None) -> Any:
        if ufunc.nout == 2:
            return self._through(lambda *x: ufunc(*x)[0], arguments), self._through(lambda *x: ufunc(*x)[1], arguments)
        result = self._through(getattr(ufunc, method), _as_compared(arguments) if ufunc in _COMPARISONS else arguments)
        result = result.astype(self.dtype) if ufunc is np.invert else result
        if ufunc is np.tanh and self.activation_error and result.dtype.itemsize == 2:
            result.error += TANH_16_BIT_ERROR
        if out is None:
            return result
        place: Estimate = out[0]
        place.value, place.error = result.value, result.error
        return place

    def __array_function__(self, function: Any, _: Any, arguments: Sequence[Any], options: Any) -> Any:
        name = function.__name__
        if name == "astype":
            return self.astype(*arguments[1:], **options)
        if name == "result_type":
            return function(*(x._sample() if isinstance(x, Estimate) else x for x in arguments))
        if name == "nan_to_num" and self.value.dtype.kind == "f":
            largest = float(ml_dtypes.finfo(self.dtype).max)
            options = {"posinf": largest, "neginf": -largest, **options}
        result = self._through(lambda *values: function(*values, **options), arguments)
        return result.astype(options.get("dtype") or self.dtype) if name.endswith("_like") else result

    def _sample(self) -> Any:
        return self.sample() if self.sample else np.ones(1, self.value.dtype)

    def _through(self, function: Callable[..., Any], arguments: Sequence[Any]) -> "Estimate":
        """Moves each uncertain argument to both ends of its range, and adds up what that does to the result."""
        values = [x.value if isinstance(x, Estimate) else x for x in arguments]
        exact = np.asarray(function(*values))
        error = _ROUNDINGS * self.epsilon * np.abs(exact) if exact.dtype.kind == "f" else np.zeros(exact.shape)
        for place, x in enumerate(arguments):
            if isinstance(x, Estimate) and np.any(x.error):
                moved = [function(*values[:place], end, *values[place + 1 :]) for end in x._ends()]
                shifts = [np.abs(np.subtract(result, exact, dtype=np.float64)) for result in moved]
                error = error + np.nan_to_num(np.fmax(*shifts), posinf=np.inf)
        samples = [
            (x.sample or partial(np.ones, 1, x.value.dtype)) if isinstance(x, Estimate) else None for x in arguments
        ]
        others = [None if isinstance(x, Estimate) else x for x in arguments]
        sample = cache(lambda: function(*(make() if make else x for make, x in zip(samples, others, strict=True))))
        return Estimate(exact, error, self.epsilon, self.activation_error, sample)

    def _ends(self) -> list[Any]:
        if self.value.dtype == bool:
            return [self.value, self.value ^ (self.error > 0)]
        return [(self.value + sign * self.error).astype(self.value.dtype, copy=False) for sign in (-1, 1)]


class _Cast(Estimate, np.ndarray[Any, Any]):  # type: ignore[misc]
    pass


def _as_compared(arguments: Sequence[Any]) -> list[Any]:
    """Rounds a Python float to the type of the array beside it, as NumPy does before it compares them."""
    samples = [x._sample() if isinstance(x, Estimate) else x for x in arguments]
    dtype = np.result_type(*samples)
    return [
        np.float64(dtype.type(getattr(x, "value", x))) if type(sample) is float else x
        for x, sample in zip(arguments, samples, strict=True)
    ]


def apply_formula(function: Callable[..., Any], first: Estimate, operands: Sequence[Any], result_type: Any) -> Estimate:
    """Returns `function(first, *operands)`, with the error that a kernel with such results may add."""
    activation_error = QUICK_ACTIVATION_ERROR if np.dtype(result_type).itemsize <= 2 else 0.0

    def entering(operand: Any) -> Estimate:
        array, is_python_scalar = np.asarray(operand), type(operand) in (bool, int, float)
        wide = array.dtype if array.dtype in (bool, np.uint64) else np.int64 if array.dtype.kind in "iu" else np.float64
        error = first.epsilon * abs(operand) if type(operand) is float else 0.0  # it may be rounded to float32
        exact = Estimate(array.astype(wide), error, first.epsilon, activation_error, lambda: operand)
        return exact if is_python_scalar else exact.with_dtype(array.dtype)

    first = Estimate(first.value, first.error, first.epsilon, activation_error, first.sample)
    with np.errstate(all="ignore"):
        result = function(first, *map(entering, operands))
    return result if isinstance(result, Estimate) else entering(result)

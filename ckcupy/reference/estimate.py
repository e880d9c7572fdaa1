"""Carries an error bound through a formula, by running the formula itself on values that know their uncertainty."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

QUICK_ACTIVATION_ERROR = 2.0**-10  # times max(1, |x|), for results of 16 bits or fewer
_OWN_UNDERFLOW = 2.0**-1072  # the reference's, in a float64 sigmoid that is then multiplied by x
_ROUNDINGS = 4  # the most units in the last place by which one operation of a GPU's math library errs


_SPECIAL: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
}


@dataclass(eq=False)
class Estimate(np.lib.mixins.NDArrayOperatorsMixin):
    """An exact value, and how far from it a computed one may lie."""

    value: Any
    error: Any
    epsilon: float  # of the arithmetic that goes on from here
    activation_error: float = 0.0

    @property
    def dtype(self) -> Any:
        return self.value.dtype

    def astype(self, dtype: Any) -> "Estimate":
        wide = np.int64 if np.dtype(dtype).kind in "iu" else bool if np.dtype(dtype).kind == "b" else np.float64
        return self._through(lambda x: np.asarray(x).astype(dtype).astype(wide), [self])

    def copy(self) -> "Estimate":
        return replace(self)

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

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, out: Any = None) -> "Estimate":
        result = self._through(getattr(ufunc, method), arguments)
        if out is None:
            return result
        place: Estimate = out[0]
        place.value, place.error = result.value, result.error
        return place

    def __array_function__(self, function: Any, _: Any, arguments: Sequence[Any], options: Any) -> "Estimate":
        return self._through(lambda *values: function(*values, **options), arguments)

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
        return Estimate(exact, error, self.epsilon, self.activation_error)

    def _ends(self) -> list[Any]:
        if self.dtype == bool:
            return [self.value, self.value ^ (self.error > 0)]
        return [(self.value + sign * self.error).astype(self.dtype, copy=False) for sign in (-1, 1)]


def apply_formula(function: Callable[..., Any], first: Estimate, operands: Sequence[Any], result_type: Any) -> Estimate:
    """`function(first, *operands)`, as a kernel with results of `result_type` may compute it."""
    activation_error = QUICK_ACTIVATION_ERROR if np.dtype(result_type).itemsize <= 2 else 0.0

    def entering(operand: Any) -> Estimate:
        array = np.asarray(operand)
        if array.dtype.kind in "biu":
            return Estimate(
                array if array.dtype == bool else array.astype(np.int64), 0.0, first.epsilon, activation_error
            )
        wide = array.astype(np.float64)
        is_narrowed = array.itemsize == 8
        return Estimate(wide, first.epsilon * np.abs(wide) if is_narrowed else 0.0, first.epsilon, activation_error)

    with np.errstate(all="ignore"):
        result = function(Estimate(first.value, first.error, first.epsilon, activation_error), *map(entering, operands))
    return result if isinstance(result, Estimate) else Estimate(np.asarray(result), 0.0, first.epsilon)

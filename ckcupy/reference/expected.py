"""Judges a result against a reference."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ckcupy.reference.estimate import Estimate


class Comparison(NamedTuple):
    wrong: int  # elements outside the tolerance
    total_difference: float
    max_difference: float
    reference: float  # at the worst element: a wrong one, if there are any
    result: float
    position: tuple[int, ...]


class Expected:
    """The reference rounded once, and the range that passes: its error bound plus one unit in the last place."""

    def __init__(self, estimate: Estimate, dtype: Any, *, saturate: bool = False) -> None:
        if np.dtype(dtype).kind == "c":  # each part is judged alone
            error = np.expand_dims(estimate.error, -1)
            estimate, dtype = replace(estimate, value=_parts(estimate.value), error=error), np.finfo(dtype).dtype
        dtype, value = np.dtype(dtype), np.asarray(estimate.value)
        with np.errstate(all="ignore"):
            if dtype.kind in "biu" and value.dtype.kind != "f" and not np.any(estimate.error):
                self.value = self._low = self._high = round_to(value, dtype) if saturate else value.astype(dtype)
                return
            self.value = round_to(value, dtype)
            if dtype.kind in "biu":
                self._low, self._high = (round_to(value + sign * estimate.error, dtype) for sign in (-1, 1))
                return
            value = value.astype(np.float64, copy=False)
            slack = np.where(np.isfinite(value), estimate.error + _last_place(value, dtype), 0)
            rounded = self.value.astype(np.float64)  # may have overflowed
            self._low, self._high = np.minimum(value - slack, rounded), np.maximum(value + slack, rounded)

    @classmethod
    def by_parts(cls, part: Callable[[slice], "Expected"], count: int) -> "Expected":
        """Joins the references for each entry of the first axis, which take far less memory than one for the whole."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = list(pool.map(part, (slice(index, index + 1) for index in range(count))))
        whole = cls.__new__(cls)
        vars(whole).update({name: np.concatenate([vars(x).pop(name) for x in parts]) for name in list(vars(parts[0]))})
        return whole

    def compare(self, result: NDArray[Any]) -> Comparison:
        result = _parts(result) if result.dtype.kind == "c" else result
        bits = f"u{result.itemsize}"
        if result.size == 0 or np.array_equal(result.view(bits), self.value.view(bits)):
            first = float(result.flat[0]) if result.size else 0.0
            return Comparison(0, 0.0, 0.0, first, first, (0,) * result.ndim)
        with np.errstate(all="ignore"):
            actual, reference = result.astype(np.float64), np.broadcast_to(self.value.astype(np.float64), result.shape)
            judged = result if result.dtype.kind in "biu" else actual
            passes = ((self._low <= judged) & (judged <= self._high)) | (np.isnan(actual) & np.isnan(reference))
            differences = np.where(passes & ~np.isfinite(reference), 0, np.abs(actual - reference))
        wrong = int(passes.size - np.count_nonzero(passes))
        worst = np.unravel_index(np.argmax(np.where(passes, -1, differences) if wrong else differences), result.shape)
        total, largest, expected, got = map(
            float, (differences.sum(), differences[worst], reference[worst], actual[worst])
        )
        return Comparison(wrong, total, largest, expected, got, tuple(map(int, worst)))


def round_to(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Rounds once, to nearest even. Integers saturate, and take NaN as 0."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        whole = np.rint(np.nan_to_num(values)) if values.dtype.kind == "f" else values
        inside = np.where((whole > limits.min) & (whole < limits.max), whole, 0).astype(dtype)
        return np.select([whole <= limits.min, whole >= limits.max], np.array([limits.min, limits.max], dtype), inside)
    if dtype == ml_dtypes.bfloat16:  # its own conversion goes through float32, and so rounds twice
        step = _last_place(values.astype(np.float64), dtype)
        values = np.rint(values / step) * step
    return np.asarray(values.astype(dtype))


def _parts(values: NDArray[Any]) -> NDArray[Any]:
    return np.stack([np.real(values), np.imag(values)], axis=-1)


def _last_place(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """Returns the spacing of `dtype`'s numbers around each value."""
    info = ml_dtypes.finfo(dtype)
    exponents = np.where(values == 0, info.minexp, np.frexp(values)[1] - 1)
    return np.asarray(np.ldexp(1.0, np.maximum(exponents, info.minexp) - info.nmant))

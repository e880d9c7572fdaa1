"""Defines the NumPy functions that a formula may call and that take several operations, such as `clip`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from ckcupy.runtime.dtypes import is_float

if TYPE_CHECKING:
    from ckcupy.formula.tracer import Tape


def _clip(tape: "Tape", x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for operation, bounds in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        for bound in bounds:
            x = x if bound is None else tape.record(operation, x, bound)
    return tape.record("positive", x)


def _select(tape: "Tape", condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"np.select is given {len(condlist)} conditions and {len(choicelist)} choices")
    dtype = _result_type(tape, *choicelist, default)
    chosen: Any = tape.where(True, default, default).astype(dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        chosen = np.where(condition, choice, chosen)
    return chosen


def _round(tape: "Tape", x: Any, decimals: int = 0) -> Any:
    if x.dtype.kind in "iu" and decimals >= 0:
        return tape.record("floor", x)
    if not decimals:
        return tape.record("rint", x)
    scale = 10.0**decimals
    rounded = tape.record("rint", x * scale) / scale
    return tape.record("rint", rounded).astype(x.dtype) if x.dtype.kind in "iu" else rounded


def _full_like(tape: "Tape", like: Any, fill_value: Any, dtype: Any = None) -> Any:
    return tape.record("positive", fill_value).astype(like.dtype if dtype is None else dtype)


def _nan_to_num(_: "Tape", x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not is_float(x.dtype):
        return x.copy() if copy else x
    rounded = x.astype(x.dtype)  # a float16 that is computed in float32 becomes infinite only here
    largest = float(ml_dtypes.finfo(x.dtype).max)
    result = np.where(rounded != rounded, np.full_like(x, nan), x)
    result = np.where(rounded == math.inf, np.full_like(x, largest if posinf is None else posinf), result)
    result = np.where(rounded == -math.inf, np.full_like(x, -largest if neginf is None else neginf), result)
    return result if copy else x.become(result)


def _modf(_: "Tape", x: Any) -> Any:
    whole = np.trunc(np.copysign(x, x))  # of the float type that NumPy gives an integer
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


def _isclose(_: "Tape", a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return is_close | (a != a) & (b != b) if equal_nan else is_close


def _logaddexp2(_: "Tape", x: Any, y: Any) -> Any:
    gap = np.where(x == y, 0, -np.fabs(_real(x) - y))
    return np.maximum(_real(x), y) + np.log1p(np.exp2(gap)) / math.log(2)


def _real(x: Any) -> Any:
    """Returns a value in the float type that NumPy's functions give it."""
    return np.copysign(x, x) if hasattr(x, "tape") else x


def _sinc(_: "Tape", x: Any) -> Any:
    angle = math.pi * x
    return np.where(x == 0, 1, np.sin(angle) / angle)


def _ldexp(tape: "Tape", x: Any, exponent: Any) -> Any:
    """Scales in three steps, since float64 cannot hold every factor that takes one of its values to another."""
    x = tape.record("copysign", x, x)
    whole = tape.record("maximum", tape.record("minimum", np.float64(1) * exponent, 2200), -2200)
    third = np.trunc(whole / 3)
    return (x * np.exp2(third) * np.exp2(third) * np.exp2(whole - 2 * third)).astype(x.dtype)


def _frexp(tape: "Tape", x: Any) -> Any:
    """The logarithm of a value just under a power of two may round up, which the second step corrects."""
    guess = np.where(np.isfinite(x) & (x != 0), np.floor(np.log2(abs(x.astype(np.float64)))) + 1, 0)
    exponent = (guess - ((x != 0) & (abs(_ldexp(tape, x.astype(np.float64), -guess)) < 0.5))).astype(np.int32)
    return _ldexp(tape, x, -exponent), exponent


def _nextafter(tape: "Tape", x: Any, toward: Any) -> Any:
    dtype = tape.record("copysign", x, toward).dtype
    x, limits = tape.record("positive", x).astype(dtype), ml_dtypes.finfo(dtype)
    fraction, exponent = _frexp(tape, x)
    leaves_binade = (abs(fraction) == 0.5) & ((toward > x) != (x > 0))
    exponent = np.where(x == 0, limits.minexp, exponent - leaves_binade)
    step = _ldexp(tape, np.where(toward > x, np.float64(1), -1), np.maximum(exponent - 1, limits.minexp) - limits.nmant)
    moved = np.copysign(np.where(np.isinf(x), float(limits.max), x + step), np.where(x == 0, step, x))
    return np.where(x == toward, toward, np.where(toward != toward, math.nan, moved)).astype(dtype)


def _lcm(_: "Tape", x: Any, y: Any) -> Any:
    return abs(x // np.gcd(x, y) * y)


def _scaled_by(factor: float) -> Callable[..., Any]:
    return lambda _, x: x * factor


def _result_type(_: "Tape", *values: Any) -> Any:
    return np.result_type(*(_sample(x) if hasattr(x, "tape") else x for x in values))


def _sample(x: Any) -> Any:
    return x.type.dtype.type(0).item() if x.type.is_weak else x.type.dtype


# Each takes the tape, and then NumPy's arguments.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "where": lambda tape, *arguments: tape.where(*arguments),
    "select": _select,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "fix": lambda tape, x: tape.record("trunc", x),
    "astype": lambda _, x, dtype, copy=True: x.astype(dtype),
    "result_type": _result_type,
    "copy": lambda _, x: x.copy(),
    "full_like": _full_like,
    "zeros_like": lambda tape, like, dtype=None: _full_like(tape, like, 0, dtype),
    "ones_like": lambda tape, like, dtype=None: _full_like(tape, like, 1, dtype),
    "float_power": lambda tape, x, y: tape.record("power", tape.record("multiply", x, np.float64(1)), y),
    "divmod": lambda tape, x, y: (tape.record("floor_divide", x, y), tape.record("remainder", x, y)),
    "modf": _modf,
    "nan_to_num": _nan_to_num,
    "isclose": _isclose,
    "logaddexp2": _logaddexp2,
    "sinc": _sinc,
    "ndtr": lambda tape, x: 0.5 * tape.record("erfc", x * -math.sqrt(0.5)),
    "ldexp": _ldexp,
    "frexp": _frexp,
    "nextafter": _nextafter,
    "lcm": _lcm,
    "bitwise_count": lambda tape, x: tape.record("count_bits", x).astype(np.uint8),
    "isposinf": lambda _, x: x == math.inf,
    "isneginf": lambda _, x: x == -math.inf,
    **dict.fromkeys(("deg2rad", "radians"), _scaled_by(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaled_by(180 / math.pi)),
}

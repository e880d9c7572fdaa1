"""Complex arithmetic, written in terms of real and imaginary parts."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.composites import COMPOSITES
from ckcupy.formula.operations import TraceError
from ckcupy.formula.promotion import common_type, type_of
from ckcupy.fusion.tracing.arrays import DO_IT_OUTSIDE, TracedComplex
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.scalars import is_number, sample
from ckcupy.runtime.dtypes import F32, F64, promote

MAX_MULTIPLIED_POWER = 100  # as in NumPy

# The functions that treat the two parts of their first argument alike.
PART_BY_PART = {
    *("getitem", "take", "take_along_axis", "roll", "transpose", "permute_dims", "matrix_transpose", "swapaxes"),
    *("moveaxis", "rollaxis", "squeeze", "flip", "fliplr", "flipud", "rot90", "diagonal", "sliding_window_view"),
    *("broadcast_to", "reshape", "ravel", "expand_dims", "atleast_1d", "atleast_2d", "copy"),
    *("sum", "mean", "cumsum", "negative", "positive", "round", "around"),
}


def make_complex(tape: Recorder, real: Any, imag: Any) -> TracedComplex:
    """Returns a new complex array with those parts, which are arrays or numbers."""
    parts = [x if is_number(x) else tape.as_array(x) for x in (real, imag)]
    dtype = promote(common_type(tuple(type_of(sample(x)) for x in parts), F64), F32)
    model: Any = max((x for x in parts if not is_number(x)), key=lambda x: x.size, default=tape.as_array(0))
    shape = np.broadcast_shapes(*(() if is_number(x) else x.shape for x in parts))
    result = TracedComplex(*(tape.apply("full_like", (model, x, dtype), {"shape": shape}) for x in parts))
    result.real.is_scalar = not shape
    return result


def apply(tape: Recorder, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Records a function of which at least one argument is complex."""
    first, *rest = (x if is_number(x) or not is_complex(x) else tape.as_array(x) for x in arguments)
    if name in PART_BY_PART and not (options.get("dtype") or options.get("initial")):
        return TracedComplex(*(tape.apply(name, (part, *rest), options) for part in first.parts))
    if name in _OTHERS:
        return _OTHERS[name](tape, first, *rest, **options)
    if name not in _ARITHMETIC or options:
        raise TraceError(f"the function applies {name} to complex numbers, which cannot be traced; {DO_IT_OUTSIDE}")
    result = _ARITHMETIC[name](*(part for x in (first, *rest) for part in _parts(tape, x, first, *rest)))
    return make_complex(tape, *result) if isinstance(result, tuple) else result


def _parts(tape: Recorder, x: Any, *peers: Any) -> tuple[Any, Any]:
    """Returns a value's parts, in the precision in which it meets the others. A real value has None for the second."""
    if is_number(x):
        return (x.real, x.imag) if is_complex(x) else (x, None)
    reals = (y.real if is_number(y) else tape.as_array(y).real for y in peers)
    types = tuple(type_of(sample(y)) for y in reals)
    x, dtype = tape.as_array(x), promote(common_type(types, F64), F32)
    return x.real.astype(dtype, copy=False), x.imag.astype(dtype, copy=False) if is_complex(x) else None


def _or_zero(part: Any) -> Any:
    return 0 if part is None else part


def _multiply(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    if b is None or d is None:
        return a * c, a * d if b is None else b * c
    return a * c - b * d, a * d + b * c


def _divide(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """Scales the divisor first, so that its square neither overflows nor underflows."""
    if d is None:
        return a / c, b / c
    scale = max(abs(c), abs(d)) if is_number(c) else np.maximum(abs(c), abs(d))
    c, d = c / scale, d / scale
    real, imag = _multiply(a, b, c, -d)
    return real / (c * c + d * d) / scale, imag / (c * c + d * d) / scale


def _exp(a: Any, b: Any) -> tuple[Any, Any]:
    return np.exp(a) * np.cos(b), np.exp(a) * np.sin(b)


def _sqrt(a: Any, b: Any) -> tuple[Any, Any]:
    larger = np.sqrt(0.5 * np.hypot(a, b) + 0.5 * abs(a))
    smaller = np.where(larger == 0, 0, 0.5 * abs(b) / larger)
    return np.where(a >= 0, larger, smaller), np.copysign(np.where(a >= 0, smaller, larger), b)


def _power(tape: Recorder, z: Any, exponent: Any) -> Any:
    is_whole = is_number(exponent) and not is_complex(exponent) and abs(exponent) <= MAX_MULTIPLIED_POWER
    if not (is_whole and exponent % 1 == 0):
        return np.where(z == 0, 0, np.exp(exponent * np.log(z if is_complex(z) else z + 0j)))
    if exponent <= 0:
        return 1 / z**-exponent if exponent else np.ones_like(z)
    half = z ** (int(exponent) // 2) if exponent > 1 else None
    return +z if half is None else half * half * z if exponent % 2 else half * half


def _where(tape: Recorder, condition: Any, x: Any, y: Any) -> TracedComplex:
    pairs = zip(_parts(tape, x, x, y), _parts(tape, y, x, y), strict=True)
    mask = condition != 0 if is_complex(condition) else condition
    return make_complex(tape, *(tape.where(mask, *map(_or_zero, pair)) for pair in pairs))


def _astype(tape: Recorder, z: TracedComplex, dtype: Any, *, copy: bool = True) -> Any:
    if (dtype := np.dtype(dtype)).kind != "c":
        return z != 0 if dtype.kind == "b" else z.real.astype(dtype)
    return TracedComplex(*(part.astype(np.finfo(dtype).dtype, copy=copy) for part in z.parts))


def _assign(tape: Recorder, z: Any, value: Any) -> None:
    if not is_complex(z):
        raise TypeError(f"the function assigns complex numbers to an array of {z.dtype}; assign their .real")
    value = value if is_number(value) else tape.as_array(value).copy()
    for part, new in zip(z.parts, (value.real, value.imag), strict=True):
        tape.apply("assign", (part, new), {})


def _var(tape: Recorder, z: TracedComplex, *more: Any, **options: Any) -> Any:
    return z.real.var(*more, **options) + z.imag.var(*more, **options)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: (a + c, d if b is None else b if d is None else b + d),
    "subtract": lambda a, b, c, d: (a - c, -d if b is None else b if d is None else b - d),
    "multiply": _multiply,
    **dict.fromkeys(("divide", "true_divide"), _divide),
    "reciprocal": lambda a, b: _divide(1, None, a, b),
    "square": lambda a, b: _multiply(a, b, a, b),
    **dict.fromkeys(("conj", "conjugate"), lambda a, b: (a, -b)),
    "absolute": np.hypot,
    "exp": _exp,
    "log": lambda a, b: (np.log(np.hypot(a, b)), np.arctan2(b, a)),
    "sqrt": _sqrt,
    "sin": lambda a, b: (np.sin(a) * np.cosh(b), np.cos(a) * np.sinh(b)),
    "cos": lambda a, b: (np.cos(a) * np.cosh(b), -np.sin(a) * np.sinh(b)),
    "equal": lambda a, b, c, d: (a == c) & (_or_zero(b) == _or_zero(d)),
    "not_equal": lambda a, b, c, d: (a != c) | (_or_zero(b) != _or_zero(d)),
    "isnan": lambda a, b: np.isnan(a) | np.isnan(b),
    "isinf": lambda a, b: np.isinf(a) | np.isinf(b),
    "isfinite": lambda a, b: np.isfinite(a) & np.isfinite(b),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "power": _power,
    "where": _where,
    "astype": _astype,
    "isclose": COMPOSITES["isclose"],
    "any": lambda tape, z, *more, **options: (z != 0).any(*more, **options),
    "all": lambda tape, z, *more, **options: (z != 0).all(*more, **options),
    "var": _var,
    "std": lambda *arguments, **options: np.sqrt(_var(*arguments, **options)),
    "assign": _assign,
}

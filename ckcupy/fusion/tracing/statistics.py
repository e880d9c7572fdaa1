"""NumPy's norms, statistics and comparisons of whole arrays, written in terms of its other functions."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.reductions import widened
from ckcupy.fusion.tracing.scalars import plain
from ckcupy.fusion.tracing.shapes import with_rank
from ckcupy.ops.axes import axis_number, axis_numbers
from ckcupy.runtime.dtypes import F64, is_float, promote


def _vector_norm(tape: Recorder, x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    sizes = abs(x if is_float(x.dtype) or is_complex(x) else x.astype(F64))
    if math.isinf(ord):
        return sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    return ((widened(sizes) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)).astype(sizes.dtype, copy=False)


def _norm(tape: Recorder, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else axis_numbers(axis)
    if isinstance(ord, str) and len(axes) != 2:
        raise ValueError(f"a norm of order {ord!r} is over two axes, and not over {len(axes)}")
    if len(axes) < 2 or ord in (None, "fro"):
        return _vector_norm(tape, x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
    if len(axes) > 2:
        raise ValueError(f"a norm of order {ord!r} is over one axis or two, and not over {len(axes)}")
    if ord not in (1, -1, math.inf, -math.inf):
        raise TraceError(f"the function takes a matrix's norm of order {ord!r}; only 'fro', 1 and inf can be traced")
    sums = _vector_norm(tape, x, axis=axes[math.isinf(ord)], keepdims=True, ord=1)
    return _vector_norm(tape, sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, ord))


def _average(tape: Recorder, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = tape.as_array(a)
    if weights is None:
        return x.mean(axis, keepdims=keepdims)
    weights = tape.as_array(weights)
    weights = weights.astype(promote(weights.dtype, F64 if x.dtype.kind in "biu" else x.dtype), copy=False)
    if weights.shape != x.shape:
        if axis is None:
            raise TypeError(f"np.average needs an axis when the weights' shape, {weights.shape}, is not {x.shape}")
        axes = [axis_number(each, x.ndim) for each in axis_numbers(axis)]
        if weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"weights of shape {weights.shape} match neither {x.shape} nor its axis {axis}")
        weights = np.moveaxis(with_rank(weights, x.ndim), range(-len(axes), 0), axes)
    return (x * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


def _cov(
    tape: Recorder,
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [tape.as_array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ValueError(f"np.cov takes one dimension or two, and is given {' and '.join(str(x.shape) for x in given)}")
    dtype = promote(F64, *(x.dtype for x in given)) if dtype is None else dtype
    given[1:] = [x.T if not rowvar and x.shape[:-1] == (1,) else x for x in given[1:]]  # one row of y is one variable
    parts = [np.atleast_2d(x if rowvar else x.T).astype(dtype, copy=False) for x in given]
    variables = np.concatenate(parts) if len(parts) > 1 else parts[0]
    centred = variables - variables.mean(1, keepdims=True)
    degrees_of_freedom = max(centred.shape[1] - (not bias if ddof is None else plain(ddof)), 0)
    return (centred @ centred.T.conj() / degrees_of_freedom).squeeze()


def _corrcoef(tape: Recorder, x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(tape, x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


def _polyval(tape: Recorder, p: Any, x: Any) -> Any:
    x = tape.as_array(x)
    return functools.reduce(lambda value, coefficient: value * x + coefficient, tape.as_array(p), np.zeros_like(x))


def _array_equal(tape: Recorder, a1: Any, a2: Any) -> Any:
    a1, a2 = tape.as_array(a1), tape.as_array(a2)
    return (a1 == a2).all() if a1.shape == a2.shape else tape.as_array(False)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "norm": _norm,
    "vector_norm": _vector_norm,
    "average": _average,
    "cov": _cov,
    "corrcoef": _corrcoef,
    "polyval": _polyval,
    "count_nonzero": lambda tape, a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims),
    "ptp": lambda tape, a, axis=None, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims),
    "allclose": lambda tape, *arguments, **options: tape.apply("isclose", arguments, options).all(),
    "array_equal": _array_equal,
}

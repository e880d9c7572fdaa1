"""Reductions: `reduce`, with everything that the kernel offers, and NumPy's own, under their own signatures.

Beside NumPy's arguments each takes `instance=`: a `DeviceReduce`, or its name, in place of the cost model's choice.
"""

import functools
import math
from typing import Any

import numpy as np

from ckcupy.formula.binding import BuiltIn
from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.axes import read_axis
from ckcupy.ops.call import Call
from ckcupy.ops.reduce.lowering import COMPLEX_OPTIONS, ReduceOptions, make_reduce_call
from ckcupy.ops.reduce_ops import OPERATORS, Operator
from ckcupy.runtime.current import asarray, checked_target
from ckcupy.runtime.dtypes import U64, as_dtype, is_float
from ckcupy.runtime.foreign import from_dlpack
from ckcupy.runtime.target import Array

Described = tuple[Call, Any]

_NANSUM = Operator("Sum", lambda x: np.where(x == x, x, 0))
_VAR = Operator("Variance", is_real=True)
_STD = _VAR._replace(finish=np.sqrt)

# How each function that takes `initial=` merges it with the result.
_MERGES = {
    "sum": np.add,
    "nansum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "nanmax": np.fmax,
    "nanmin": np.fmin,
}


@drop_in
def reduce(
    x: Array,
    op: str,
    axis: Any = None,
    *,
    keepdims: bool = False,
    alpha: Any = 1,
    beta: Any = 0,
    propagate_nan: bool = True,
    return_indices: bool = False,
    pre: Any = None,
    out: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> Described:
    """Computes `out = alpha * epilogue(op(pre(x))) + beta * out`, over any axes, in one pass.

    Args:
        op: "sum", "prod", "min", "max", "absmax", "mean", "norm1", "norm2" or "logsumexp".
        axis: An axis, a tuple of them, or None for all. They are axes of `x` broadcast with `pre`'s operands.
        alpha, beta: The factors of the result and of what `out` held. With `beta=0`, `out` is not read.
        propagate_nan: If False, "min", "max" and "absmax" skip NaNs.
        return_indices: For those three, return `(values, indices)`, and take that pair as `out`. An index is the
            row-major position within the reduced axes of the first element that wins.
        pre: A formula for each element, before it is reduced; see `ck.epilogue`.
        dtype: The result's type, to which the accumulator is converted once.
        epilogue: A formula for each result.
    """
    call = make_reduce_call(
        *(x, out, op, axis),
        keepdims=keepdims,
        alpha=alpha,
        beta=beta,
        propagate_nan=propagate_nan,
        return_indices=return_indices,
        pre=pre,
        dtype=dtype,
        epilogue=epilogue,
    )
    return call, instance


@drop_in
def sum(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the sum, as `numpy.sum` does. Floats are summed in float32 or wider, and rounded once."""
    return _as_numpy("sum", a, out, ReduceOptions(OPERATORS["sum"], axis, keepdims, dtype), where, initial), instance


@drop_in
def nansum(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the sum in which NaNs count as 0, as `numpy.nansum` does."""
    return _as_numpy("nansum", a, out, ReduceOptions(_NANSUM, axis, keepdims, dtype), where, initial), instance


@drop_in
def prod(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the product, as `numpy.prod` does."""
    return _as_numpy("prod", a, out, ReduceOptions(OPERATORS["prod"], axis, keepdims, dtype), where, initial), instance


@drop_in
def mean(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    instance: Any = None,
) -> Described:
    """Returns the mean, as `numpy.mean` does."""
    return _as_numpy("mean", a, out, ReduceOptions(OPERATORS["mean"], axis, keepdims, dtype), where), instance


@drop_in
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    instance: Any = None,
) -> Described:
    """Returns the variance, as `numpy.var` does, in one pass. A large mean costs no accuracy."""
    return _as_numpy("var", a, out, ReduceOptions(_VAR, axis, keepdims, dtype, ddof=ddof), where), instance


@drop_in
def std(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    instance: Any = None,
) -> Described:
    """Returns the standard deviation, as `numpy.std` does, in one pass. A large mean costs no accuracy."""
    return _as_numpy("std", a, out, ReduceOptions(_STD, axis, keepdims, dtype, ddof=ddof), where), instance


@drop_in
def max(
    a: Array,
    axis: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the largest element, as `numpy.max` does. A NaN wins."""
    options = ReduceOptions(OPERATORS["max"], axis, keepdims)
    return _as_numpy("max", a, out, options, where, initial), instance


@drop_in
def min(
    a: Array,
    axis: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the least element, as `numpy.min` does. A NaN wins."""
    options = ReduceOptions(OPERATORS["min"], axis, keepdims)
    return _as_numpy("min", a, out, options, where, initial), instance


@drop_in
def nanmax(
    a: Array,
    axis: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the largest element that is not NaN, as `numpy.nanmax` does. A slice of NaNs gives NaN."""
    options = ReduceOptions(OPERATORS["max"], axis, keepdims, propagate_nan=False)
    return _as_numpy("nanmax", a, out, options, where, initial), instance


@drop_in
def nanmin(
    a: Array,
    axis: Any = None,
    out: Array = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    *,
    instance: Any = None,
) -> Described:
    """Returns the least element that is not NaN, as `numpy.nanmin` does. A slice of NaNs gives NaN."""
    options = ReduceOptions(OPERATORS["min"], axis, keepdims, propagate_nan=False)
    return _as_numpy("nanmin", a, out, options, where, initial), instance


@drop_in
def argmax(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """Returns the position of the first NaN, or else of the first largest element, as `cupy.argmax` does."""
    options = ReduceOptions(OPERATORS["max"], axis, keepdims, dtype, has_values=False, has_indices=True)
    return _as_numpy("argmax", a, out, options), instance


@drop_in
def argmin(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """Returns the position of the first NaN, or else of the first least element, as `cupy.argmin` does."""
    options = ReduceOptions(OPERATORS["min"], axis, keepdims, dtype, has_values=False, has_indices=True)
    return _as_numpy("argmin", a, out, options), instance


@drop_in
def vector_norm(
    x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2, instance: Any = None
) -> Described:
    """Returns the norm of a real array, as `numpy.linalg.vector_norm` does. No power overflows or underflows."""
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise ValueError(f"ord is {ord!r}, which is no order for vectors; pass a number, or numpy.inf")
    order = 1 if ord == math.inf and 0 in getattr(x, "shape", ()) else float(ord)  # either norm of nothing is 0
    options = ReduceOptions(_norm(order), read_axis(axis), keepdims, casts_freely=True, keeps_order=True)
    return Call(options, ("x",), (x,), (), ()), instance


@drop_in
def logsumexp(
    x: Array,
    axis: Any = None,
    *,
    keepdims: bool = False,
    pre: Any = None,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> Described:
    """Returns `log(sum(exp(x)))`, in one pass and with no overflow. The arguments are those of `ck.reduce`."""
    options = {"keepdims": keepdims, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return make_reduce_call(x, out, "logsumexp", axis, **options), instance


@functools.lru_cache(64)
def _norm(order: float) -> Operator:
    if order in (1, 2):
        return OPERATORS[f"norm{order:g}"]
    if order == 0:
        return Operator("Sum", lambda x: x != 0, is_real=True)
    if math.isinf(order):
        return Operator("Max" if order > 0 else "Min", lambda x: np.abs(x * 1.0), is_real=True)
    return Operator("Sum", lambda x: np.abs(x * 1.0) ** order, lambda total: total ** (1 / order), True, order)


@BuiltIn
def _with_initial(result: Any, initial: Any, merge: Any) -> Any:
    would_meet_as_floats = U64 in (result.dtype, initial.dtype) and not any(
        is_float(x.dtype) for x in (result, initial)
    )
    return merge(result, initial.astype(result.dtype) if would_meet_as_floats else initial)


def _as_numpy(name: str, a: Array, out: Array, options: ReduceOptions, where: Any = True, initial: Any = None) -> Call:
    options = options._replace(
        axis=read_axis(options.axis), casts_freely=True, keeps_order=options.has_values, has_initial=initial is not None
    )
    masks = (where,) if not np.isscalar(where) else () if where else (asarray(False),)
    if masks and options.operator.is_extreme and initial is None:
        raise ValueError(f"{name} has no identity, so where= needs initial=, which is the result if nothing is chosen")
    formulas = (
        () if initial is None else (None, _with_initial(_as_result(initial, a, out, options), _MERGES[name]), None)
    )
    names = ("a", "where")[: 1 + len(masks)]
    return Call(options._replace(numpy_name=name), names, (a, *masks), formulas, () if out is None else (out,))


def _as_result(initial: Any, a: Array, out: Array, options: ReduceOptions) -> Any:
    """Converts `initial` to the result's type, as NumPy does."""
    if not np.isscalar(initial):
        raise TypeError(f"initial is a {type(initial).__name__}; it must be one number")
    name, array = ("a", from_dlpack(a)) if out is None else ("out", from_dlpack(out))
    checked_target(name, array)
    dtype = options.operator.result_type(array.dtype) if out is None else array.dtype
    if array.dtype.kind == "c":
        raise TypeError(COMPLEX_OPTIONS)
    return np.array(initial, dtype if options.dtype is None else as_dtype(options.dtype))[()]

"""Reductions: `reduce`, with everything that the kernel offers, and CuPy's own, under their own signatures.

Beside CuPy's arguments each takes `instance=`: a `DeviceReduce`, or its name, in place of the cost model's choice.
"""

import functools
import math
from typing import Any

import numpy as np

from ckcupy.functions.dispatch import Delegated, Task, drop_in
from ckcupy.ops.base import Menu
from ckcupy.ops.call import Call, Request
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.ops.reduce.axes import read_axis
from ckcupy.ops.reduce.operators import OPERATORS, Operator
from ckcupy.ops.reduce.problem import Reduction, describe_reduce, pose_reduce
from ckcupy.runtime.dtypes import as_dtype
from ckcupy.runtime.target import Array

_MENU = Menu((DeviceReduce,))

Described = tuple[Call, Any]

_NANSUM = Operator("Total", lambda x: np.where(x == x, x, 0))
_VAR = Operator("Variance", is_real=True)
_STD = _VAR._replace(finish=np.sqrt)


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
    """`out = alpha * epilogue(op(pre(x))) + beta * out`, over any axes, in one pass.

    Args:
        op: "sum", "prod", "min", "max", "absmax", "mean", "norm1" or "norm2".
        axis: An axis, a tuple of them, or None for all. They are axes of `x` broadcast with `pre`'s operands.
        alpha, beta: Scales. With `beta=0`, `out` is not read.
        propagate_nan: If False, "min", "max" and "absmax" skip NaNs.
        return_indices: For those three, return `(values, indices)`, and take that pair as `out`. An index is the
            row-major position within the reduced axes of the first element that wins.
        pre: A formula for each element, before it is folded; see `ck.epilogue`.
        dtype: The result's type, to which the wide value is converted once.
        epilogue: A formula for each result.
    """
    call = describe_reduce(
        *(_pose, x, out, op, axis),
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
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """As `cupy.sum`. Floats are summed in float32 or wider, and rounded once."""
    return _as_cupy("sum", a, out, OPERATORS["sum"], axis, keepdims, dtype), instance


@drop_in
def nansum(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """As `cupy.nansum`: NaNs count as 0."""
    return _as_cupy("nansum", a, out, _NANSUM, axis, keepdims, dtype), instance


@drop_in
def prod(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """As `cupy.prod`."""
    return _as_cupy("prod", a, out, OPERATORS["prod"], axis, keepdims, dtype), instance


@drop_in
def mean(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """As `cupy.mean`."""
    return _as_cupy("mean", a, out, OPERATORS["mean"], axis, keepdims, dtype), instance


@drop_in
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    instance: Any = None,
) -> Described:
    """As `cupy.var`, in one pass, and accurate however large the mean."""
    return _as_cupy("var", a, out, _VAR, axis, keepdims, dtype, ddof=ddof), instance


@drop_in
def std(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Array = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    instance: Any = None,
) -> Described:
    """As `cupy.std`, in one pass, and accurate however large the mean."""
    return _as_cupy("std", a, out, _STD, axis, keepdims, dtype, ddof=ddof), instance


@drop_in
def max(a: Array, axis: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None) -> Described:
    """As `cupy.max`: a NaN wins."""
    return _as_cupy("max", a, out, OPERATORS["max"], axis, keepdims), instance


@drop_in
def min(a: Array, axis: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None) -> Described:
    """As `cupy.min`: a NaN wins."""
    return _as_cupy("min", a, out, OPERATORS["min"], axis, keepdims), instance


@drop_in
def nanmax(a: Array, axis: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None) -> Described:
    """As `cupy.nanmax`. NaNs alone give NaN, with no warning, for which the call would have to wait."""
    return _as_cupy("nanmax", a, out, OPERATORS["max"], axis, keepdims, propagate_nan=False), instance


@drop_in
def nanmin(a: Array, axis: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None) -> Described:
    """As `cupy.nanmin`. NaNs alone give NaN, with no warning, for which the call would have to wait."""
    return _as_cupy("nanmin", a, out, OPERATORS["min"], axis, keepdims, propagate_nan=False), instance


@drop_in
def argmax(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """As `cupy.argmax`: the position of the first NaN, or else of the first largest element."""
    return _as_cupy("argmax", a, out, OPERATORS["max"], axis, keepdims, dtype, locates=True), instance


@drop_in
def argmin(
    a: Array, axis: Any = None, dtype: Any = None, out: Array = None, keepdims: bool = False, *, instance: Any = None
) -> Described:
    """As `cupy.argmin`: the position of the first NaN, or else of the first least element."""
    return _as_cupy("argmin", a, out, OPERATORS["min"], axis, keepdims, dtype, locates=True), instance


@drop_in
def vector_norm(
    x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2, instance: Any = None
) -> Described:
    """As `numpy.linalg.vector_norm`, for real arrays and any `ord`."""
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise ValueError(f"ord is {ord!r}, which is no order for vectors; pass a number, or numpy.inf")
    options = Reduction(_norm(float(ord)), read_axis(axis), keepdims, casts_freely=True)
    return Call(_pose, ("x",), (x,), (), (), (options,)), instance


@functools.lru_cache(64)
def _norm(order: float) -> Operator:
    if order in (1, 2):
        return OPERATORS[f"norm{order:g}"]
    if order == 0:
        return Operator("Total", lambda x: x != 0, is_real=True)
    if math.isinf(order):
        return Operator("Largest" if order > 0 else "Least", lambda x: np.abs(x * 1.0), is_real=True)
    return Operator("Total", lambda x: np.abs(x * 1.0) ** order, lambda total: total ** (1 / order), is_real=True)


def _as_cupy(
    name: str,
    a: Array,
    out: Array,
    op: Operator,
    axis: Any,
    keepdims: bool,
    dtype: Any = None,
    *,
    propagate_nan: bool = True,
    locates: bool = False,
    ddof: float = 0,
) -> Call:
    options = Reduction(op, read_axis(axis), keepdims, dtype, propagate_nan, not locates, locates, ddof, True)
    return Call(_pose_or_delegate, ("a",), (a,), (), () if out is None else (out,), (options, name))


def _pose(request: Request, options: Reduction) -> Task:
    return Task(_MENU, *pose_reduce(request, options))


def _pose_or_delegate(request: Request, options: Reduction, name: str) -> Task | Delegated:
    types = [x.dtype for x in (*request.inputs, *request.outs)] + (
        [] if options.dtype is None else [as_dtype(options.dtype)]
    )
    if all(dtype.kind != "c" for dtype in types):
        return _pose(request, options)
    given = {"axis": options.axis, "keepdims": options.keepdims, "dtype": options.dtype, "ddof": options.ddof or None}
    return Delegated(name, "no kernel has complex numbers", {key: x for key, x in given.items() if x is not None})

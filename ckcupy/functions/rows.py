"""Softmax and the norms. Each reads a row once, if the chip can hold it."""

from typing import Any

from ckcupy.functions.dispatch import Task, drop_in
from ckcupy.ops.base import Menu
from ckcupy.ops.call import Call, Request
from ckcupy.ops.rows import DeviceNormalization, DeviceSoftmax
from ckcupy.ops.rows.problem import SOFTMAXES, Rows, describe_rows, pose_rows
from ckcupy.runtime.target import Array


@drop_in
def softmax(
    x: Array,
    axis: Any = -1,
    *,
    pre: Any = None,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """`epilogue(softmax(pre(x)))`. Entries of -inf give 0; a row of nothing else gives NaN.

    Args:
        axis: An axis, a tuple of them, or None for all. They are axes of `x` broadcast with `pre`'s operands.
        pre: A formula for each element of the input, such as a scale and a mask; see `ck.epilogue`.
        out, dtype, epilogue, instance: As for `ck.matmul`. `out` may be `x`, at no cost.
    """
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return describe_rows(_pose, "softmax", x, out, **options), instance


@drop_in
def log_softmax(
    x: Array,
    axis: Any = -1,
    *,
    pre: Any = None,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """The logarithm of `ck.softmax`, with its arguments. It stays finite where that would round to 0."""
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return describe_rows(_pose, "log_softmax", x, out, **options), instance


@drop_in
def layer_norm(
    x: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    axis: Any = -1,
    pre: Any = None,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, accurate however large the mean.

    `weight` and `bias` have the lengths of the axes that are normalised. The other arguments are `ck.softmax`'s.
    """
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return describe_rows(_pose, "layer_norm", x, out, weight, bias, eps=eps, **options), instance


@drop_in
def rms_norm(
    x: Array,
    weight: Array = None,
    *,
    eps: float = 1e-6,
    axis: Any = -1,
    pre: Any = None,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """`x / sqrt(mean(x**2) + eps) * weight`, with `ck.layer_norm`'s arguments."""
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return describe_rows(_pose, "rms_norm", x, out, weight, eps=eps, **options), instance


def _pose(request: Request, options: Rows) -> Task:
    problem = pose_rows(request, options)
    return Task(Menu((DeviceSoftmax if options.op in SOFTMAXES else DeviceNormalization,)), problem, problem.writes)

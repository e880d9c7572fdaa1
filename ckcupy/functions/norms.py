"""Softmax and the norms. Each reads a row once, if the chip can hold it."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.norm.lowering import make_norm_call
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
    """Returns `epilogue(softmax(pre(x)))`. An entry of -inf gives 0, and a row of nothing but -inf gives NaN.

    Args:
        axis: An axis, a tuple of them, or None for all. They are axes of `x` broadcast with `pre`'s operands.
        pre: A formula for each element of the input, such as a scale and a mask; see `ck.epilogue`.
        out, dtype, epilogue, instance: As for `ck.matmul`. `out` may be `x`, at no cost.
    """
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return make_norm_call("softmax", x, out, **options), instance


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
    """Returns the logarithm of `ck.softmax`, whose arguments it takes. It is finite even where softmax rounds to 0."""
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return make_norm_call("log_softmax", x, out, **options), instance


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
    """Returns `(x - mean) / sqrt(var + eps) * weight + bias`. It is accurate however large the mean is.

    `weight` and `bias` have the lengths of the axes that are normalised. The other arguments are `ck.softmax`'s.
    """
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return make_norm_call("layer_norm", x, out, weight, bias, eps=eps, **options), instance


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
    """Returns `x / sqrt(mean(x**2) + eps) * weight`. The arguments are those of `ck.layer_norm`."""
    options = {"axis": axis, "pre": pre, "dtype": dtype, "epilogue": epilogue}
    return make_norm_call("rms_norm", x, out, weight, eps=eps, **options), instance

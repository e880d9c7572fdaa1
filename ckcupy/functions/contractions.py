"""Sums of products over any axes."""

import operator
from typing import Any

import numpy as np

from ckcupy.formula.binding import bind
from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.axes import axis_numbers
from ckcupy.ops.call import Call, Options
from ckcupy.ops.gemm.einsum import DotOptions, EinsumOptions, TensordotOptions, subscripts_of
from ckcupy.runtime.current import asarray
from ckcupy.runtime.target import Array


@drop_in
def dot(
    a: Array, b: Array, out: Array = None, *, dtype: Any = None, epilogue: Any = None, instance: Any = None
) -> tuple[Call, Any]:
    """Returns the sums of products over the last axis of `a` and the last but one of `b`, as `cupy.dot` does.

    Its keywords are those of `ck.matmul`.
    """
    return DotOptions.call(a, b, out, bind(epilogue), dtype), instance


@drop_in
def tensordot(
    a: Array,
    b: Array,
    axes: Any = 2,
    *,
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the sums of products over some axes, as `cupy.tensordot` does. The keywords are those of `ck.matmul`.

    Args:
        axes: A number, for so many of the last axes of `a` and the first of `b`; or the axes of `a` and those of `b`.
    """
    if isinstance(axes, list | tuple | np.ndarray) and len(axes) != 2:
        raise ValueError(f"axes is {axes!r}; give a number, or the axes of a and those of b")
    axes = tuple(map(axis_numbers, axes)) if np.iterable(axes) else operator.index(axes)
    return _call(TensordotOptions(axes, dtype), ("a", "b"), (a, b), out, epilogue), instance


@drop_in
def einsum(
    *operands: Any,
    out: Array = None,
    optimize: Any = True,
    order: str = "K",
    casting: str = "same_kind",
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the sums of products that the subscripts describe, as `numpy.einsum` does.

    Each product of two operands is one GEMM. `ck.explain` lists the steps, and any operand that is copied.

    Args:
        operands: The subscripts, such as "bij,bjk->bik", and then the arrays. Or each array and then a list of the
            numbers of its axes, and at the end perhaps the result's list.
        optimize: How the order of several products is found: True, False for left to right, "greedy", "optimal", or a
            path from `numpy.einsum_path`.
        order: The memory order of a result that is allocated. With "K", it is the one that is fastest to write.
        out, casting, dtype, epilogue: These are as for `ck.matmul`.
        instance: The instance for the last step.
    """
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:
        has_output, arrays = len(operands) % 2 == 1, operands[:-1:2]
        subscripts = subscripts_of([*operands[1::2], *operands[-1:] * has_output], has_output)
    arrays = tuple(asarray(np.asarray(x)) if np.isscalar(x) else x for x in arrays)
    if isinstance(optimize, list | tuple):
        optimize = tuple(tuple(step) if isinstance(step, list) else step for step in optimize)
    names = tuple(f"operand {number}" for number in range(len(arrays)))
    return _call(EinsumOptions(subscripts, dtype, order, casting, optimize), names, arrays, out, epilogue), instance


def _call(options: Options, names: tuple[str, ...], arrays: tuple[Array, ...], out: Array, epilogue: Any) -> Call:
    return Call(options, names, arrays, (bind(epilogue),), () if out is None else (out,))

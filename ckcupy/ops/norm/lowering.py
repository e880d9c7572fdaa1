"""Reads the arguments of softmax and the norms."""

from typing import Any, NamedTuple

from ckcupy.formula.binding import BuiltIn, bind
from ckcupy.formula.codegen import identity
from ckcupy.ops.axes import common_shape, normalised_axes, read_axis
from ckcupy.ops.call import Call, CallSpec, Lowered
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula, chained
from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.reduce_ops import powers_stay_in_range, real_type
from ckcupy.runtime.dtypes import F64, is_float, require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor


class NormOptions(NamedTuple):
    """These are the options of a softmax or a norm."""

    op: str
    axis: int | tuple[int, ...] | None
    eps: float
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        problem = lower_norm(spec, self)
        return Lowered(problem, tuple(problem.writes))


@BuiltIn
def _weighted(value: Any, weight: Any) -> Any:
    return value * weight


@BuiltIn
def _biased(value: Any, bias: Any) -> Any:
    return value + bias


def make_norm_call(
    op: str,
    x: Array,
    out: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 0.0,
    axis: Any = -1,
    pre: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; it must be 0 or more")
    scaling = None if weight is None else _weighted(weight)._replace(names=("weight",))
    shift = None if bias is None else _biased(bias)._replace(names=("bias",))
    formulas, outs = (bind(pre), scaling, shift, bind(epilogue)), () if out is None else (out,)
    return Call(NormOptions(op, read_axis(axis), float(eps), dtype), ("x",), (x,), formulas, outs)


def lower_norm(spec: CallSpec, options: NormOptions, affine_axes: Shape | None = None) -> NormProblem:
    """Returns the problem. Its weight and bias lie along `affine_axes`, or by default along the row's axes."""
    (x,), (pre, scaling, shift, formula) = spec.inputs, spec.formulas
    require_kernel_type(x.name, x.dtype)
    arguments = x, *(pre.operands if pre else ())
    shape = common_shape(arguments)
    axes = normalised_axes(options.axis, len(shape), allows_no_axes=True)
    result = spec.output(shape, spec.result_type(options.dtype, x.dtype if is_float(x.dtype) else F64))
    require_kernel_type(result.name, result.dtype)

    real = real_type(x.dtype, result.dtype)
    term = pre.as_term(x.dtype, real) if pre else identity(real)
    accumulator = Accumulator(real_type(real, term.result), real=real)
    is_type_given = spec.is_type_given(options.dtype)
    finish = Epilogue.of(formula, accumulator, result, is_type_given=is_type_given)  # which checks the result's type
    if affine := [laid_along(each, shape, affine_axes or axes) for each in (scaling, shift) if each]:
        finish = Epilogue.of(chained(*affine, formula), accumulator, result, is_type_given=is_type_given)
    inputs = tuple(y.broadcast_to(shape) if isinstance(y, Tensor) else y for y in arguments)
    return NormProblem(
        *(options.op, options.eps, shape, axes, inputs, term, accumulator.dtype, finish),
        fast_math=accumulator.dtype != F64 and result.dtype.itemsize <= 2,
        has_small_range=not pre and powers_stay_in_range(x.dtype, 2, real),
    )


def laid_along(formula: UntypedFormula, shape: Shape, axes: tuple[int, ...]) -> UntypedFormula:
    """Lays a weight or a bias along the row's axes."""
    (operand,), row = formula.operands, tuple(shape[axis] for axis in axes)
    if not isinstance(operand, Tensor):
        return formula
    if operand.shape != row:
        raise ValueError(
            f"{operand.name} has shape {operand.shape}, but x is {shape}, so along axes {axes} it must be {row}"
        )
    for axis in range(len(shape)):
        operand = operand if axis in axes else operand.with_new_axis(axis)
    return formula._replace(operands=(operand,))

"""Reads the arguments of softmax and the norms."""

from typing import Any, NamedTuple

from ckcupy.formula.binding import BuiltIn, bind
from ckcupy.formula.codegen import identity
from ckcupy.ops.axes import common_shape, normalised_axes, read_axis
from ckcupy.ops.call import Call, CallSpec, Lowered
from ckcupy.ops.checks import integer, one_of
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula, chained
from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.reduce_ops import powers_stay_in_range, real_type
from ckcupy.runtime.dtypes import F64, is_float, require_kernel_type
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

_CHANNEL_AXES = {"NHWC": -1, "NCHW": 1}


class NormOptions(NamedTuple):
    """These are the options of a softmax or a norm."""

    op: str
    axis: int | tuple[int, ...] | None
    eps: float
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        problem = _lower(spec, self)
        return Lowered(problem, tuple(problem.writes))


class GroupNormOptions(NamedTuple):
    """A group norm is a layer norm of a view that has an axis for the groups, and one for each group's channels."""

    groups: int
    channel_axis: int
    eps: float
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        (x,), groups = spec.inputs, self.groups
        if x.ndim < 2:
            raise ValueError(f"x has shape {x.shape}; it needs an axis of images and one of channels")
        axis = self.channel_axis % x.ndim
        size, rest = divmod(x.shape[axis], groups)
        if rest:
            raise ValueError(f"x has shape {x.shape}, so {x.shape[axis]} channels, which {groups} groups cannot share")

        def grouped(y: Any) -> Any:
            return y.split(axis, groups, size)

        whole = _lower(spec, NormOptions("layer_norm", None, self.eps, self.dtype), affine_axes=(axis,))
        axes = tuple(each for each in range(1, x.ndim + 1) if each != axis)
        source, epilogue = grouped(whole.inputs[0]), whole.epilogue.map(grouped)
        problem = replace(whole, shape=source.shape, axes=axes, inputs=(source,), epilogue=epilogue)
        return Lowered(problem, tuple(whole.writes))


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


def make_group_norm_call(x: Array, out: Array, groups: int, *affine: Array, layout: str, **options: Any) -> Call:
    if integer("groups", groups) < 1:
        raise ValueError(f"groups is {groups}; it must be 1 or more")
    call, channel_axis = (
        make_norm_call("layer_norm", x, out, *affine, **options),
        _CHANNEL_AXES[one_of("layout", layout, _CHANNEL_AXES)],
    )
    return call._replace(options=GroupNormOptions(int(groups), channel_axis, float(options["eps"]), options["dtype"]))


def _lower(spec: CallSpec, options: NormOptions, affine_axes: Shape | None = None) -> NormProblem:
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
    is_type_given = options.dtype is not None or bool(spec.outs)
    finish = Epilogue.of(formula, accumulator, result, is_type_given=is_type_given)
    if affine := [_along(each, shape, affine_axes or axes) for each in (scaling, shift) if each]:
        finish = Epilogue.of(chained(*affine, formula), accumulator, result, is_type_given=is_type_given)
    inputs = tuple(y.broadcast_to(shape) if isinstance(y, Tensor) else y for y in arguments)
    return NormProblem(
        *(options.op, options.eps, shape, axes, inputs, term, accumulator.dtype, finish),
        fast_math=accumulator.dtype != F64 and result.dtype.itemsize <= 2,
        has_small_range=not pre and powers_stay_in_range(x.dtype, 2, real),
    )


def _along(formula: UntypedFormula, shape: Shape, axes: tuple[int, ...]) -> UntypedFormula:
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

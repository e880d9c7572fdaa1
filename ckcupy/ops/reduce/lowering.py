"""Reads a reduction's arguments, by NumPy's rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.binding import BoundFormula, BuiltIn, bind
from ckcupy.formula.codegen import identity
from ckcupy.ops.axes import common_shape, normalised_axes, read_axis
from ckcupy.ops.call import COMPLEX, Call, CallSpec, Fallback, Lowered, outputs
from ckcupy.ops.checks import as_mask, one_of
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula, chained
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import OPERATORS, Operator, ReduceOp, powers_stay_in_range, real_type
from ckcupy.runtime.dtypes import F32, I64, DType, as_dtype, is_float, require_kernel_type
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

COMPLEX_OPTIONS = "complex arrays go to CuPy, which takes no where= or initial=; reduce .real and .imag instead"


class ReduceOptions(NamedTuple):
    """These are the options of a reduction."""

    operator: Operator
    axis: int | tuple[int, ...] | None
    keepdims: bool
    dtype: Any = None
    propagate_nan: bool = True
    has_values: bool = True
    has_indices: bool = False
    ddof: float = 0
    casts_freely: bool = False  # as NumPy's reductions do: `dtype` sets the kind of sum, and `out` may be of any type
    has_initial: bool = False  # whether the epilogue is the one that combines the result with `initial`
    keeps_order: bool = False  # whether a new result's axes lie in memory as the input's do
    numpy_name: str = ""  # of the function to which a call on complex arrays goes

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        types = [x.dtype for x in (*spec.inputs, *spec.outs)] + ([] if self.dtype is None else [as_dtype(self.dtype)])
        if not self.numpy_name or all(dtype.kind != "c" for dtype in types):
            return Lowered(*lower_reduction(spec, self))
        if len(spec.inputs) > 1 or self.has_initial:
            raise TypeError(COMPLEX_OPTIONS)
        given = {"axis": self.axis, "keepdims": self.keepdims, "dtype": self.dtype, "ddof": self.ddof or None}
        keywords = {key: value for key, value in given.items() if value is not None}
        return Fallback(self.numpy_name, COMPLEX, keywords)


@BuiltIn
def _scaled(result: Any, alpha: Any) -> Any:
    return alpha * result


@BuiltIn
def _blended(result: Any, alpha: Any, beta: Any, out: Any) -> Any:
    return alpha * result + beta * out


def make_reduce_call(
    x: Array,
    out: Any,
    op: str,
    axis: Any = None,
    *,
    keepdims: bool = False,
    alpha: Any = 1,
    beta: Any = 0,
    propagate_nan: bool = True,
    return_indices: bool = False,
    pre: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    """Returns the call for `ck.reduce`'s arguments. Its formulas are `pre`, the epilogue, and the scaling."""
    chosen = read_operator(op, return_indices=return_indices)
    outs, out_names = outputs(out, is_pair=return_indices)
    options = ReduceOptions(chosen, read_axis(axis), keepdims, dtype, bool(propagate_nan), True, bool(return_indices))
    return Call(options, ("x",), (x,), (bind(pre), bind(epilogue), _scaling(alpha, beta, outs)), outs, out_names)


def reduction(
    op: Operator,
    x: Tensor,
    axis: int | None,
    result: Tensor,
    *,
    pre: UntypedFormula | None = None,
    epilogue: UntypedFormula | None = None,
) -> ReduceProblem:
    """Returns a reduction that is a step of another operation. The result keeps the axis, which may be empty."""
    options = ReduceOptions(op, axis, keepdims=True, has_initial=True)
    return lower_reduction(CallSpec((x,), (pre, epilogue, None), (result,), 0), options)[0]


def read_operator(op: str, *, return_indices: bool) -> Operator:
    if op in ("argmin", "argmax"):
        raise ValueError(f"op is {op!r}; pass {op[3:]!r} with return_indices=True, which gives (values, indices)")
    chosen = OPERATORS[one_of("op", op, OPERATORS)]
    if return_indices and not chosen.is_extreme:
        raise ValueError(f"op is {op!r}, which picks no element; return_indices needs 'min', 'max' or 'absmax'")
    return chosen


def _scaling(alpha: Any, beta: Any, outs: tuple[Array, ...]) -> BoundFormula | None:
    if not (np.isscalar(beta) and beta == 0):
        if not outs:
            raise ValueError(f"beta is {beta}, but there is no out for it to scale; pass out=")
        return _blended(alpha, beta, outs[0])
    return None if np.isscalar(alpha) and alpha == 1 else _scaled(alpha)


def lower_reduction(spec: CallSpec, options: ReduceOptions) -> tuple[ReduceProblem, tuple[Tensor, ...]]:
    """Returns the problem, and its results in the shape that the user sees.

    The inputs are the array and perhaps a mask. A winner is stored for the plainest form of the problem: with its
    results in C order, and a norm as a sum of powers.
    """
    plain, results = _lower(spec, options._replace(keeps_order=False))
    op, (x, *_), pre = options.operator, spec.inputs, spec.formulas and spec.formulas[0]
    if op.order and not powers_stay_in_range(F32 if pre else x.dtype, op.order, plain.reduce_op.term):
        reduce_op = "TwoNorm" if op.order == 2 else "PowerNorm"
        options = options._replace(operator=Operator(reduce_op, lambda x: x * 1.0, is_real=True, order=op.order))
    elif not options.keeps_order or x.memory_order == tuple(range(x.ndim)):
        return plain, results
    problem, results = _lower(spec, options)
    return replace(problem, plainest_form=plain), results


def _lower(spec: CallSpec, options: ReduceOptions) -> tuple[ReduceProblem, tuple[Tensor, ...]]:
    (x, *masks), op = spec.inputs, options.operator
    pre, user_epilogue, scaling = spec.formulas or (None, None, None)
    shape = common_shape([x, *(pre.operands if pre else ())])
    axes = normalised_axes(options.axis, len(shape), allows_no_axes=not op.is_real)
    count = math.prod(shape[axis] for axis in axes)
    if count == 0 and op.is_extreme and not options.has_initial:
        raise ValueError(
            f"{x.name} has shape {shape}, so axes {axes} are a zero-size array, which has no least or largest"
        )
    values, indices = _outputs(spec, options, shape, axes)
    require_kernel_type(x.name, x.dtype)

    asked = None if options.dtype is None else as_dtype(options.dtype)
    before = chained(pre, cast_of_terms(x.dtype, asked, op) if options.casts_freely and values else None, op.term)
    inputs = tuple(
        y.broadcast_to(shape) if isinstance(y, Tensor) else y for y in (x, *(before.operands if before else ()))
    )
    real = real_type(
        *(y.dtype for y in (*inputs, values) if isinstance(y, Tensor)), *([] if asked is None else [asked])
    )
    term = before and before.as_term(x.dtype, real)
    counts_terms = bool(masks) and op.reduce_op in ("Mean", "Variance")
    name, term_type = "Masked" * counts_terms + op.reduce_op, op.term_type(term.result if term else x.dtype, real)
    fast_math = name == "LogSumExp" and term_type == F32 and values is not None and values.dtype.itemsize <= 2
    reduce_op = ReduceOp(name, term_type, options.propagate_nan, bool(indices), fast_math, op.order)

    after = chained(op.finish, user_epilogue, scaling)
    if values is None or (options.casts_freely and after is None):
        finish = Epilogue.plain(reduce_op.value, values)
    else:
        if options.has_initial and not is_float(values.dtype):  # it wraps, as it would with no formula
            after = chained(after, lambda total: total.astype(values.dtype))
        is_element = op.is_extreme and not (before or is_float(x.dtype) or options.has_initial)
        narrowest = real if term and term.is_float else None
        accumulator = Accumulator(reduce_op.value, x.dtype if is_element else None, narrowest)
        finish = Epilogue.of(after, accumulator, values, is_type_given=spec.is_type_given(asked))

    def spread(y: Tensor) -> Tensor:
        for axis in () if options.keepdims else axes:
            y = y.with_new_axis(axis)
        return y.broadcast_to(shape)

    epilogue = finish._replace(indices=indices)
    problem = ReduceProblem(
        *(shape, axes, inputs, term or identity(reduce_op.term), reduce_op),
        divisor=float(-options.ddof if counts_terms else max(count - options.ddof, 0)),
        epilogue=epilogue.map(spread),
        is_linear=name in ("Sum", "Mean")
        and not (op.finish or user_epilogue or (scaling and len(scaling.operands) > 1)),
        mask=as_mask(masks[0]).broadcast_to(shape) if masks else None,
    )
    return problem, epilogue.outputs


def _outputs(
    spec: CallSpec, options: ReduceOptions, shape: Shape, axes: tuple[int, ...]
) -> tuple[Tensor | None, Tensor | None]:
    """Returns the arrays for the values and for the indices, where each is wanted."""
    x, kept = spec.inputs[0], [axis for axis in range(len(shape)) if options.keepdims or axis not in axes]
    result_shape = tuple(1 if axis in axes else shape[axis] for axis in kept)
    asked = None if options.dtype is None else as_dtype(options.dtype)
    values = indices = None
    if options.has_values:
        default = options.operator.result_type(x.dtype) if asked is None else asked
        values = spec.output(result_shape, spec.result_type(None if options.casts_freely else asked, default))
        require_kernel_type(values.name, values.dtype)
        if options.keeps_order and not spec.outs:
            order = tuple(kept.index(axis) for axis in x.memory_order if axis in kept)
            values = Tensor.packed_in_order(values.name, values.buffer, values.dtype, result_shape, order)
    if options.has_indices:
        index_type = I64 if options.has_values or asked is None else asked
        largest = math.prod(shape[axis] for axis in axes) - 1
        indices = spec.index_output(result_shape, int(options.has_values), index_type, largest=largest)
    return values, indices


def cast_of_terms(element: DType, asked: DType | None, op: Operator) -> Any:
    """Returns NumPy's conversion of each term to `dtype`, unless leaving it out changes no answer."""
    if asked is None or op.is_real or asked.kind == element.kind:
        return None
    if is_float(asked):
        may_overflow = not is_float(element) and (op.reduce_op == "Product" or element.itemsize == I64.itemsize)
        return (lambda x: x.astype(np.float64)) if may_overflow else None
    return (lambda x: x.astype(asked)) if is_float(element) or asked.kind == "b" else None

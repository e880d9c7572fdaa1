"""A reduction as the kernel sees it: results = epilogue(fold(term(inputs)))."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ckcupy.epilogues.codegen import TypedFormula, identity, specialise_term
from ckcupy.epilogues.formula import BoundFormula, bind, epilogue
from ckcupy.ops.call import Call, Epilogue, Request, TracedFormula, chained, outputs
from ckcupy.ops.checks import one_of
from ckcupy.ops.reduce.axes import common_shape, normalised_axes, read_axis
from ckcupy.ops.reduce.operators import OPERATORS, Fold, Operator, real_type
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.strided import Operand
from ckcupy.runtime.dtypes import I64, DType, as_dtype, is_float, require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor, spelled


class Reduction(NamedTuple):
    """A call's options."""

    operator: Operator
    axis: int | tuple[int, ...] | None
    keepdims: bool
    dtype: Any = None
    propagate_nan: bool = True
    has_values: bool = True
    has_indices: bool = False
    ddof: float = 0
    casts_freely: bool = False  # as NumPy's reductions do: `dtype` sets the kind of sum, and `out` may be of any type


@dataclass(frozen=True)
class ReduceProblem:
    shape: Shape
    axes: tuple[int, ...]  # that are reduced
    inputs: tuple[Operand, ...]  # the term's arguments, of that shape
    term: TypedFormula
    fold: Fold
    divisor: float  # of a mean or a variance
    results: Results  # of that shape too, with no stride along the reduced axes
    is_linear: bool  # so that the results of parts add up to the result of the whole

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self.inputs if isinstance(x, Tensor))

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(map(self._kept, self.results.epilogue.arrays))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(map(self._kept, self.results.outputs))

    @property
    def summary(self) -> str:
        return f"{self.reads[0].dtype} reduce {self.fold.name.lower()} {spelled(self.shape)} over {list(self.axes)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.results.epilogue.formula

    @property
    def work(self) -> int:
        return max(math.prod(self.shape), self.writes[0].size)

    def _kept(self, x: Tensor) -> Tensor:
        return replace(x, shape=tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape)))


@epilogue
def _scaled(result: Any, alpha: Any) -> Any:
    return alpha * result


@epilogue
def _blended(result: Any, alpha: Any, beta: Any, out: Any) -> Any:
    return alpha * result + beta * out


def describe_reduce(
    pose: Any,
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
    """The call for `ck.reduce`'s arguments. Its formulas are `pre`, the epilogue, and the scaling."""
    chosen = OPERATORS[one_of("op", op, OPERATORS)]
    if return_indices and not chosen.is_extreme:
        raise ValueError(f"op is {op!r}, which picks no element; return_indices needs 'min', 'max' or 'absmax'")
    outs, out_names = outputs(out, is_pair=return_indices)
    options = Reduction(chosen, read_axis(axis), keepdims, dtype, bool(propagate_nan), True, bool(return_indices))
    return Call(
        pose, ("x",), (x,), (bind(pre), bind(epilogue), _scaling(alpha, beta, outs)), outs, (options,), out_names
    )


def _scaling(alpha: Any, beta: Any, outs: tuple[Array, ...]) -> BoundFormula | None:
    if not (np.isscalar(beta) and beta == 0):
        if not outs:
            raise ValueError(f"beta is {beta}, but there is no out for it to scale; pass out=")
        return _blended(alpha, beta, outs[0])
    return None if np.isscalar(alpha) and alpha == 1 else _scaled(alpha)


def pose_reduce(request: Request, options: Reduction) -> tuple[ReduceProblem, tuple[Tensor, ...]]:
    """The problem, and its results in the shape that the user sees."""
    (x,), op = request.inputs, options.operator
    pre, user_epilogue, scaling = request.formulas or (None, None, None)
    shape = common_shape([x, *(pre.operands if pre else ())])
    axes = normalised_axes(options.axis, len(shape))
    count = math.prod(shape[axis] for axis in axes)
    if count == 0 and op.is_extreme:
        raise ValueError(
            f"{x.name} has shape {shape}, so axes {axes} are a zero-size array, which has no least or largest"
        )
    result_shape = tuple(1 if a in axes else n for a, n in enumerate(shape) if options.keepdims or a not in axes)

    values = indices = None
    asked = None if options.dtype is None else as_dtype(options.dtype)
    if options.has_values:
        default = op.result_type(x.dtype) if asked is None else asked
        values = request.output(result_shape, request.result_type(None if options.casts_freely else asked, default))
        require_kernel_type(values.name, values.dtype)
    if options.has_indices:
        index_type = I64 if options.has_values or asked is None else asked
        indices = request.index_output(result_shape, int(options.has_values), index_type, largest=count - 1)

    require_kernel_type(x.name, x.dtype)
    before = chained(pre, _cast(x.dtype, asked, op) if options.casts_freely and values else None, op.term)
    inputs = tuple(
        y.broadcast_to(shape) if isinstance(y, Tensor) else y for y in (x, *(before.operands if before else ()))
    )
    real = real_type(
        *(y.dtype for y in (*inputs, values) if isinstance(y, Tensor)), *([] if asked is None else [asked])
    )
    term = before and specialise_term(before.trace, x.dtype, before.operands, real)
    fold = Fold(op.fold, op.term_type(term.result if term else x.dtype, real), options.propagate_nan, bool(indices))

    finish = _finish(
        chained(op.finish, user_epilogue, scaling),
        fold,
        values,
        options,
        is_given=asked is not None or bool(request.outs),
    )

    def spread(y: Tensor) -> Tensor:
        for axis in () if options.keepdims else axes:
            y = y.with_new_axis(axis)
        return y.broadcast_to(shape)

    is_linear = op.fold in ("Total", "Mean") and not (
        op.finish or user_epilogue or (scaling and len(scaling.operands) > 1)
    )
    results = Results(values, indices, finish)
    divisor = float(max(count - options.ddof, 0))
    problem = ReduceProblem(
        shape, axes, inputs, term or identity(fold.term), fold, divisor, results.map(spread), is_linear
    )
    return problem, results.outputs


def _finish(
    after: TracedFormula | None, fold: Fold, values: Tensor | None, options: Reduction, *, is_given: bool
) -> Epilogue:
    if values is None or (options.casts_freely and after is None):
        return Epilogue(identity(fold.value), ())
    return Epilogue.of(after, fold.value, values, is_type_given=is_given)


def _cast(element: DType, asked: DType | None, op: Operator) -> Any:
    """NumPy converts each term of a sum or product to `dtype`. That is done here only where it changes the answer."""
    if asked is None or op.is_real or asked.kind == element.kind:
        return None
    if is_float(asked):
        may_overflow = not is_float(element) and (op.fold == "Product" or element.itemsize == I64.itemsize)
        return (lambda x: x.astype(np.float64)) if may_overflow else None
    return (lambda x: x.astype(asked)) if is_float(element) or asked.kind == "b" else None

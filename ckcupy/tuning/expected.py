"""What a call must give: its arrays and options, taken to the host and through `ckcupy.reference`."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.epilogues.formula import BoundFormula
from ckcupy.ops.base import Argument
from ckcupy.ops.call import Call
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.gemm.int4 import PackedInt4
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.pool.problem import PoolProblem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.reference import Estimate, Expected
from ckcupy.runtime.dtypes import F64, DType, is_float
from ckcupy.runtime.host import asnumpy, is_cupy_array

_FOLDS = {"Sum": "sum", "Product": "prod", "Min": "min", "Max": "max", "Mean": "mean", "Variance": "var"}


def expected_results(argument: Argument[Any]) -> list[Expected]:
    """For each output, from what the arrays hold now."""
    on_host = argument.call._replace(outs=()).map(lambda x: asnumpy(x) if is_cupy_array(x) else x)
    with np.errstate(all="ignore"):
        return _expected(argument.problem, on_host._replace(outs=argument.call.outs))


@functools.singledispatch
def _expected(problem: Any, call: Call) -> list[Expected]:
    raise NotImplementedError(type(problem))


@_expected.register
def _(problem: GemmProblem, call: Call) -> list[Expected]:
    packings: Any = call.options[1]
    a, b = (PackedInt4(x, packing).unpack() if packing else x for x, packing in zip(call.inputs, packings, strict=True))
    sums = reference.gemm.bilinear(np.matmul, a, b, problem.k, problem.e.dtype)
    return [_finished(sums.with_dtype(problem.acc_dtype), call.formulas, call)]


@_expected.register
def _(problem: ConvProblem, call: Call) -> list[Expected]:
    options: Any = call.options[0]
    order, out = _channels_last(options.layout), call.outs[0]
    padding = [(sweep.before, sweep.after) for sweep in problem.window_dims]
    convolution = reference.conv.Convolution(options.window.stride, padding, options.window.dilation, options.groups)
    w, shape = call.inputs[1].transpose(order), (1, *(out.shape[axis - len(order)] for axis in order[1:]))

    def sums(x: Any) -> Estimate:
        if problem.is_backward:
            return convolution.backward(x, w, shape, out.dtype).with_dtype(problem.acc_dtype)
        return convolution.forward(x, w, out.dtype).with_dtype(problem.acc_dtype)

    return [_by_images(sums, call, options.layout)]


@_expected.register
def _(problem: PoolProblem, call: Call) -> list[Expected]:
    options: Any = call.options[0]
    window, padding = options.window, [(sweep.before, sweep.after) for sweep in problem.window_dims]

    def pooled(op: str, x: Any) -> Estimate:
        geometry = window.taps, window.stride, padding, window.dilation
        counting = {"ceil_mode": options.ceil_mode, "count_include_pad": options.count_include_pad}
        value = reference.reduce.pool(x, op, call.outs[0].dtype, *geometry, **counting)
        return _accumulated(value, problem.reduce_op.value, op == "max", call)

    calls = {options.op: call, "argmax": call._replace(formulas=(), outs=call.outs[1:])}
    return [_by_images(functools.partial(pooled, op), x, options.layout) for op, x in calls.items() if x.outs]


@_expected.register
def _(problem: ReduceProblem, call: Call) -> list[Expected]:
    options: Any = call.options[0]
    op, terms, fold = options.operator, _terms(call, problem.shape), _FOLDS[options.operator.reduce_op]
    if options.casts_freely and options.has_values and options.dtype is not None and not op.is_real:
        terms = terms.astype(F64 if is_float(np.dtype(options.dtype)) else options.dtype)
    terms, results = op.term(terms) if op.term else terms, []
    if options.has_values:
        how = {"keepdims": options.keepdims, "propagate_nan": options.propagate_nan}
        if problem.mask:
            value = reference.reduce.masked_fold(terms, fold, problem.axes, call.inputs[1], options.ddof, **how)
        else:
            value = reference.reduce.fold(terms, fold, problem.axes, **how)
            if options.ddof:
                value = value * (np.float64(problem.divisor + options.ddof) / problem.divisor)
        value = _accumulated(op.finish(value) if op.finish else value, problem.reduce_op.value, op.is_extreme, call)
        if options.casts_freely and not is_float(dtype := call.outs[0].dtype):  # it wraps, as NumPy's does
            results.append(_finished(_through(value, call.formulas[1:], dtype).astype(dtype), (), call))
        else:
            results.append(_finished(value, call.formulas[1:], call))
    if options.has_indices:
        compared = terms.value.astype(problem.reduce_op.term)  # terms that round to one value are ties
        places = reference.reduce.indices(compared, fold, problem.axes, propagate_nan=options.propagate_nan)
        results.append(Expected(Estimate(places.reshape(call.outs[-1].shape), 0.0, 0.0), call.outs[-1].dtype))
    return results


@_expected.register
def _(problem: NormProblem, call: Call) -> list[Expected]:
    row = [n if axis in problem.axes else 1 for axis, n in enumerate(problem.shape)]
    affine = [
        x._replace(operands=tuple(np.reshape(y, row) if np.ndim(y) else y for y in x.operands))
        for x in call.formulas[1:3]
        if x
    ]
    value = reference.rows.normalised(_terms(call, problem.shape), problem.op, problem.axes, problem.eps)
    return [_finished(value, [*affine, call.formulas[3]], call)]


@_expected.register
def _(problem: CopyProblem, call: Call) -> list[Expected]:
    dtype, (x,) = problem.destination.dtype, call.inputs
    x = x.reshape(x.shape[max(0, x.ndim - problem.destination.ndim) :])
    return [_finished(_entering(x if any(call.formulas) else x.astype(dtype), dtype), call.formulas, call)]


def _entering(x: Any, result_type: DType) -> Estimate:
    exact = reference.reduce.exactly(x, result_type)
    return (replace(exact, value=x) if x.dtype == bool else exact).with_dtype(x.dtype)


def _accumulated(value: Estimate, accumulator: DType, is_element: bool, call: Call) -> Estimate:
    """Gives a reduced value the type that its epilogue sees. The least or largest of integers keeps their type."""
    element = call.inputs[0].dtype
    return value.with_dtype(element if is_element and not (is_float(element) or is_float(accumulator)) else accumulator)


def _terms(call: Call, shape: tuple[int, ...]) -> Estimate:
    """The input, after `pre`."""
    terms = _through(_entering(call.inputs[0], call.outs[0].dtype), call.formulas[:1], F64)
    return replace(terms, value=np.broadcast_to(terms.value, shape))


def _through(value: Estimate, formulas: Iterable[BoundFormula | None], result_type: DType) -> Estimate:
    for formula in filter(None, formulas):
        value = reference.apply_formula(formula.evaluate, value, formula.operands, result_type)
    return value


def _finished(value: Estimate, formulas: Iterable[BoundFormula | None], call: Call) -> Expected:
    formulas, dtype = list(filter(None, formulas)), call.outs[0].dtype
    return Expected(_through(value, formulas, dtype), dtype, saturate=bool(formulas))


def _channels_last(layout: str) -> list[int]:
    return [layout.index(letter) for letter in "NHWC"]


def _by_images(compute: Callable[[Any], Estimate], call: Call, layout: str) -> Expected:
    """`compute` takes one NHWC image, and gives one."""
    order, shape = _channels_last(layout), call.outs[0].shape

    def part(image: slice) -> Expected:
        result = compute(np.array(call.inputs[0][image], ndmin=len(order)).transpose(order))
        value, error = (
            np.broadcast_to(x, result.value.shape).transpose(np.argsort(order)).reshape(-1, *shape[1:])
            for x in (result.value, result.error)
        )
        formulas = (
            x._replace(operands=tuple(np.broadcast_to(y, shape)[image] if np.ndim(y) else y for y in x.operands))
            for x in call.formulas
            if x
        )
        return _finished(replace(result, value=value, error=error), formulas, call)

    return Expected.by_parts(part, shape[0]) if len(shape) == len(order) else part(slice(None))

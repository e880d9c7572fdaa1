"""Computes what a call must give, by taking its arrays to the host and through `ckcupy.reference`."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.formula.binding import BoundFormula
from ckcupy.formula.index import Index
from ckcupy.ops.base import Argument
from ckcupy.ops.call import Call
from ckcupy.ops.windows import ImageLayout
from ckcupy.reference import Estimate, Expected
from ckcupy.runtime.dtypes import F64, DType, is_float
from ckcupy.runtime.host import host_copy, is_cupy_array


def expected_results(argument: Argument[Any]) -> list[Expected]:
    """Returns the reference for each output, from what the arrays hold now."""
    on_host = argument.call._replace(outs=()).map(lambda x: host_copy(x) if is_cupy_array(x) else x)
    package = type(argument.call.options).__module__.rpartition(".")[0]
    with np.errstate(all="ignore"):
        expected = importlib.import_module(f"{package}.expected").expected
        return list(expected(argument.problem, on_host._replace(outs=argument.call.outs)))


def entering(x: Any, result_type: DType) -> Estimate:
    exact = reference.reduce.exactly(x, result_type)
    return (replace(exact, value=x) if x.dtype == bool else exact).with_dtype(x.dtype)


def accumulated(value: Estimate, accumulator: DType, is_element: bool, call: Call) -> Estimate:
    """Gives a reduced value the type that its epilogue sees. The least or largest of integers keeps their type."""
    element = call.inputs[0].dtype
    return value.with_dtype(element if is_element and not (is_float(element) or is_float(accumulator)) else accumulator)


def terms_of(call: Call, shape: tuple[int, ...]) -> Estimate:
    """Returns the terms of a reduction, which are the input's elements after `pre`."""
    terms = through(entering(call.inputs[0], call.outs[0].dtype), call.formulas[:1], shape, F64)
    return replace(terms, value=np.broadcast_to(terms.value, shape))


def array_operands(formula: BoundFormula, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Returns the operands of a formula that sees an array of that shape, with `np.arange` for each `ck.index`."""
    ranges = np.indices(shape, sparse=True) if any(isinstance(x, Index) for x in formula.operands) else ()
    return tuple(ranges[x.axis] if isinstance(x, Index) else x for x in formula.operands)


def through(
    value: Estimate, formulas: Iterable[BoundFormula | None], shape: tuple[int, ...], result_type: DType
) -> Estimate:
    for formula in filter(None, formulas):
        value = reference.apply_formula(formula.evaluate, value, array_operands(formula, shape), result_type)
    return value


def finished(value: Estimate, formulas: Iterable[BoundFormula | None], call: Call) -> Expected:
    formulas, out = list(filter(None, formulas)), call.outs[0]
    return Expected(through(value, formulas, out.shape, out.dtype), out.dtype, saturate=bool(formulas))


def by_images(compute: Callable[[Any], Estimate], call: Call, layout: ImageLayout) -> Expected:
    """Computes the reference one image at a time. `compute` takes one with its channels last, and returns one."""
    order, shape = layout.order, call.outs[0].shape

    def part(image: slice) -> Expected:
        result = compute(np.array(call.inputs[0][image], ndmin=len(order)).transpose(order))
        value, error = (
            np.broadcast_to(x, result.value.shape).transpose(np.argsort(order)).reshape(-1, *shape[1:])
            for x in (result.value, result.error)
        )
        formulas = (
            x._replace(
                operands=tuple(np.broadcast_to(y, shape)[image] if np.ndim(y) else y for y in array_operands(x, shape))
            )
            for x in call.formulas
            if x
        )
        return finished(replace(result, value=value, error=error), formulas, call)

    return Expected.by_parts(part, shape[0]) if len(shape) == len(order) else part(slice(None))

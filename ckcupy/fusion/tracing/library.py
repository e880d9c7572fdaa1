"""Records calls of the package's own functions, and NumPy's products and scans as such calls."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.binding import BoundFormula, BuiltIn
from ckcupy.formula.index import Index
from ckcupy.formula.operations import TraceError
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Constant, Trace
from ckcupy.functions import contractions, scans
from ckcupy.functions.matmul import matmul
from ckcupy.fusion.graph import Elementwise, LibraryCall, Parameter, RecordedFormula, Result, View
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import DO_IT_OUTSIDE, TracedArray
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.scalars import is_number, sample
from ckcupy.fusion.tracing.writes import store
from ckcupy.ops.call import Call, CallSpec, Fallback
from ckcupy.ops.formulas import IndexOperand, UntypedFormula
from ckcupy.runtime.dtypes import BOOL, F64, I64, U64, DType, is_float, promote
from ckcupy.runtime.tensors import Scalar, Tensor

_MARKER = BuiltIn(lambda value: value)()  # which shows where a call keeps its `pre` or its `epilogue`


def record_call(tape: Recorder, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Records a call of one of the package's functions, whose lowering gives the shapes and types of its results."""
    tape.count_operation()
    call, instance = function.make_call(*args, **kwargs)
    call = call._replace(inputs=tuple(map(tape.as_array, call.inputs)))
    if any(map(is_complex, call.values())):
        raise TraceError(f"the function passes a complex array to ck.{function.__name__}; {DO_IT_OUTSIDE}")
    formulas = [_Formula(tape, formula) if formula else None for formula in call.formulas]
    inputs, outs = (
        tuple(_described(name, x.elements) for name, x in zip(names, map(tape.as_array, arrays), strict=False))
        for names, arrays in ((call.input_names, call.inputs), (call.out_names, call.outs))
    )
    lowered = call.options.lower(CallSpec(inputs, tuple(x.untyped() if x else None for x in formulas), outs, 0))
    if isinstance(lowered, Fallback):
        raise TraceError(f"ck.{function.__name__} runs no kernel here, since {lowered.reason}; {DO_IT_OUTSIDE}")
    pre, epilogue = (_place_of(keyword, function, args, kwargs, call) for keyword in ("pre", "epilogue"))
    is_last = epilogue is not None and not any(call.formulas[epilogue + 1 :])
    recorded = LibraryCall(
        *(function.__name__, type(call.options), call.options, tuple(x.elements for x in call.inputs)),
        formulas=tuple(x.recorded() if x else None for x in formulas),
        result_count=len(lowered.results),
        pre=pre if len(inputs) == 1 and pre is not None and not call.formulas[pre] else None,
        epilogue=epilogue if is_last and lowered.problem.can_gain_epilogue else None,
        instance=instance,
        is_plain_product=len(args) == 2 and not kwargs and _is_product_of_matrices(function, inputs),
    )
    results = []
    for index, x in enumerate(lowered.results):
        node = Result(x.dtype, Layout.packed(x.shape, x.memory_order), recorded, index)
        results.append(result := tape.new_array(tape.add(node)))
        result.is_scalar = not x.shape
    results = [store(tape, x, out) for x, out in zip(results, call.outs or [None] * len(results), strict=True)]
    return None if not call.returns_outs else results[0] if len(results) == 1 else tuple(results)


class _Formula:
    """A formula that is passed in a call, and the traces that have been asked of it."""

    def __init__(self, tape: Recorder, bound: BoundFormula) -> None:
        values = [x if is_number(x) or type(x) is Index else tape.as_array(x) for x in bound.operands]
        self._operands = tuple(x if type(x) is Index else self._operand(tape, x) for x in values)
        self._bound = bound._replace(operands=tuple(map(sample, values)))
        self._traces: dict[ValueType, Trace] = {}

    @staticmethod
    def _operand(tape: Recorder, x: Any) -> Any:
        operand = tape.operand(x)
        return Parameter(tape.place_of(x), operand.type) if isinstance(operand, Constant) else operand

    def _trace(self, first: ValueType, default_float: DType) -> Trace:
        return self._traces.setdefault(first, self._bound.trace(first, default_float))

    def untyped(self) -> UntypedFormula:
        return UntypedFormula(self._trace, tuple(map(_described, self._bound.names, self._operands)))

    def recorded(self) -> RecordedFormula:
        return RecordedFormula(tuple(self._traces.items()), self._operands)


def _is_product_of_matrices(function: Any, inputs: Sequence[Tensor]) -> bool:
    is_product = function is matmul or (function is contractions.dot and inputs[1].ndim == 2)
    return is_product and all(x.ndim > 1 and is_float(x.dtype) for x in inputs)


def scalar_type(parameter: Parameter) -> DType:
    """Returns the type in which a scalar reaches a kernel."""
    dtype = parameter.type.dtype
    return F64 if is_float(dtype) else dtype if dtype in (BOOL, U64) else I64


def _described(name: str, x: View | Parameter | Index) -> Any:
    if isinstance(x, View):
        return Tensor(name, 0, x.dtype, x.layout.shape, x.layout.strides, x.dtype.itemsize)
    return IndexOperand.of(name, 0, x) if isinstance(x, Index) else Scalar(name, 0, scalar_type(x))


def _place_of(keyword: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any], call: Call) -> int | None:
    if keyword not in inspect.signature(function).parameters:
        return None
    formulas = function.make_call(*args, **{**kwargs, keyword: _MARKER})[0].formulas
    return (
        next(place for place, x in enumerate(formulas) if x is _MARKER) if len(formulas) == len(call.formulas) else None
    )


def _matmul(tape: Recorder, a: Any, b: Any, out: Any = None, *, function: Any = matmul, **options: Any) -> Any:
    """Records a product. That of a formula and a vector is a sum, so that the formula's value is never stored."""
    a, b = tape.as_array(a), tape.as_array(b)
    if function is contractions.dot and 0 in (a.ndim, b.ndim):
        return store(tape, a * b, out)
    if is_complex(a) or is_complex(b):
        return store(tape, _complex_product(functools.partial(_matmul, tape, function=function, **options), a, b), out)
    is_vector = b.ndim == 1 and a.shape[-1:] == b.shape and isinstance(tape.nodes[a.storage.node], Elementwise)
    if is_vector and not options and is_float(dtype := promote(a.dtype, b.dtype)):
        wide = promote(dtype, np.dtype("float32"))
        return store(tape, (a.astype(wide, copy=False) * b).sum(-1, dtype), out)
    return store(tape, record_call(tape, function, a, b, **options), out)


def _complex_product(multiply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    def parts(x: Any) -> list[tuple[TracedArray, int]]:
        return [(x.real, 0), (x.imag, 1)] if is_complex(x) else [(x, 0)]

    sums: list[Any] = [0, 0]
    for x, i in parts(a):
        for y, j in parts(b):
            sums[i ^ j] = sums[i ^ j] - multiply(x, y) if i & j else sums[i ^ j] + multiply(x, y)
    return a.tape.apply("complex", sums, {})


def _einsum(tape: Recorder, *operands: Any, optimize: Any = True, **options: Any) -> Any:
    """Records an einsum, always in the best order. One that only moves axes is a view, as in NumPy."""
    if len(operands) == 2 and isinstance(subscripts := operands[0], str):
        x, (given, arrow, wanted) = operands[1], subscripts.replace(" ", "").partition("->")
        letters = given.replace("...", "")
        if set(letters) <= set(wanted) if arrow else len(set(letters)) == len(letters):
            return store(tape, x.at(x.layout.viewed(lambda array: np.einsum(subscripts, array))), options.get("out"))
    operands = tuple(x if isinstance(x, str | list | tuple) else tape.as_array(x) for x in operands)
    return record_call(tape, contractions.einsum, *operands, optimize=optimize or True, **options)


def _tensordot(tape: Recorder, a: Any, b: Any, axes: Any = 2) -> Any:
    def multiply(x: Any, y: Any) -> Any:
        return record_call(tape, contractions.tensordot, x, y, axes)

    a, b = tape.as_array(a), tape.as_array(b)
    return _complex_product(multiply, a, b) if is_complex(a) or is_complex(b) else multiply(a, b)


def _inner(tape: Recorder, a: Any, b: Any) -> Any:
    return a * b if 0 in (np.ndim(a), np.ndim(b)) else _tensordot(tape, a, b, (-1, -1))


def _outer(tape: Recorder, a: Any, b: Any, out: Any = None) -> Any:
    return store(tape, tape.as_array(a).ravel()[:, None] * tape.as_array(b).ravel(), out)


def _vecdot(tape: Recorder, a: Any, b: Any, axis: int = -1) -> Any:
    a, b = (np.moveaxis(tape.as_array(x), axis, -1) for x in (a, b))
    return (products := a.conj() * b).sum(-1, products.dtype)


def _cross(tape: Recorder, a: Any, b: Any) -> Any:
    (ax, ay, az), (bx, by, bz) = (np.moveaxis(tape.as_array(x), -1, 0) for x in (a, b))
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)


PRODUCTS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "dot": functools.partial(_matmul, function=contractions.dot),
    "tensordot": _tensordot,
    "inner": _inner,
    "outer": _outer,
    "vecdot": _vecdot,
    "vdot": lambda tape, a, b: _vecdot(tape, tape.as_array(a).ravel(), tape.as_array(b).ravel()),
    "cross": _cross,
    "multi_dot": lambda tape, arrays: functools.reduce(functools.partial(_matmul, tape), arrays),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "einsum": _einsum,
    **{
        scan.__name__: lambda tape, *args, scan=scan, **kwargs: record_call(tape, scan, *args, **kwargs)
        for scan in (scans.cumsum, scans.cumprod)
    },
}

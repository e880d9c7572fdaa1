"""Records calls of the package's own functions, and NumPy's scans as such calls."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ckcupy.formula.binding import BoundFormula, BuiltIn
from ckcupy.formula.index import Index
from ckcupy.formula.operations import TraceError
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Constant, Trace
from ckcupy.functions import contractions, scans
from ckcupy.functions.matmul import matmul
from ckcupy.fusion.graph import LibraryCall, Parameter, RecordedFormula, Result, View
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import DO_IT_OUTSIDE
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.scalars import is_number, sample
from ckcupy.fusion.tracing.writes import store
from ckcupy.ops.call import Call, CallSpec, Fallback
from ckcupy.ops.formulas import IndexOperand, UntypedFormula
from ckcupy.runtime.dtypes import BOOL, F64, I64, U64, DType, is_float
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
        sibling_key=None if any(call.formulas) else lowered.problem.sibling_key,
        reduces_in=lowered.problem.reduces_in,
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


FUNCTIONS: dict[str, Callable[..., Any]] = {
    scan.__name__: lambda tape, *args, scan=scan, **kwargs: record_call(tape, scan, *args, **kwargs)
    for scan in (scans.cumsum, scans.cumprod)
}

"""NumPy's reductions, as a formula of the terms, one of the kernels' operators, and a formula of its result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ckcupy.fusion.graph import Elementwise, Reduction, Result, View
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.tracing.arrays import TracedArray
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.writes import store
from ckcupy.ops.axes import normalised_axes, read_axis
from ckcupy.ops.reduce_ops import OPERATORS, Operator, ReduceOp, real_type
from ckcupy.runtime.dtypes import BOOL, F32, F64, I64, DType, is_float
from ckcupy.runtime.tensors import Shape

MAX_UNROLLED = 4  # terms of a formula's reduction that become a formula themselves, such as a vector's components
LONG_ROW = 2**14  # elements, from which a row is not held in registers between two reductions
MANY_ROWS = 256  # which keep a card busy if each has one block

_VARIANCE = Operator("Variance", is_real=True)
_COMBINES = {"Sum": np.add, "Product": np.multiply, "Max": np.maximum, "Min": np.minimum}


def reduced(tape: Recorder, x: Any, op: ReduceOp, axes: Shape, dtype: DType, divisor: float = 1.0) -> Any:
    """Records a reduction that keeps its axes."""
    tape.count_operation()
    count, node = math.prod(x.shape[axis] for axis in axes), tape.nodes[x.storage.node]
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    layout, is_plain = Layout.packed(shape, x.layout.memory_order), op.propagate_nan and not op.has_index
    if not count and op.name in ("Min", "Max"):
        raise ValueError(f"axes {axes} of shape {x.shape} are a zero-size array, which has no least or largest")
    if not count or not layout.size:
        return np.full_like(x, {"Sum": 0, "Product": 1}.get(op.name, math.nan if count == 0 else 0), dtype, shape=shape)
    if is_plain and op.name in _COMBINES and len(axes) == 1 and count <= MAX_UNROLLED and isinstance(node, Elementwise):
        slices = (x.at(x.layout.sliced(axes[0], i, i + 1)).astype(op.term) for i in range(count))
        return functools.reduce(_COMBINES[op.name], slices).astype(dtype)
    if op.name in ("Sum", "Mean") and (axis := _axis_of_components(tape, x, axes)) is not None:
        components = (x.at(x.layout.sliced(axis, i, i + 1)) for i in range(x.shape[axis]))
        return np.concatenate([reduced(tape, each, op, axes, dtype, divisor) for each in components], axis)
    if is_plain and op.name in (*_COMBINES, "Mean") and _reduces_last_axis_first(tape, x, axes):
        rows = reduced(tape, x, op._replace(name="Sum") if op.name == "Mean" else op, axes[-1:], op.term)
        return reduced(tape, rows, op, axes[:-1], dtype, divisor)
    terms = x.elements
    if op.name == "Sum" and count > LONG_ROW and (exponents := _before_shifted_exp(tape, terms, axes)):
        op, terms = ReduceOp("SumExp", op.term, fast_math=exponents.dtype.itemsize == 2 and op.term == F32), exponents
    return tape.new_array(tape.add(Reduction(dtype, layout, op, terms, axes, float(divisor))))


def _reduces_last_axis_first(tape: Recorder, x: TracedArray, axes: Shape) -> bool:
    """Tells whether to reduce the last axis first, so that a GEMM or a row kernel can do that and store no terms."""
    if len(axes) < 2 or axes[-1] != x.ndim - 1:
        return False
    nodes = (tape.nodes[view.node] for view in tape.views_within(x.elements))
    products = (node for node in nodes if isinstance(node, Result) and node.call.is_plain_product)
    return any(node.layout.shape == x.shape for node in products) or tape.is_pairwise(x)


def _axis_of_components(tape: Recorder, x: TracedArray, axes: Shape) -> int | None:
    """Returns a short axis along which a pairwise formula repeats a value, as a force's components repeat its strength.

    With a reduction for each component, one kernel computes that value once, and need not store it.
    """
    short = [axis for axis, length in enumerate(x.shape) if 1 < length <= MAX_UNROLLED and axis not in axes]
    if not short or not tape.is_pairwise(x):
        return None
    sizes = {tape.nodes[view.node].layout.size for view in tape.views_within(x.elements)}
    return next((axis for axis in reversed(short) if x.size // x.shape[axis] in sizes), None)


def _before_shifted_exp(tape: Recorder, terms: View, axes: Shape) -> View | None:
    """Returns x if the terms are exp(x - max(x)). Their sum can then be found in the same pass as that maximum."""

    def arguments(view: Any, operation: str) -> tuple[Any, ...]:
        node = tape.nodes[view.node] if type(view) is View else None
        is_whole = isinstance(node, Elementwise) and node.layout == view.layout
        return node.arguments if is_whole and node.operation == operation else (None, None)  # type: ignore[union-attr]

    x, largest = arguments(arguments(terms, "exp")[0], "subtract")
    node = tape.nodes[largest.node] if type(largest) is View else None
    if not isinstance(node, Reduction) or type(x) is not View or x.node in tape.replaced:
        return None
    is_maximum = (node.reduce_op, node.terms, node.axes) == (ReduceOp("Max", node.reduce_op.term), x, axes)
    return (
        x if is_maximum and is_float(x.dtype) and largest.layout == node.layout.broadcast_to(x.layout.shape) else None
    )


def reduced_axes(x: Any, axis: Any) -> Shape:
    return normalised_axes(read_axis(axis), x.ndim, allows_no_axes=True)


def _finished(tape: Recorder, result: Any, axes: Shape, keepdims: bool, out: Any) -> Any:
    result = result if keepdims else result.squeeze(axes)
    result.is_scalar = not result.shape
    return store(tape, result, out, "unsafe")


def widened(x: Any) -> Any:
    """Returns the values as floats of at least 32 bits."""
    return x.astype(real_type(x.dtype) if is_float(x.dtype) else F64, copy=False)


def _total(name: str, identity: int, *, skips_nan: bool = False) -> Callable[..., Any]:
    def total(
        tape: Recorder,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        x, op = tape.as_array(a), OPERATORS[name]
        dtype = np.dtype(dtype or (op.result_type(x.dtype) if out is None else out.dtype))
        x = x if is_float(x.dtype) and is_float(dtype) else x.astype(dtype, copy=False)
        for counts in [x == x] * skips_nan + [where] * (where is not True):
            x = np.where(counts, x, np.full_like(x, identity, shape=()))
        reduce_op, axes = ReduceOp(op.reduce_op, op.term_type(x.dtype, real_type(dtype))), reduced_axes(x, axis)
        result = reduced(tape, x, reduce_op, axes, dtype)
        if initial is not None:
            result = _COMBINES[op.reduce_op](result, np.full_like(result, initial, shape=()))
        return _finished(tape, result, axes, keepdims, out)

    return total


def _extreme(name: str, *, skips_nan: bool = False) -> Callable[..., Any]:
    def extreme(
        tape: Recorder,
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        x, op, axes = tape.as_array(a), OPERATORS[name], reduced_axes(tape.as_array(a), axis)
        if where is not True and initial is None:
            raise ValueError(f"{name} has no identity, so where= needs initial=")
        reduce_op = ReduceOp(op.reduce_op, op.term_type(x.dtype, F32), not skips_nan)
        if initial is None:
            return _finished(tape, reduced(tape, x, reduce_op, axes, x.dtype), axes, keepdims, out)
        start = np.full_like(x, initial, shape=[1 if axis in axes else n for axis, n in enumerate(x.shape)])
        if all(x.shape[axis] for axis in axes):
            result = reduced(tape, x if where is True else np.where(where, x, start), reduce_op, axes, x.dtype)
            start = tape.record(f"f{name}" if skips_nan else f"{name}imum", result, start)
        return _finished(tape, start, axes, keepdims, out)

    return extreme


def _position(name: str) -> Callable[..., Any]:
    def position(
        tape: Recorder, a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False, dtype: Any = None
    ) -> Any:
        x, op = tape.as_array(a), OPERATORS[name]
        reduce_op, axes = ReduceOp(op.reduce_op, op.term_type(x.dtype, F32), has_index=True), reduced_axes(x, axis)
        result = reduced(tape, x, reduce_op, axes, I64).astype(dtype or I64, copy=False)
        return _finished(tape, result, axes, keepdims, out)

    return position


def _truth(name: str, identity: bool) -> Callable[..., Any]:
    def truth(
        tape: Recorder, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Any:
        x = tape.as_array(a).astype(BOOL, copy=False)
        return _extreme(name)(
            tape, x, axis, out, keepdims, identity if where is not True or not x.size else None, where
        )

    return truth


def _mean(
    tape: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    x, op = tape.as_array(a), OPERATORS["mean"]
    axes, dtype = reduced_axes(x, axis), np.dtype(dtype or op.result_type(x.dtype))
    if where is True:
        reduce_op = ReduceOp("Mean", op.term_type(x.dtype, real_type(dtype)))
        result = reduced(tape, x, reduce_op, axes, dtype, math.prod(x.shape[axis] for axis in axes))
    else:
        total = widened(x).sum(axes, keepdims=True, where=where)
        result = (total / _count(tape, where, x, axes).astype(total.dtype)).astype(dtype)
    return _finished(tape, result, axes, keepdims, out)


def _count(tape: Recorder, where: Any, x: Any, axes: Shape) -> Any:
    return np.broadcast_to(tape.as_array(where), x.shape).sum(axes, keepdims=True)


def _variance(tape: Recorder, x: Any, axes: Shape, term: DType, divisor: float) -> Any:
    """Takes two stages for rows that stay in registers, where that is less work than Welford's single pass."""
    count = math.prod(x.shape[axis] for axis in axes)
    is_held = axes == x.layout.memory_order[-1:] and MAX_UNROLLED < count <= LONG_ROW and x.size >= MANY_ROWS * count
    if not is_held:
        return reduced(tape, x, ReduceOp("Variance", term), axes, term, divisor)
    deviations = x.astype(term, copy=False) - reduced(tape, x, ReduceOp("Mean", term), axes, term, count)
    return reduced(tape, deviations * deviations, ReduceOp("Mean", term), axes, term, divisor)


def _spread(finish: Callable[[Any], Any]) -> Callable[..., Any]:
    def spread(
        tape: Recorder,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> Any:
        x = tape.as_array(a)
        axes, dtype = reduced_axes(x, axis), np.dtype(dtype or _VARIANCE.result_type(x.dtype))
        if where is True:
            term = _VARIANCE.term_type(x.dtype, real_type(dtype))
            divisor = max(math.prod(x.shape[axis] for axis in axes) - float(ddof), 0)
            variance = _variance(tape, x, axes, term, divisor)
        else:
            squares = np.square(widened(x) - widened(x).mean(axes, keepdims=True, where=where))
            divisor = np.maximum(_count(tape, where, x, axes) - ddof, 0).astype(squares.dtype)
            variance = squares.sum(axes, keepdims=True, where=where) / divisor
        return _finished(tape, finish(variance).astype(dtype, copy=False), axes, keepdims, out)

    return spread


def _skipping_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tape, a, *more, **options: function(tape, a, *more, where=a == a, **options)


def _along_first_axis(name: str) -> Callable[..., Any]:
    """Returns a ufunc's `reduce` or `accumulate`."""
    return lambda tape, array, axis=0, **options: tape.apply(name, (array, axis), options)


_var, _std = _spread(lambda variance: variance), _spread(np.sqrt)
_UFUNCS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _total("sum", 0),
    "prod": _total("prod", 1),
    "nansum": _total("sum", 0, skips_nan=True),
    "nanprod": _total("prod", 1, skips_nan=True),
    **{prefix + name: _extreme(name) for name in ("min", "max") for prefix in ("", "a")},
    **{f"nan{name}": _extreme(name, skips_nan=True) for name in ("min", "max")},
    **{f"arg{name}": _position(name) for name in ("min", "max")},
    "any": _truth("max", False),
    "all": _truth("min", True),
    "mean": _mean,
    "var": _var,
    "std": _std,
    "nanmean": _skipping_nan(_mean),
    "nanvar": _skipping_nan(_var),
    "nanstd": _skipping_nan(_std),
    **{f"{ufunc}.reduce": _along_first_axis(name) for ufunc, name in _UFUNCS.items()},
    "add.accumulate": _along_first_axis("cumsum"),
    "multiply.accumulate": _along_first_axis("cumprod"),
}

"""Reads a pooling's arguments, by PyTorch's rules."""

from typing import Any, NamedTuple

from ckcupy.formula.binding import bind
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import one_of
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.pool.problem import PoolProblem
from ckcupy.ops.reduce_ops import OPERATORS, ReduceOp, real_type
from ckcupy.ops.windows import Window, image_axes, in_batch, require_channel_axis
from ckcupy.runtime.dtypes import BF16, F16, is_float, require_kernel_type
from ckcupy.runtime.target import Array

POOLINGS = {"max": OPERATORS["max"], "avg": OPERATORS["mean"]}


class PoolOptions(NamedTuple):
    """These are the options of a pooling."""

    op: str
    window: Window
    layout: str
    ceil_mode: bool
    count_include_pad: bool
    has_indices: bool
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        return _lower(spec, self)


def make_pool_call(
    x: Array,
    out: Any,
    window: Any,
    *,
    op: str = "max",
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    layout: str = "NHWC",
    count_include_pad: bool = True,
    return_indices: bool = False,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    sliding = Window.of(window, window if stride is None else stride, dilation, padding)
    if one_of("op", op, POOLINGS) == "avg" and (return_indices or sliding.dilation != (1, 1)):
        raise ValueError("op is 'avg', which has no indices and no dilation; leave them out")
    outs, out_names = outputs(out, is_pair=return_indices)
    options = PoolOptions(op, sliding, layout, bool(ceil_mode), bool(count_include_pad), bool(return_indices), dtype)
    return Call(options, ("x",), (x,), (bind(epilogue),), outs, out_names)


def _lower(spec: CallSpec, options: PoolOptions) -> Lowered:
    (x,), (formula,), op = spec.inputs, spec.formulas, POOLINGS[options.op]
    order = image_axes(x, options.layout)
    require_kernel_type(x.name, x.dtype)
    require_channel_axis(formula.operands if formula else (), options.layout)
    image = in_batch(x).permuted(order)
    h, w = (options.window.dim(side, image.shape[1 + side], ceil_mode=options.ceil_mode) for side in (0, 1))
    for dim in (h, w):
        if max(dim.before, dim.after) > (dim.taps - 1) * dim.dilation:
            raise ValueError(f"padding is {options.window.padding}, so a window could hold nothing else; use less")

    lengths = dict(zip("NHWC", (image.shape[0], h.outputs, w.outputs, image.shape[3]), strict=True))
    shape = tuple(lengths[letter] for letter in options.layout[-x.ndim :])
    values = spec.output(shape, spec.result_type(options.dtype, op.result_type(x.dtype)))
    require_kernel_type(values.name, values.dtype)
    indices = spec.index_output(shape, 1, largest=h.length * w.length - 1) if options.has_indices else None
    term = op.term_type(x.dtype, real_type(x.dtype, values.dtype))
    fast_math = values.dtype in (F16, BF16) and not formula
    reduce_op = ReduceOp(op.reduce_op, term, has_index=options.has_indices, fast_math=fast_math)
    is_type_given = spec.is_type_given(options.dtype)
    accumulator = Accumulator(reduce_op.value, x.dtype if op.is_extreme and not is_float(x.dtype) else None)
    epilogue = Epilogue.of(formula, accumulator, values, is_type_given=is_type_given)._replace(indices=indices)
    in_order = epilogue.map(lambda y: in_batch(y).permuted(order))
    return Lowered(PoolProblem(image, (h, w), options.count_include_pad, reduce_op, in_order), epilogue.outputs)

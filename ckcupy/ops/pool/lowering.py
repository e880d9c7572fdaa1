"""Reads a pooling's arguments, by PyTorch's rules."""

import math
from typing import Any, NamedTuple

from ckcupy.formula.binding import bind
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import integer, one_of
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.pool.problem import PoolProblem
from ckcupy.ops.reduce_ops import OPERATORS, ReduceOp, real_type
from ckcupy.ops.windows import ImageLayout, Window, kernel_dims, outputs_of
from ckcupy.runtime.dtypes import BF16, F16, is_float, require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape

POOLINGS = {"max": OPERATORS["max"], "avg": OPERATORS["mean"]}


class PoolOptions(NamedTuple):
    """These are the options of a pooling."""

    op: str
    window: Window
    layout: str
    ceil_mode: bool
    count_include_pad: bool
    divisor: int | None
    has_indices: bool
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        return _lower(spec, self)

    def image_layout(self, name: str, shape: Shape) -> ImageLayout:
        """Returns the layout. Its spatial axes are as many as the window has sizes, if that is more than one."""
        sizes = len(self.window.taps)
        if layout := ImageLayout.of(self.layout, sizes if sizes > 1 else max(len(shape) - 2, 1)):
            return layout
        raise ValueError(
            f"{name} is {shape} and window is {self.window.taps}, but there must be one to three spatial axes"
        )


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
    layout: str = "channels_last",
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    return_indices: bool = False,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    sliding = Window.of(window, window if stride is None else stride, dilation, padding)
    if one_of("op", op, POOLINGS) == "avg" and (return_indices or max(sliding.dilation) > 1):
        raise ValueError("op is 'avg', which has no indices and no dilation; leave them out")
    divisor = None if divisor_override is None else integer("divisor_override", divisor_override)
    if divisor == 0:
        raise ValueError("divisor_override is 0; pass another integer, or None")
    outs, out_names = outputs(out, is_pair=return_indices)
    options = PoolOptions(
        op, sliding, layout, bool(ceil_mode), bool(count_include_pad), divisor, bool(return_indices), dtype
    )
    return Call(options, ("x",), (x,), (bind(epilogue),), outs, out_names)


def _lower(spec: CallSpec, options: PoolOptions) -> Lowered:
    (x,), (formula,), op = spec.inputs, spec.formulas, POOLINGS[options.op]
    layout = options.image_layout(x.name, x.shape)
    count, *pixels, channels = layout.lengths(x.name, x.shape)
    require_kernel_type(x.name, x.dtype)
    layout.require_channel_axis(formula.operands if formula else ())
    dims = options.window.dims(tuple(pixels), ceil_mode=options.ceil_mode)
    for dim in dims:
        if max(dim.before, dim.after) > (dim.taps - 1) * dim.dilation:
            raise ValueError(f"padding is {options.window.padding}, so a window could hold nothing else; use less")

    shape = layout.shape((count, *outputs_of(dims), channels), x.ndim)
    values = spec.output(shape, spec.result_type(options.dtype, op.result_type(x.dtype)))
    require_kernel_type(values.name, values.dtype)
    indices = spec.index_output(shape, 1, largest=math.prod(pixels) - 1) if options.has_indices else None
    term = op.term_type(x.dtype, real_type(x.dtype, values.dtype))
    fast_math = values.dtype in (F16, BF16) and not formula
    reduce_op = ReduceOp(op.reduce_op, term, has_index=options.has_indices, fast_math=fast_math)
    is_type_given = spec.is_type_given(options.dtype)
    accumulator = Accumulator(reduce_op.value, x.dtype if op.is_extreme and not is_float(x.dtype) else None)
    epilogue = Epilogue.of(formula, accumulator, values, is_type_given=is_type_given)._replace(indices=indices)
    image, counting = layout.for_kernel(x), (options.count_include_pad, options.divisor)
    problem = PoolProblem(image, kernel_dims(dims), *counting, reduce_op, epilogue.map(layout.for_kernel))
    return Lowered(problem, epilogue.outputs)

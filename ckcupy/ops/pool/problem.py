"""A pooling as the kernel sees it, with every tensor's axes in the order N, H, W, C."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.epilogues.formula import bind
from ckcupy.ops.call import Call, CallSpec, outputs
from ckcupy.ops.checks import one_of
from ckcupy.ops.formulas import Accumulator, Epilogue
from ckcupy.ops.reduce.operators import OPERATORS, ReduceOp, real_type
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.windows import Window, WindowDim, described, image_axes, in_batch, require_channel_axis
from ckcupy.runtime.dtypes import BF16, F16, is_float, require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor, spelled

POOLINGS = {"max": OPERATORS["max"], "avg": OPERATORS["mean"]}


class Pooling(NamedTuple):
    """A call's options."""

    op: str
    window: Window
    layout: str
    ceil_mode: bool
    count_include_pad: bool
    has_indices: bool
    dtype: Any


@dataclass(frozen=True)
class PoolProblem:
    x: Tensor
    window_dims: tuple[WindowDim, WindowDim]
    counts_padding: bool
    reduce_op: ReduceOp
    results: Results

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return (self.x,)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.results.epilogue.arrays

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return self.results.outputs

    @property
    def summary(self) -> str:
        return (
            f"{self.x.dtype} pool {self.reduce_op.stored_name} {spelled(self.x.shape)}, {described(self.window_dims)}"
        )

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return (self.results.epilogue.formula,)

    @property
    def work(self) -> int:
        return self.writes[0].size * self.window_dims[0].taps * self.window_dims[1].taps


def make_pool_call(
    lower: Any,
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
    options = Pooling(op, sliding, layout, bool(ceil_mode), bool(count_include_pad), bool(return_indices), dtype)
    return Call(lower, ("x",), (x,), (bind(epilogue),), outs, (options,), out_names)


def lower_pool(spec: CallSpec, options: Pooling) -> tuple[PoolProblem, tuple[Tensor, ...]]:
    """The problem, and its results in the layout that the user sees."""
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
    term, fast_math = (
        op.term_type(x.dtype, real_type(x.dtype, values.dtype)),
        values.dtype in (F16, BF16) and not formula,
    )
    reduce_op = ReduceOp(op.reduce_op, term, has_index=options.has_indices, fast_math=fast_math)
    is_type_given = options.dtype is not None or bool(spec.outs)
    accumulator = Accumulator(reduce_op.value, x.dtype if op.is_extreme and not is_float(x.dtype) else None)
    results = Results(values, indices, Epilogue.of(formula, accumulator, values, is_type_given=is_type_given))
    in_order = results.map(lambda y: in_batch(y).permuted(order))
    return PoolProblem(image, (h, w), options.count_include_pad, reduce_op, in_order), results.outputs

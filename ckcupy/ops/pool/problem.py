"""A pooling as the kernel sees it, with every tensor's axes in the order N, H, W, C."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.epilogues.formula import bind
from ckcupy.ops.call import Call, Request, outputs
from ckcupy.ops.checks import one_of
from ckcupy.ops.formulas import Accumulator, Epilogue
from ckcupy.ops.reduce.operators import OPERATORS, Fold, real_type
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.windows import Sweep, Window, described, image_axes, in_batch, require_channel_axis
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
    sweeps: tuple[Sweep, Sweep]
    counts_padding: bool
    fold: Fold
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
        return f"{self.x.dtype} pool {self.fold.name.lower()} {spelled(self.x.shape)}, {described(self.sweeps)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return (self.results.epilogue.formula,)

    @property
    def work(self) -> int:
        return self.writes[0].size * self.sweeps[0].taps * self.sweeps[1].taps


def describe_pool(
    pose: Any,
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
    return Call(pose, ("x",), (x,), (bind(epilogue),), outs, (options,), out_names)


def pose_pool(request: Request, options: Pooling) -> tuple[PoolProblem, tuple[Tensor, ...]]:
    """The problem, and its results in the layout that the user sees."""
    (x,), (formula,), op = request.inputs, request.formulas, POOLINGS[options.op]
    order = image_axes(x, options.layout)
    require_kernel_type(x.name, x.dtype)
    require_channel_axis(formula.operands if formula else (), options.layout)
    image = in_batch(x).permuted(order)
    down, across = (options.window.sweep(side, image.shape[1 + side], ceil_mode=options.ceil_mode) for side in (0, 1))
    for sweep in (down, across):
        if max(sweep.before, sweep.after) > (sweep.taps - 1) * sweep.dilation:
            raise ValueError(f"padding is {options.window.padding}, so a window could hold nothing else; use less")

    lengths = dict(zip("NHWC", (image.shape[0], down.outputs, across.outputs, image.shape[3]), strict=True))
    shape = tuple(lengths[letter] for letter in options.layout[-x.ndim :])
    values = request.output(shape, request.result_type(options.dtype, op.result_type(x.dtype)))
    require_kernel_type(values.name, values.dtype)
    indices = request.index_output(shape, 1, largest=down.length * across.length - 1) if options.has_indices else None
    term, is_quick = (
        op.term_type(x.dtype, real_type(x.dtype, values.dtype)),
        values.dtype in (F16, BF16) and not formula,
    )
    fold = Fold(op.fold, term, is_located=options.has_indices, is_quick=is_quick)
    is_type_given = options.dtype is not None or bool(request.outs)
    accumulator = Accumulator(fold.value, x.dtype if op.is_extreme and not is_float(x.dtype) else None)
    results = Results(values, indices, Epilogue.of(formula, accumulator, values, is_type_given=is_type_given))
    in_order = results.map(lambda y: in_batch(y).permuted(order))
    return PoolProblem(image, (down, across), options.count_include_pad, fold, in_order), results.outputs

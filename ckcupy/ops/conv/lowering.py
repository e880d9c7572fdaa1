"""Reads a convolution's arguments, by PyTorch's rules."""

from collections.abc import Sized
from typing import Any, NamedTuple

from ckcupy.formula.binding import BuiltIn, bind
from ckcupy.ops.call import Call, CallSpec, Lowered
from ckcupy.ops.checks import integers
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import chained
from ckcupy.ops.gemm.lowering import ProductTypes
from ckcupy.ops.windows import IMAGE_RANK, Window, image_axes, in_batch, require_channel_axis
from ckcupy.runtime.dtypes import require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

FILTER_AXES = {"NHWC": "(K, R, S, C/groups)", "NCHW": "(K, C/groups, R, S)"}


class ConvOptions(NamedTuple):
    """These are a convolution's options. With an `input_shape`, the call is the gradient of the input."""

    window: Window  # whose taps are not yet known
    groups: int
    layout: str
    dtype: Any
    input_shape: Shape | None

    def lower(self, spec: CallSpec) -> Lowered:
        return _lower(spec, self)


@BuiltIn
def _accumulated(result: Any, out: Any) -> Any:
    return result + out


def make_conv_call(
    images: Array,
    w: Array,
    out: Array,
    input_shape: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NHWC",
    accumulate: bool = False,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    if accumulate and out is None:
        raise ValueError("accumulate is True, but there is no out to add to; pass out=")
    shape = None if input_shape is None else read_input_shape(input_shape)
    window = Window.of(1, stride, dilation, padding)
    options = ConvOptions(window, integers("groups", [groups], 1)[0], layout, dtype, shape)
    formulas = bind(epilogue), _accumulated(out) if accumulate else None
    return Call(options, ("dy" if shape else "x", "w"), (images, w), formulas, () if out is None else (out,))


def read_input_shape(shape: Any) -> Shape:
    return integers("input_shape", shape, IMAGE_RANK if isinstance(shape, Sized) and len(shape) == IMAGE_RANK else 4)


def _lower(spec: CallSpec, options: ConvOptions) -> Lowered:
    (given, w), (formula, accumulation), groups = spec.inputs, spec.formulas, options.groups
    for x in spec.inputs:
        require_kernel_type(x.name, x.dtype)
    order = image_axes(given, options.layout)
    if w.ndim != 4 or 0 in w.permuted(order).shape[1:3]:
        raise ValueError(f"w has shape {w.shape}, but it must be {FILTER_AXES[options.layout]}, with at least one tap")
    require_channel_axis(formula.operands if formula else (), options.layout)
    input_shape, filters = options.input_shape or given.shape, w.permuted(order)
    count, height, width, channels = ((1, *input_shape)[-4:][axis] for axis in order)
    _check_channels("input_shape" if options.input_shape else "x", input_shape, channels, w, filters.shape, options)

    window = options.window._replace(taps=(filters.shape[1], filters.shape[2]))
    window_dims = window.dim(0, height), window.dim(1, width)
    lengths = dict(zip("NHWC", (count, window_dims[0].outputs, window_dims[1].outputs, filters.shape[0]), strict=True))
    output_shape = tuple(lengths[letter] for letter in options.layout[-len(input_shape) :])
    if options.input_shape and output_shape != given.shape:
        raise ValueError(
            f"input_shape is {input_shape}, which this convolution turns into {output_shape}, but dy is {given.shape}; "
            "give the forward call's input shape and options"
        )

    taps = filters.split(0, groups, filters.shape[0] // groups).permuted(
        (0, 2, 3, 4, 1) if options.input_shape else (0, 2, 3, 1, 4)
    )
    k = taps.shape[1] * taps.shape[2] * taps.shape[4]
    types = ProductTypes.of(spec, spec.inputs, options.input_shape or output_shape, k, options.dtype, "same_kind")
    ab_dtype, acc_dtype, result = types.ab_dtype, types.acc_dtype, types.result
    epilogue = types.epilogue(result)
    if accumulation:
        wraps = result.dtype.kind in "iu" and not formula  # as a plain result does
        whole = chained(formula, accumulation, (lambda total: total.astype(result.dtype)) if wraps else None)
        epilogue = Epilogue.of(whole, Accumulator(acc_dtype, is_product=True), result, is_type_given=True)

    def in_groups(x: Tensor) -> Tensor:
        x = in_batch(x).permuted(order)
        return x.split(3, groups, x.shape[3] // groups).permuted((3, 0, 1, 2, 4))

    is_backward, accumulates = options.input_shape is not None, accumulation is not None
    problem = ConvProblem(
        in_groups(given), taps, window_dims, is_backward, ab_dtype, acc_dtype, epilogue.map(in_groups), accumulates
    )
    return Lowered(problem, (result,))


def _check_channels(name: str, shape: Shape, channels: int, w: Tensor, filters: Shape, options: ConvOptions) -> None:
    groups, layout = options.groups, options.layout
    if min(shape) < 0:
        raise ValueError(f"{name} is {shape}; no length may be negative")
    if groups < 1 or channels % groups or filters[0] % groups:
        raise ValueError(
            f"groups is {groups}, but it must divide both the {channels} channels and the {filters[0]} filters"
        )
    if filters[3] * groups != channels:
        other_channels, order = (w.shape[1], (0, 2, 3, 1)) if layout == "NHWC" else (w.shape[3], (0, 3, 1, 2))
        hint = f"; it seems to be in the other layout, so pass w.transpose{order}" * (
            other_channels * groups == channels
        )
        raise ValueError(
            f"{name} is {shape}, with {channels} channels, so with groups={groups} each filter needs "
            f"{channels // groups}; but w is {w.shape}, which in {layout} is read as {FILTER_AXES[layout]}{hint}"
        )

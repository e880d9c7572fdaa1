"""Reads the arguments of a convolution, and of its gradients, by PyTorch's rules."""

import math
from collections.abc import Sized
from typing import Any, Literal, NamedTuple

from ckcupy.formula.binding import BuiltIn, bind
from ckcupy.ops.call import Call, CallSpec, Lowered
from ckcupy.ops.checks import integer, integers
from ckcupy.ops.conv.problem import ConvProblem, WeightGradientProblem
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import chained
from ckcupy.ops.gemm.lowering import ProductTypes
from ckcupy.ops.windows import ImageLayout, Window, WindowDims, kernel_dims, outputs_of, read_sizes
from ckcupy.runtime.dtypes import require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

Direction = Literal["forward", "data", "weight", "transpose"]

INPUT_NAMES = {"forward": ("x", "w"), "data": ("dy", "w"), "weight": ("x", "dy"), "transpose": ("x", "w")}
TAP_LETTERS = {"D": "T", "H": "R", "W": "S"}


class ConvOptions(NamedTuple):
    """These are the options of a convolution in any direction.

    `sizes` is a gradient's `input_shape` or `filter_shape`, or a transposed convolution's `output_padding`.
    """

    direction: Direction
    sizes: Shape
    window: Window  # whose taps are not yet known
    groups: int
    layout: str
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        for x in spec.inputs:
            require_kernel_type(x.name, x.dtype)
        return (_lower_weight_gradient if self.direction == "weight" else _lower_convolution)(spec, self)


class Filters(NamedTuple):
    """The shape of a call's filters, which settles the number of spatial axes."""

    name: str
    shape: Shape
    layout: ImageLayout

    @classmethod
    def of(cls, name: str, shape: Shape, layout_name: str) -> "Filters":
        if not (layout := ImageLayout.of(layout_name, len(shape) - 2)):
            raise ValueError(f"{name} has shape {shape}, but it must have K, C/groups and one to three axes of taps")
        filters = cls(name, shape, layout)
        if len(shape) != len(layout.letters) or min(shape) < 0 or 0 in filters.lengths[1:-1]:
            raise ValueError(f"{name} has shape {shape}, but it must be {filters.axes}, with at least one tap")
        return filters

    @property
    def lengths(self) -> Shape:
        """Returns K, the taps along each spatial axis, and C/groups."""
        return self.layout.lengths(self.name, self.shape)

    @property
    def axes(self) -> str:
        names = {"N": "K", "C": "C/groups", **TAP_LETTERS}
        return f"({', '.join(names[letter] for letter in self.layout.letters)})"


@BuiltIn
def _accumulated(result: Any, out: Any) -> Any:
    return result + out


def make_conv_call(
    direction: Direction,
    inputs: tuple[Array, Array],
    out: Array,
    sizes: Any = (),
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "channels_last",
    accumulate: bool = False,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    if accumulate and out is None:
        raise ValueError("accumulate is True, but there is no out to add to; pass out=")
    window = Window.of(1, stride, dilation, padding)
    options = ConvOptions(direction, _read_sizes(direction, sizes), window, integer("groups", groups), layout, dtype)
    formulas = bind(epilogue), _accumulated(out) if accumulate else None
    return Call(options, INPUT_NAMES[direction], inputs, formulas, () if out is None else (out,))


def _read_sizes(direction: Direction, sizes: Any) -> Shape:
    if direction == "transpose":
        return read_sizes("output_padding", sizes, least=0)
    name = "filter_shape" if direction == "weight" else "input_shape"
    if not isinstance(sizes, Sized):
        raise TypeError(f"{name} is {sizes!r}; it must be a tuple of integers")
    return integers(name, sizes, len(sizes))


def _lower_convolution(spec: CallSpec, options: ConvOptions) -> Lowered:
    """Lowers a convolution, or the gradient of its input, which is also a transposed convolution."""
    (given, w), formula, is_backward = spec.inputs, spec.formulas[0], options.direction != "forward"
    filters = Filters.of(w.name, w.shape, options.layout)
    layout, groups = filters.layout, options.groups
    layout.require_channel_axis(formula.operands if formula else ())
    name, input_shape = _forward_input(given, filters, options)
    window_dims, output_shape = _slide(name, input_shape, filters, options)
    if is_backward:
        _require_gradient(given, name, input_shape, output_shape)

    taps = layout.for_kernel(w).split(0, groups, w.shape[0] // groups)
    spatial, filter_axis, channel_axis = range(2, taps.ndim - 1), 1, taps.ndim - 1
    taps = taps.permuted((0, *spatial, *((channel_axis, filter_axis) if is_backward else (filter_axis, channel_axis))))
    k = math.prod(taps.shape[1:-2]) * taps.shape[-1]
    types, epilogue = _ending(spec, input_shape if is_backward else output_shape, k, options)
    images, epilogue = _in_groups(given, layout, groups), epilogue.map(lambda x: _in_groups(x, layout, groups))
    accumulates = spec.formulas[1] is not None
    problem = ConvProblem(
        images, taps, window_dims, is_backward, types.ab_dtype, types.acc_dtype, epilogue, accumulates
    )
    return Lowered(problem, (types.result,))


def _lower_weight_gradient(spec: CallSpec, options: ConvOptions) -> Lowered:
    (x, dy), filters = spec.inputs, Filters.of("filter_shape", options.sizes, options.layout)
    layout, groups = filters.layout, options.groups
    window_dims, output_shape = _slide(x.name, x.shape, filters, options)
    _require_gradient(dy, x.name, x.shape, output_shape)
    types, epilogue = _ending(spec, filters.shape, math.prod(layout.lengths(dy.name, dy.shape)[:-1]), options)
    epilogue = epilogue.map(lambda y: layout.for_kernel(y).split(0, groups, y.shape[0] // groups))
    images, gradients = (_in_groups(y, layout, groups) for y in spec.inputs)
    problem = WeightGradientProblem(images, gradients, window_dims, types.ab_dtype, types.acc_dtype, epilogue)
    return Lowered(problem, (types.result,))


def _forward_input(given: Tensor, filters: Filters, options: ConvOptions) -> tuple[str, Shape]:
    """Returns the shape of the forward convolution's input, and what the caller knows it as."""
    count, *pixels, channels = filters.layout.lengths(given.name, given.shape)
    if options.direction != "transpose":
        return ("input_shape", options.sizes) if options.direction == "data" else (given.name, given.shape)
    k, *taps, group_channels = filters.lengths
    if channels != k:
        raise ValueError(f"x is {given.shape}, with {channels} channels, so w's first axis must be that long, not {k}")
    pixels[:] = options.window._replace(taps=tuple(taps)).input_lengths(tuple(pixels), options.sizes)
    return "the result", filters.layout.shape((count, *pixels, group_channels * max(options.groups, 1)), given.ndim)


def _slide(name: str, input_shape: Shape, filters: Filters, options: ConvOptions) -> tuple[WindowDims, Shape]:
    """Checks that the filters fit such an input. Returns their window, and the shape of the forward result."""
    if min(input_shape, default=0) < 0:
        raise ValueError(f"{name} is {input_shape}; no length may be negative")
    (count, *pixels, channels), (k, *taps, _) = filters.layout.lengths(name, input_shape), filters.lengths
    _check_channels(name, input_shape, channels, filters, options.groups)
    dims = options.window._replace(taps=tuple(taps)).dims(tuple(pixels))
    return kernel_dims(dims), filters.layout.shape((count, *outputs_of(dims), k), len(input_shape))


def _check_channels(name: str, shape: Shape, channels: int, filters: Filters, groups: int) -> None:
    (k, *_, group_channels), letters = filters.lengths, filters.layout.letters
    if groups < 1 or channels % groups or k % groups:
        raise ValueError(f"groups is {groups}, but it must divide both the {channels} channels and the {k} filters")
    if group_channels * groups != channels:
        last = len(letters) - 1
        other, order = (1, (0, *range(2, last + 1), 1)) if letters[-1] == "C" else (last, (0, last, *range(1, last)))
        is_other_layout = filters.name == "w" and filters.shape[other] * groups == channels
        hint = f"; it seems to be in the other layout, so pass w.transpose{order}" if is_other_layout else ""
        raise ValueError(
            f"{name} is {shape}, with {channels} channels, so with groups={groups} each filter needs "
            f"{channels // groups}; but {filters.name} is {filters.shape}, which in {letters} is read as "
            f"{filters.axes}{hint}"
        )


def _require_gradient(dy: Tensor, name: str, input_shape: Shape, output_shape: Shape) -> None:
    if dy.shape != output_shape:
        raise ValueError(
            f"{name} is {input_shape}, which this convolution turns into {output_shape}, but dy is {dy.shape}; "
            "give the forward call's shapes and options"
        )


def _ending(spec: CallSpec, shape: Shape, k: int, options: ConvOptions) -> tuple[ProductTypes, Epilogue]:
    """Returns the types of sums of `k` terms, and the epilogue, which ends by adding `out` if the call accumulates."""
    formula, accumulation = spec.formulas
    types = ProductTypes.of(spec, spec.inputs, shape, k, options.dtype, "same_kind")
    result, epilogue = types.result, types.epilogue(types.result)
    if not accumulation:
        return types, epilogue
    wraps = result.dtype.kind in "iu" and not formula  # as a plain result does
    whole = chained(formula, accumulation, (lambda total: total.astype(result.dtype)) if wraps else None)
    return types, Epilogue.of(whole, Accumulator(types.acc_dtype, is_product=True), result, is_type_given=True)


def _in_groups(images: Tensor, layout: ImageLayout, groups: int) -> Tensor:
    x = layout.for_kernel(images)
    channel = x.ndim - 1
    return x.split(channel, groups, x.shape[channel] // groups).permuted((channel, *range(channel), channel + 1))

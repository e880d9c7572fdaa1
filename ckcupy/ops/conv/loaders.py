"""Teaches both main loops to load a convolution's factors. kernels/conv/ has the other side."""

import math

from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand
from ckcupy.ops.gemm.hopper import loaders as hopper
from ckcupy.ops.gemm.hopper.tma import MAX_LENGTH, MAX_STRIDE, batch_coord_strides
from ckcupy.ops.gemm.mainloop import Loader
from ckcupy.ops.gemm.portable import loaders as portable
from ckcupy.ops.strided import MAX_SHORT_INDEX, divisors
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.launch import Address, Fields
from ckcupy.runtime.program import template
from ckcupy.runtime.tensor_map import Im2colBox, TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

MAX_IM2COL_STRIDE = 8
MAX_CORNER = {False: 127, True: 15}  # of TMA's walk, without groups and with; a tap may be twice as far


@portable.load_width.register
def _(operand: Im2colOperand, chunk: int) -> int:
    return math.gcd(operand.vector_width(chunk), operand.columns)


@portable.loader.register
def _(operand: Im2colOperand, config: portable.LoadConfig) -> Loader:
    (h, w), (group, image, row, column, channel) = operand.window_dims, operand.strides
    images_in_tile = min(operand.shape[1], config.rows // (h.outputs * w.outputs) + 2)
    reaches = (images_in_tile, image), (h.reach, row or 1), (w.reach, column or 1), (operand.columns, channel)
    offset = "i32" if sum(count * abs(stride) for count, stride in reaches) <= MAX_SHORT_INDEX else "i64"
    index = "u32" if operand.k <= MAX_LENGTH else "u64"
    return Loader(
        "conv/im2col_loader.h",
        template(
            "Im2colLoader",
            operand.dtype,
            config.tile,
            config.threads,
            config.read,
            offset,
            index,
            "u32" if math.prod(operand.outputs) <= MAX_SHORT_INDEX else "u64",
        ),
        (
            (Address.of(operand), group, image, channel, math.prod(operand.outputs), operand.k),
            divisors(operand.outputs[::-1]),
            divisors([operand.columns, w.taps, h.taps]),
            (h.fields(row), w.fields(column)),
        ),
    )


@hopper.unsupported_reason.register
def _(operand: Im2colOperand) -> str | None:
    outer = [stride for n, stride in zip(operand.shape[:-1], operand.strides, strict=False) if n > 1]
    if not operand.has_aligned_rows(WIDEST_ACCESS) or not all(0 < stride < MAX_STRIDE for stride in outer):
        return f"{operand.name}'s pixels are not contiguous, or do not start at rising multiples of 16 bytes"
    most = MAX_CORNER[operand.shape[0] > 1]
    for dim in operand.window_dims:
        lower, upper, step = _im2col_bounds(dim)
        if step > MAX_IM2COL_STRIDE or max(abs(lower), abs(upper), (dim.taps - 1) * abs(dim.dilation) / 2) > most:
            return f"TMA takes strides up to {MAX_IM2COL_STRIDE}, and padding and overhangs up to {most}"
    return (
        None if max(operand.shape) <= MAX_LENGTH else f"{operand.name} has more than {MAX_LENGTH} pixels along a side"
    )


@hopper.can_multicast.register
def _(operand: Im2colOperand) -> bool:
    return False


@hopper.loader.register
def _(operand: Im2colOperand, tile: hopper.SwizzledTile) -> Loader:
    """With groups, the images are one more side to walk along, and the groups take the images' place."""
    (h, w), size, is_grouped = operand.window_dims, operand.dtype.itemsize, operand.shape[0] > 1
    walks = [_im2col_bounds(w), _im2col_bounds(h), *[(0, 0, 1)] * is_grouped]
    lengths = operand.shape[::-1][: len(walks) + 2]
    strides = tuple(stride * size or WIDEST_ACCESS for stride in operand.strides[::-1][1 : len(lengths)])

    def make_map(box: tuple[int, int]) -> TensorMap:
        return TensorMap(
            operand.arg_index, operand.offset, size, lengths, strides, box, Im2colBox(*zip(*walks, strict=True))
        )

    sides = tuple((_im2col_bounds(x)[0], x.stride, -x.before - _im2col_bounds(x)[0], x.dilation) for x in (h, w))
    steps = _steps(operand.columns, (h.taps, w.taps), tile)
    fields = tile.maps(make_map, math.prod(operand.outputs)), steps, divisors(operand.outputs[::-1]), sides
    return Loader("conv/tma_loaders.h", template("TmaIm2colLoader", tile.definition, is_grouped), fields)


@hopper.loader.register
def _(operand: FilterOperand, tile: hopper.SwizzledTile) -> Loader:
    fields = tile.maps(), batch_coord_strides(operand), _steps(operand.columns, operand.shape[1:3], tile)
    return Loader("conv/tma_loaders.h", template("TmaFilterLoader", tile.definition), fields)


def _im2col_bounds(dim: WindowDim) -> tuple[int, int, int]:
    """It visits each output's lowest tap."""
    lower, step = min(0, (dim.taps - 1) * dim.dilation) - dim.before, dim.stride if dim.outputs > 1 else 1
    return lower, lower + (dim.outputs - 1) * step - (dim.length - 1), step


def _steps(channels: int, taps: tuple[int, ...], tile: hopper.SwizzledTile) -> Fields:
    return divisors([ceil_div(channels, tile.depth), *taps[::-1]])

"""Teaches both main loops to load a convolution's factors. kernels/conv/ has the other side."""

import math

from ckcupy.ops.conv.factors import Patches, Taps
from ckcupy.ops.gemm.hopper import feeds as hopper
from ckcupy.ops.gemm.hopper.maps import MAX_LENGTH, MAX_STRIDE, layer_strides
from ckcupy.ops.gemm.loop import Loader
from ckcupy.ops.gemm.portable import feeds as portable
from ckcupy.ops.strided import MAX_SHORT_INDEX, divisors
from ckcupy.ops.windows import Sweep
from ckcupy.runtime.launch import Address, Fields
from ckcupy.runtime.program import template
from ckcupy.runtime.tensor_map import PixelWalk, TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

MAX_WALK_STEP = 8
MAX_CORNER = {False: 127, True: 15}  # of the copy engine's walk, without groups and with; a tap may be twice as far


@portable.read_width.register
def _(factor: Patches, chunk: int) -> int:
    return math.gcd(factor.aligned_run(chunk), factor.columns)


@portable.loader.register
def _(factor: Patches, reading: portable.Reading) -> Loader:
    (down, across), (group, image, row, column, channel) = factor.sweeps, factor.strides
    images_in_tile = min(factor.shape[1], reading.rows // (down.outputs * across.outputs) + 2)
    reaches = (images_in_tile, image), (down.reach, row or 1), (across.reach, column or 1), (factor.columns, channel)
    offset = "i32" if sum(count * abs(stride) for count, stride in reaches) <= MAX_SHORT_INDEX else "i64"
    index = "u32" if factor.depth <= MAX_LENGTH else "u64"
    return Loader(
        "conv/patch_loader.h",
        template("PatchLoader", factor.dtype, reading.tile, reading.threads, reading.read, offset, index),
        (
            (Address.of(factor), group, image, channel, math.prod(factor.outputs), factor.depth),
            divisors(factor.outputs[::-1]),
            divisors([factor.columns, across.taps, down.taps]),
            (down.fields(row), across.fields(column)),
        ),
    )


@hopper.objection.register
def _(factor: Patches) -> str | None:
    outer = [stride for n, stride in zip(factor.shape[:-1], factor.strides, strict=False) if n > 1]
    if not factor.has_aligned_rows(WIDEST_ACCESS) or not all(0 < stride < MAX_STRIDE for stride in outer):
        return f"{factor.name}'s pixels are not contiguous, or do not start at rising multiples of 16 bytes"
    most = MAX_CORNER[factor.shape[0] > 1]
    for sweep in factor.sweeps:
        lower, upper, step = _walk(sweep)
        if step > MAX_WALK_STEP or max(abs(lower), abs(upper), (sweep.taps - 1) * abs(sweep.dilation) / 2) > most:
            return f"the copy engine takes strides up to {MAX_WALK_STEP}, and padding and overhangs up to {most}"
    return None if max(factor.shape) <= MAX_LENGTH else f"{factor.name} has more than {MAX_LENGTH} pixels along a side"


@hopper.can_be_shared.register
def _(factor: Patches) -> bool:
    return False


@hopper.loader.register
def _(factor: Patches, tile: hopper.SwizzledTile) -> Loader:
    """With groups, the images are one more side to walk along, and the groups take the images' place."""
    (down, across), size, is_grouped = factor.sweeps, factor.dtype.itemsize, factor.shape[0] > 1
    walks = [_walk(across), _walk(down), *[(0, 0, 1)] * is_grouped]
    lengths = factor.shape[::-1][: len(walks) + 2]
    strides = tuple(stride * size or WIDEST_ACCESS for stride in factor.strides[::-1][1 : len(lengths)])

    def make_map(box: tuple[int, int]) -> TensorMap:
        return TensorMap(factor.slot, factor.offset, size, lengths, strides, box, PixelWalk(*zip(*walks, strict=True)))

    sides = tuple((_walk(x)[0], x.stride, -x.before - _walk(x)[0], x.dilation) for x in (down, across))
    steps = _steps(factor.columns, (down.taps, across.taps), tile)
    fields = tile.maps(make_map, math.prod(factor.outputs)), steps, divisors(factor.outputs[::-1]), sides
    return Loader("conv/tma_loaders.h", template("PixelLoader", tile.definition, is_grouped), fields)


@hopper.loader.register
def _(factor: Taps, tile: hopper.SwizzledTile) -> Loader:
    fields = tile.maps(), layer_strides(factor), _steps(factor.columns, factor.shape[1:3], tile)
    return Loader("conv/tma_loaders.h", template("TapLoader", tile.definition), fields)


def _walk(sweep: Sweep) -> tuple[int, int, int]:
    """It visits each output's lowest tap."""
    lower, step = min(0, (sweep.taps - 1) * sweep.dilation) - sweep.before, sweep.stride if sweep.outputs > 1 else 1
    return lower, lower + (sweep.outputs - 1) * step - (sweep.length - 1), step


def _steps(channels: int, taps: tuple[int, ...], tile: hopper.SwizzledTile) -> Fields:
    return divisors([ceil_div(channels, tile.depth), *taps[::-1]])

"""A dense convolution as a batch of matrix products, one for each group."""

import functools
import math
from dataclasses import dataclass, replace

from ckcupy.ops.conv.factors import Patches, Taps
from ckcupy.ops.conv.padding import Padding
from ckcupy.ops.copy.problem import pose_copy
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import free_slot, with_factor
from ckcupy.ops.strided import axes_of, joined
from ckcupy.ops.windows import Sweep
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

PIXEL_AXES = slice(1, 4)  # of (group, image, row, column, channel)


@dataclass(frozen=True)
class ConvProduct(GemmProblem):
    """E and the epilogue's operands are images, as A is; or the same with their pixels' axes joined."""

    a: Patches
    b: Matrix  # Taps, until the portable loop has them flattened

    def simplified(self) -> GemmProblem:
        """With fewer axes. A filter of one tap that never leaves the image makes a plain product."""
        epilogue = Epilogue(self.formula, self.formula_operands)
        e, *arrays = _with_joined_pixels(self.e, *epilogue.arrays)
        operands = epilogue.map(dict(zip(epilogue.arrays, arrays, strict=True)).__getitem__).operands
        product = replace(self, e=e, formula_operands=operands)  # type: ignore[arg-type]
        pixels: Tensor = self.a
        for axis, sweep in enumerate(self.a.sweeps, 2):
            if sweep.taps > 1 or sweep.before > 0 or (sweep.outputs - 1) * sweep.stride - sweep.before >= sweep.length:
                return product
            pixels = pixels.sliced(axis, -sweep.before, sweep.outputs, sweep.stride)
        [a] = _with_joined_pixels(pixels)
        if a.row_rank > 1:
            return product
        b = Matrix.of(
            replace(self.b, shape=self.b.shape[:1] + self.b.shape[3:], strides=self.b.strides[:1] + self.b.strides[3:])
        )
        plain = GemmProblem(
            a,
            b,
            e,
            self.element,
            self.sums,
            self.formula,
            product.formula_operands,
            self.copies,
            self.updates_atomically,
        )
        return plain if e.is_row_major or e.row_rank > 1 else plain.transposed

    def forms(self) -> list[GemmProblem]:
        return [form for form in (self, _folded(self)) if form]

    def for_portable_loop(self) -> list[GemmProblem]:
        return list(map(_flattened, self.forms()))


def _with_joined_pixels(*images: Tensor) -> list[Matrix]:
    pixels = [replace(x, shape=x.shape[PIXEL_AXES], strides=x.strides[PIXEL_AXES]) for x in images]
    axes = joined(axes_of(pixels[0].shape, pixels)[::-1], len(images))[::-1]
    return [
        Matrix.of(
            replace(
                x,
                shape=(x.shape[0], *(axis.length for axis in axes), x.shape[-1]),
                strides=(x.strides[0], *(axis.strides[number] for axis in axes), x.strides[-1]),
            ),
            len(axes),
        )
        for number, x in enumerate(images)
    ]


@functools.lru_cache(64)
def _flattened(product: GemmProblem) -> GemmProblem:
    """With B as one matrix for each group: the taps themselves if they lie in that order, and else a copy."""
    taps = product.b.permuted((0, 3, 1, 2, 4))
    groups, filters, *terms = taps.shape
    axes = joined(axes_of(taps.shape, [taps])[:1:-1], 1)
    if len(axes) == 1:
        flat = replace(taps, shape=(groups, filters, product.k), strides=(*taps.strides[:2], *axes[0].strides))
        return with_factor(product, 1, Matrix.of(flat))
    pitch = round_up(product.k, WIDEST_ACCESS // product.element.itemsize)
    lines = Tensor.packed(taps.name, free_slot(product.copies), product.element, (groups, filters, pitch))
    copy = pose_copy(taps, lines.split(2, terms[0], terms[1] * terms[2]).split(3, *terms[1:]), None)
    return with_factor(product, 1, Matrix.of(lines.sliced(2, 0, product.k)), copy)


@functools.lru_cache(64)
def _folded(product: ConvProduct) -> ConvProduct | None:
    """For few channels: with a filter row's taps as more channels of one tap.

    In a copy of the images that has its padding at the rows' ends, they are neighbours, and patches may overlap.
    """
    images, (down, across), size = product.a, product.a.sweeps, product.element.itemsize
    chunk = WIDEST_ACCESS // size
    channels = round_up(images.columns, chunk // math.gcd(chunk, across.stride))
    if images.shape[0] > 1 or across.taps == 1 or across.dilation != 1 or 2 * channels * size >= LINE_BYTES:
        return None
    columns, run, slot = (
        (across.outputs - 1) * across.stride + across.taps,
        across.taps * channels,
        free_slot(product.copies),
    )
    a = Padding.of(_first_group(images), slot, product.element, columns, channels, across.before)
    b = Padding.of(_first_group(product.b.permuted((0, 3, 1, 2, 4))), slot - 1, product.element, across.taps, channels)
    if across.before < 0 or a.destination.span[1] > 1.5 * product.distinct_bytes:
        return None
    patches = a.destination.split(2, across.outputs, run, across.stride * channels).with_new_axis(0)
    taps = b.destination.sliced(2, 0, run).permuted((1, 0, 2)).with_new_axis(1).with_new_axis(0)
    return replace(
        product,
        a=Patches.over(patches, down, Sweep(across.outputs, 1, 1, 1, 0, 0, across.outputs)),
        b=Taps.of(taps),
        copies=(*product.copies, a, b),
    )


def _first_group(x: Tensor) -> Tensor:
    return replace(x, shape=x.shape[1:], strides=x.strides[1:])

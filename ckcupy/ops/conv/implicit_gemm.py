"""A dense convolution as a batch of matrix products, one for each group."""

import functools
import math
from dataclasses import dataclass, replace

from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand
from ckcupy.ops.conv.padding import Padding
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import free_slot, with_operand
from ckcupy.ops.strided import axes_of, joined
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

PIXEL_AXES = slice(1, 4)  # of (group, image, row, column, channel)


@dataclass(frozen=True)
class ImplicitGemm(GemmProblem):
    """E and the epilogue's operands are images, as A is; or the same with their pixels' axes joined."""

    a: Im2colOperand
    b: Matrix  # Taps, until the portable loop has them flattened

    def simplified(self) -> GemmProblem:
        """With fewer axes. A filter of one tap that never leaves the image makes a plain product."""
        epilogue = Epilogue(self.formula, self.epilogue_inputs)
        e, *arrays = _with_joined_pixels(self.e, *epilogue.arrays)
        operands = epilogue.map(dict(zip(epilogue.arrays, arrays, strict=True)).__getitem__).operands
        gemm = replace(self, e=e, epilogue_inputs=operands)  # type: ignore[arg-type]
        pixels: Tensor = self.a
        for axis, dim in enumerate(self.a.window_dims, 2):
            if dim.taps > 1 or dim.before > 0 or (dim.outputs - 1) * dim.stride - dim.before >= dim.length:
                return gemm
            pixels = pixels.sliced(axis, -dim.before, dim.outputs, dim.stride)
        [a] = _with_joined_pixels(pixels)
        if a.row_rank > 1:
            return gemm
        b = Matrix.of(
            replace(self.b, shape=self.b.shape[:1] + self.b.shape[3:], strides=self.b.strides[:1] + self.b.strides[3:])
        )
        plain = GemmProblem(
            a,
            b,
            e,
            self.ab_dtype,
            self.acc_dtype,
            self.formula,
            gemm.epilogue_inputs,
            self.copies,
            self.updates_atomically,
        )
        return plain if e.is_row_major or e.row_rank > 1 else plain.transposed

    def forms(self) -> list[GemmProblem]:
        return [form for form in (self, _folded(self)) if form]

    def with_matrix_b(self) -> list[GemmProblem]:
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
def _flattened(gemm: GemmProblem) -> GemmProblem:
    """With B as one matrix for each group: the taps themselves if they lie in that order, and else a copy."""
    taps = gemm.b.permuted((0, 3, 1, 2, 4))
    groups, filters, *terms = taps.shape
    axes = joined(axes_of(taps.shape, [taps])[:1:-1], 1)
    if len(axes) == 1:
        flat = replace(taps, shape=(groups, filters, gemm.k), strides=(*taps.strides[:2], *axes[0].strides))
        return with_operand(gemm, 1, Matrix.of(flat))
    pitch = round_up(gemm.k, WIDEST_ACCESS // gemm.ab_dtype.itemsize)
    lines = Tensor.packed(taps.name, free_slot(gemm.copies), gemm.ab_dtype, (groups, filters, pitch))
    copy = lower_copy(taps, lines.split(2, terms[0], terms[1] * terms[2]).split(3, *terms[1:]), None)
    return with_operand(gemm, 1, Matrix.of(lines.sliced(2, 0, gemm.k)), copy)


@functools.lru_cache(64)
def _folded(gemm: ImplicitGemm) -> ImplicitGemm | None:
    """For few channels: with a filter row's taps as more channels of one tap.

    In a copy of the images that has its padding at the rows' ends, they are neighbours, and patches may overlap.
    """
    images, (h, w), size = gemm.a, gemm.a.window_dims, gemm.ab_dtype.itemsize
    chunk = WIDEST_ACCESS // size
    channels = round_up(images.columns, chunk // math.gcd(chunk, w.stride))
    if images.shape[0] > 1 or w.taps == 1 or w.dilation != 1 or 2 * channels * size >= LINE_BYTES:
        return None
    columns, run, arg_index = (
        (w.outputs - 1) * w.stride + w.taps,
        w.taps * channels,
        free_slot(gemm.copies),
    )
    a = Padding.of(_first_group(images), arg_index, gemm.ab_dtype, columns, channels, w.before)
    b = Padding.of(_first_group(gemm.b.permuted((0, 3, 1, 2, 4))), arg_index - 1, gemm.ab_dtype, w.taps, channels)
    if w.before < 0 or a.destination.span[1] > 1.5 * gemm.distinct_bytes:
        return None
    patches = a.destination.split(2, w.outputs, run, w.stride * channels).with_new_axis(0)
    taps = b.destination.sliced(2, 0, run).permuted((1, 0, 2)).with_new_axis(1).with_new_axis(0)
    return replace(
        gemm,
        a=Im2colOperand.over(patches, h, WindowDim(w.outputs, 1, 1, 1, 0, 0, w.outputs)),
        b=FilterOperand.of(taps),
        copies=(*gemm.copies, a, b),
    )


def _first_group(x: Tensor) -> Tensor:
    return replace(x, shape=x.shape[1:], strides=x.strides[1:])

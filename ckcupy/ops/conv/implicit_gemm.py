"""A dense convolution as a batch of implicit GEMMs, one for each group."""

import functools
import math

from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand
from ckcupy.ops.conv.padding import PadProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.strided import axes_of, joined
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

PIXEL_AXES = slice(1, 4)  # of (group, image, row, column, channel)
LEAST_PLANE = 32  # pixels; smaller images would leave most of a tile empty
MAX_PADDED_GROWTH = 1.5  # of the padded images, over all the problem's bytes


@record
class ImplicitGemm(GemmProblem):
    """In this GEMM, B is a `FilterOperand`, and A and the epilogue's arrays are images.

    The epilogue's arrays may have their pixel axes joined into one.
    """

    a: Im2colOperand

    def simplified(self) -> GemmProblem:
        """Returns it with fewer axes. A filter of one tap that never leaves the image makes it a plain GEMM."""
        epilogue = self.epilogue.with_arrays(with_joined_pixels(self.e, *self.epilogue.arrays))
        implicit = replace(self, epilogue=epilogue)
        pixels: Tensor = self.a
        for axis, dim in enumerate(self.a.window_dims, 2):
            if dim.taps > 1 or dim.before > 0 or (dim.outputs - 1) * dim.stride - dim.before >= dim.length:
                return implicit
            pixels = pixels.sliced(axis, -dim.before, dim.outputs, dim.stride)
        [a] = with_joined_pixels(pixels)
        b = replace(self.b, shape=self.b.shape[:1] + self.b.shape[3:], strides=self.b.strides[:1] + self.b.strides[3:])
        if a.row_rank > 1:
            return self._by_images(pixels, b) or implicit._reading_only(pixels)
        ab = Operand.of(a), Operand.of(b)
        plain = GemmProblem(*ab, self.ab_dtypes, self.acc_dtype, epilogue, self.copies, self.updates_atomically)
        return plain if plain.e.is_row_major or plain.e.row_rank > 1 else plain.transposed

    def _reading_only(self, pixels: Tensor) -> "ImplicitGemm":
        """Returns a strided 1x1 convolution on just the pixels that it reads, if its images may have to be copied."""
        if Matrix.of(self.a).has_aligned_rows(WIDEST_ACCESS):
            return self
        h, w = (WindowDim(length, 1, 1, 1, 0, 0, length) for length in pixels.shape[2:4])
        return replace(self, a=Im2colOperand.over(pixels, h, w))

    def _by_images(self, pixels: Tensor, filters: Tensor) -> GemmProblem | None:
        """Returns a 1x1 convolution of channels-first images as a batch of GEMMs, one for each image, or else None."""
        images = [pixels, self.e, *self.epilogue.arrays]
        _, _, rows, columns, _ = axes_of((*pixels.shape[:-1], 1), images)
        plane, *more = joined([columns, rows], len(images))
        if more or plane.strides[:2] != (1, 1) or plane.length < LEAST_PLANE:
            return None
        a, *results = (
            replace(x, shape=(*x.shape[:2], plane.length, x.shape[4]), strides=(*x.strides[:2], stride, x.strides[4]))
            for x, stride in zip(images, plane.strides, strict=True)
        )
        b = filters.with_new_axis(1).broadcast_to((*a.shape[:2], *filters.shape[1:]))
        plain = GemmProblem.of(a, b, self.ab_dtypes[0], self.acc_dtype, self.epilogue.with_arrays(results))
        return replace(plain, copies=self.copies, updates_atomically=self.updates_atomically)

    def with_rising_taps(self) -> "ImplicitGemm":
        """Returns it with each axis's taps in the order of their pixels. A gradient has them the other way round."""
        taps, dims = self.b, []
        for axis, dim in enumerate(self.a.window_dims, 1):
            if dim.dilation < 0:
                taps = taps.sliced(axis, dim.taps - 1, dim.taps, -1)  # type: ignore[assignment]
                dim = dim._replace(dilation=-dim.dilation, before=dim.before - (dim.taps - 1) * dim.dilation)
            dims.append(dim)
        return replace(self, a=replace(self.a, window_dims=tuple(dims)), b=taps)

    def forms(self) -> list[GemmProblem]:
        return [form for form in (self, _folded(self)) if form]

    def forms_with_matrix_b(self) -> list[GemmProblem]:
        return list(map(_flattened, self.forms()))


def with_joined_pixels(*images: Tensor) -> list[Matrix]:
    pixels = [replace(x, shape=x.shape[PIXEL_AXES], strides=x.strides[PIXEL_AXES]) for x in images]
    axes = joined(axes_of(pixels[0].shape, pixels)[::-1], len(images))[::-1]

    def matrix(number: int, x: Tensor) -> Matrix:
        shape = x.shape[0], *(axis.length for axis in axes), x.shape[-1]
        strides = x.strides[0], *(axis.strides[number] for axis in axes), x.strides[-1]
        return Matrix.of(replace(x, shape=shape, strides=strides), len(axes))

    return [matrix(number, x) for number, x in enumerate(images)]


@functools.lru_cache(64)
def _flattened(gemm: GemmProblem) -> GemmProblem:
    """Returns the problem with B as one matrix for each group. That is a copy, unless the filters lie in K's order."""
    taps, dtype = gemm.b.permuted((0, 3, 1, 2, 4)), gemm.ab_dtypes[1]
    groups, filters, *terms = taps.shape
    axes = joined(axes_of(taps.shape, [taps])[:1:-1], 1)
    if len(axes) == 1:
        flat = replace(taps, shape=(groups, filters, gemm.k), strides=(*taps.strides[:2], *axes[0].strides))
        return gemm.with_operand(1, Operand.of(flat))
    pitch = round_up(gemm.k, WIDEST_ACCESS // dtype.itemsize)
    lines = Tensor.packed(taps.name, f"{taps.name}, flattened", dtype, (groups, filters, pitch))
    copy = lower_copy(taps, lines.split(2, terms[0], terms[1] * terms[2]).split(3, *terms[1:]))
    return gemm.with_operand(1, Operand.of(lines.sliced(2, 0, gemm.k)), copy)


@functools.lru_cache(64)
def _folded(gemm: ImplicitGemm) -> ImplicitGemm | None:
    """Returns a problem of few channels with each filter row's taps folded into the channels, or else None.

    In a copy of the images that has the padding at its rows' ends, those taps are neighbours, and patches overlap.
    """
    images, (h, w), (a_dtype, b_dtype) = gemm.a, gemm.a.window_dims, gemm.ab_dtypes
    chunk = WIDEST_ACCESS // a_dtype.itemsize
    channels = round_up(images.columns, chunk // math.gcd(chunk, w.stride))
    if images.shape[0] > 1 or w.taps == 1 or w.dilation != 1 or 2 * channels * a_dtype.itemsize >= LINE_BYTES:
        return None
    columns, folded_channels = (w.outputs - 1) * w.stride + w.taps, w.taps * channels
    a = PadProblem.of(_first_group(images), a_dtype, columns, channels, w.before)
    b = PadProblem.of(_first_group(gemm.b.permuted((0, 3, 1, 2, 4))), b_dtype, w.taps, channels)
    if w.before < 0 or a.destination.span[1] > MAX_PADDED_GROWTH * gemm.distinct_bytes:
        return None
    patches = a.destination.split(2, w.outputs, folded_channels, w.stride * channels).with_new_axis(0)
    taps = b.destination.sliced(2, 0, folded_channels).permuted((1, 0, 2)).with_new_axis(1).with_new_axis(0)
    folded = Im2colOperand.over(patches, h, WindowDim(w.outputs, 1, 1, 1, 0, 0, w.outputs))
    return replace(gemm, a=folded, b=FilterOperand.of(taps), copies=(*gemm.copies, a, b))


def _first_group(x: Tensor) -> Tensor:
    return replace(x, shape=x.shape[1:], strides=x.strides[1:])

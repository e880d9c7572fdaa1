"""A dense convolution as a batch of implicit GEMMs, one for each group."""

import functools

from ckcupy.ops.conv.folding import as_rows, folded_rows
from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand, by_filters
from ckcupy.ops.conv.padding import PadProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import aligned_pitch
from ckcupy.ops.problem import Problem
from ckcupy.ops.strided import axes_of, joined
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

PIXEL_AXES = slice(1, -1)  # of (group, image, spatial axes, channel)
LEAST_PLANE = 32  # pixels; smaller images would leave most of a tile empty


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
        if not (pixels := pointwise_pixels(self.a)):
            return implicit
        [a] = with_joined_pixels(pixels)
        b = replace(
            self.b, shape=self.b.shape[:1] + self.b.shape[-2:], strides=self.b.strides[:1] + self.b.strides[-2:]
        )
        if a.row_rank > 1:
            return self._by_images(pixels, b) or implicit._reading_only(pixels)
        ab = Operand.of(a), Operand.of(b)
        plain = GemmProblem(*ab, self.ab_dtypes, self.acc_dtype, epilogue, self.copies, self.updates_atomically)
        return plain if plain.e.is_row_major or plain.e.row_rank > 1 else plain.transposed

    def _reading_only(self, pixels: Tensor) -> "ImplicitGemm":
        """Returns a strided 1x1 convolution on just the pixels that it reads, if its images may have to be copied."""
        if Matrix.of(self.a).has_aligned_rows(WIDEST_ACCESS):
            return self
        return replace(self, a=Im2colOperand.over(pixels, *map(WindowDim.pointwise, pixels.shape[2:-1])))

    def _by_images(self, pixels: Tensor, filters: Tensor) -> GemmProblem | None:
        """Returns a 1x1 convolution of channels-first images as a batch of GEMMs, one for each image, or else None."""
        images = [pixels, self.e, *self.epilogue.arrays]
        _, _, *spatial, _ = axes_of((*pixels.shape[:-1], 1), images)
        plane, *more = joined(spatial[::-1], len(images))
        if more or plane.strides[:2] != (1, 1) or plane.length < LEAST_PLANE:
            return None
        a, *results = (
            replace(x, shape=(*x.shape[:2], plane.length, x.shape[-1]), strides=(*x.strides[:2], stride, x.strides[-1]))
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


def pointwise_pixels(patches: Im2colOperand) -> Tensor | None:
    """Returns the pixel of each patch, if the filter has one tap that never leaves the image, or else None."""
    pixels: Tensor = patches
    for axis, dim in enumerate(patches.window_dims, 2):
        if dim.taps > 1 or dim.before > 0 or (dim.outputs - 1) * dim.stride - dim.before >= dim.length:
            return None
        pixels = pixels.sliced(axis, -dim.before, dim.outputs, dim.stride)
    return pixels


def with_evenly_spaced_pixels(images: Tensor) -> tuple[Matrix, tuple[Problem, ...]]:
    """Returns images as one row for each pixel. They may be a channels-last copy, with the problem that makes it."""
    if (matrices := with_joined_pixels(images)[0]).row_rank == 1:
        return matrices, ()
    copy = channels_last_workspace(images)
    return with_joined_pixels(copy)[0], (lower_copy(images, copy),)


def channels_last_workspace(images: Tensor) -> Tensor:
    """Returns room for a copy of images, in which each pixel has the channels of all the groups side by side."""
    (groups, *pixels, channels), last = images.shape, images.ndim - 2
    shape = *pixels, aligned_pitch(groups * channels, images.dtype)
    lines = Tensor.packed(images.name, f"{images.name}, channels last", images.dtype, shape)
    return lines.split(last, groups, channels).permuted((last, *range(last), last + 1))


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
    taps, dtype = by_filters(gemm.b), gemm.ab_dtypes[1]
    groups, filters, *terms = taps.shape
    axes = joined(axes_of(taps.shape, [taps])[:1:-1], 1)
    if len(axes) == 1:
        flat = replace(taps, shape=(groups, filters, gemm.k), strides=(*taps.strides[:2], *axes[0].strides))
        return gemm.with_operand(1, Operand.of(flat))
    pitch = round_up(gemm.k, WIDEST_ACCESS // dtype.itemsize)
    lines = Tensor.packed(taps.name, f"{taps.name}, flattened", dtype, (groups, filters, pitch))
    copy = lower_copy(taps, lines.unflattened(2, terms))
    return gemm.with_operand(1, Operand.of(lines.sliced(2, 0, gemm.k)), copy)


@functools.lru_cache(64)
def _folded(gemm: ImplicitGemm) -> ImplicitGemm | None:
    """Returns a problem of few channels with each filter row's taps folded into the channels, or else None."""
    (a_dtype, b_dtype), (*outer_taps, row_taps) = gemm.ab_dtypes, gemm.a.taps
    folded = folded_rows(gemm.a, a_dtype, gemm.distinct_bytes)
    if not folded or not (filter_rows := as_rows(by_filters(gemm.b))):
        return None
    patches, a = folded
    b = PadProblem.of(filter_rows, b_dtype, row_taps, a.channels)
    taps = b.destination.sliced(2, 0, patches.columns).permuted((1, 0, 2)).with_new_axis(1)
    filters = FilterOperand.of(taps.unflattened(0, outer_taps).with_new_axis(0))
    return replace(gemm, a=patches, b=filters, copies=(*gemm.copies, a, b))

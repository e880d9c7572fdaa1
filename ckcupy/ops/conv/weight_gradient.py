"""The gradient of a convolution's weights, as a batch of implicit GEMMs whose K runs over the outputs' pixels."""

import math
from functools import partial

from ckcupy.ops.conv.decomposition import Decomposition, sum_of_nothing
from ckcupy.ops.conv.folding import MAX_PADDED_GROWTH, folded_rows
from ckcupy.ops.conv.implicit_gemm import (
    channels_last_workspace,
    pointwise_pixels,
    with_evenly_spaced_pixels,
    with_joined_pixels,
)
from ckcupy.ops.conv.operands import LEAST_PANEL_ROWS, Im2colOperand, TransposedIm2colOperand
from ckcupy.ops.conv.problem import WeightGradientProblem
from ckcupy.ops.copy.problem import CopyProblem, lower_copy
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.strided import axes_of, joined
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Shape, Tensor, largest_divisor, round_up

WIDE_PANEL_ROWS = 64  # the channels of 16 bits that fill one of TMA's lines, and the rows of a wgmma


@record
class WeightGemm(GemmProblem):
    """For each group, A has a row for each filter, and B has one for each tap and channel."""

    b: TransposedIm2colOperand

    @property
    def bucket(self) -> GemmProblem:
        return self

    def with_operand(self, side: int, operand: Operand, *copies: Problem) -> GemmProblem:
        """A copy of the images is gathered with as many spare channels as they would have been."""
        if isinstance(operand, TransposedIm2colOperand):
            operand = replace(operand, spare_channels=self.b.spare_channels)
        return super().with_operand(side, operand, *copies)

    def simplified(self) -> GemmProblem:
        """Returns a plain GEMM, if the filter has one tap whose pixels are evenly spaced."""
        pixels = pointwise_pixels(self.b.transposed)
        if not pixels or (b := with_joined_pixels(pixels)[0]).row_rank > 1:
            return self
        return GemmProblem(self.a, Operand.of(b.transposed), self.ab_dtypes, self.acc_dtype, self.epilogue, self.copies)


def weight_decompositions(problem: WeightGradientProblem) -> list[Decomposition]:
    """Returns the GEMM of the images as they are, and the other forms that may be easier to load or to multiply."""
    if not problem.pixels or not problem.has_results:
        return [Decomposition((), (sum_of_nothing(problem.epilogue, problem.acc_dtype),))]
    if problem.dy.shape[0] > 1:
        problem, copies = _with_channels_last(problem)
        return [replace(x, copies_in=copies) for x in (_plain(problem), _with_merged_groups(problem)) if x]
    others = _image_by_image(problem), _folded(problem) or _with_padded_channels(problem), _in_wide_panels(problem)
    return [_plain(problem), *filter(None, others)]


def _plain(problem: WeightGradientProblem) -> Decomposition:
    patches = problem.patches
    if epilogue := _with_flat_filters(problem.epilogue):
        return Decomposition([partial(_gemm, problem, patches.transposed, epilogue)])
    return _through_workspace(problem, patches.transposed, patches.columns)


def _with_channels_last(problem: WeightGradientProblem) -> tuple[WeightGradientProblem, list[Problem]]:
    """Returns the problem with inputs in which the channels of all the groups follow each other, and the copies."""
    copies: list[Problem] = []

    def laid_out(x: Tensor) -> Tensor:
        if x.strides[0] == x.shape[-1] and x.moving_strides[-1] in (0, 1):
            return x
        copies.append(lower_copy(x, copy := channels_last_workspace(x)))
        return copy

    return replace(problem, images=laid_out(problem.images), dy=laid_out(problem.dy)), copies


def _with_merged_groups(problem: WeightGradientProblem) -> Decomposition | None:
    """Returns the GEMM that takes several small groups as one, so that they fill a matrix instruction.

    Each group's weights are a block on the diagonal of its result, and the other blocks are thrown away.
    """
    groups, filters, *taps, channels = problem.writes[0].shape
    if (count := largest_divisor(groups, max(1, WIDE_PANEL_ROWS // max(channels, filters)))) == 1:
        return None

    def merged(x: Tensor) -> Tensor:
        shape = groups // count, *x.shape[1:-1], count * x.shape[-1]
        return replace(x, shape=shape, strides=(count * x.strides[0], *x.strides[1:-1], 1))

    dense = replace(problem, images=merged(problem.images), dy=merged(problem.dy))
    sums = _sums(problem, (groups // count, count * filters, *taps, count * channels))
    blocks = sums.split(1, count, filters).sliced(sums.ndim, 0, channels)
    diagonal = replace(blocks, strides=(blocks.strides[0], blocks.strides[1] + channels, *blocks.strides[2:]))
    epilogue = problem.epilogue.map(lambda x: x.split(0, groups // count, count))
    return _into_workspace(dense, dense.patches.transposed, diagonal, epilogue)


def _image_by_image(problem: WeightGradientProblem) -> Decomposition | None:
    """Returns one GEMM for each image, and their sum. For a filter of one tap, that reads channels first as it lies."""
    pixels = pointwise_pixels(problem.patches)
    images = problem.dy.shape[1]
    _, filters, *_, channels = problem.writes[0].shape
    sums = _sums(problem, (images, filters, channels))
    if not pixels or images == 1 or sums.distinct_bytes > problem.bytes:
        return None
    a, b = (_with_images_as_batch(x) for x in (problem.dy, pixels))
    if not (a and b):
        return None
    gemm = GemmProblem.as_given(a, b, problem.ab_dtype, problem.acc_dtype, Epilogue.plain(problem.acc_dtype, sums))
    terms = sums.with_last_axis(0).unflattened(0, problem.writes[0].shape[:-1])
    return Decomposition(
        [lambda: gemm], [ReduceProblem.sum_of_last_axes(terms, 1, problem.acc_dtype, problem.epilogue)]
    )


def _with_images_as_batch(x: Tensor) -> Tensor | None:
    """Returns one group's images with the axes (image, channel, pixel), if each channel's pixels are contiguous."""
    pixels, *more = joined(axes_of(x.shape, [x])[-2:1:-1], 1)
    shape, strides = (x.shape[1], x.shape[-1], pixels.length), (x.strides[1], x.strides[-1], 1)
    return None if more or pixels.strides != (1,) else replace(x, shape=shape, strides=strides)


def _folded(problem: WeightGradientProblem) -> Decomposition | None:
    if not (folded := folded_rows(problem.patches, problem.ab_dtype, problem.bytes, LEAST_PANEL_ROWS)):
        return None
    return replace(_through_workspace(problem, folded[0].transposed, folded[1].channels), copies_in=folded[1:])


def _with_padded_channels(problem: WeightGradientProblem) -> Decomposition | None:
    """Returns the GEMM of a copy with zeros after the channels, if TMA cannot gather so many as the images have."""
    patches = problem.patches
    (groups, *pixels, channels), dtype, last = patches.shape, problem.ab_dtype, patches.ndim - 1
    pitch = round_up(channels, LEAST_PANEL_ROWS)
    if not channels < pitch <= MAX_PADDED_GROWTH * channels or pointwise_pixels(patches):
        return None
    padded = Tensor.packed(patches.name, f"{patches.name}, padded", dtype, (groups, *pixels, pitch))
    zeros = Epilogue.plain(problem.acc_dtype, padded.sliced(last, channels, pitch - channels))
    copies = lower_copy(problem.images, padded.sliced(last, 0, channels)), sum_of_nothing(zeros, problem.acc_dtype)
    return replace(
        _through_workspace(problem, Im2colOperand.over(padded, *problem.window_dims).transposed, pitch),
        copies_in=copies,
    )


def _in_wide_panels(problem: WeightGradientProblem) -> Decomposition | None:
    """Returns the GEMM for which TMA gathers whole lines, with zeros after the last channel."""
    patches = problem.patches
    pitch = round_up(channels := patches.columns, WIDE_PANEL_ROWS)
    if not channels < pitch <= MAX_PADDED_GROWTH * channels or pointwise_pixels(patches):
        return None
    return _through_workspace(problem, replace(patches.transposed, spare_channels=pitch - channels), pitch)


def _through_workspace(
    problem: WeightGradientProblem, patches: TransposedIm2colOperand, tap_pitch: int
) -> Decomposition:
    """Returns a GEMM whose sums go to the workspace, where the taps of a filter's row lie `tap_pitch` apart."""
    groups, filters, *outer_taps, row_taps, channels = problem.writes[0].shape
    rows = _sums(problem, (groups, filters, *outer_taps, patches.rows // math.prod(outer_taps)))
    return _into_workspace(problem, patches, rows.split(rows.ndim - 1, row_taps, channels, tap_pitch), problem.epilogue)


def _into_workspace(
    problem: WeightGradientProblem, patches: TransposedIm2colOperand, weights: Tensor, epilogue: Epilogue
) -> Decomposition:
    """Returns a GEMM into the workspace, of which `weights` is a view.

    A copy then applies the epilogue, and lays the weights out as the result has them.
    """
    sums, acc_dtype = _sums(problem, (problem.dy.shape[0], problem.dy.shape[-1], patches.rows)), problem.acc_dtype
    gemm = partial(_gemm, problem, patches, Epilogue.plain(acc_dtype, Matrix.of(sums)))
    return Decomposition([gemm], copies_out=[CopyProblem(weights, epilogue)])


def _sums(problem: WeightGradientProblem, shape: Shape) -> Tensor:
    return Tensor.packed("the workspace", "sums of weights", problem.acc_dtype, shape)


def _gemm(problem: WeightGradientProblem, patches: TransposedIm2colOperand, epilogue: Epilogue) -> WeightGemm:
    (dy, copies), dtypes = with_evenly_spaced_pixels(problem.dy), (problem.ab_dtype, problem.ab_dtype)
    return WeightGemm(Operand.of(dy.transposed), patches, dtypes, problem.acc_dtype, epilogue, copies)


def _with_flat_filters(epilogue: Epilogue) -> Epilogue | None:
    """Returns it with each filter as one row of a matrix, or None if an array does not allow that."""
    arrays = *epilogue.outputs, *epilogue.arrays
    row, *more = joined(axes_of(arrays[0].shape, arrays)[:1:-1], len(arrays))
    matrices = (
        Matrix.of(replace(x, shape=(*x.shape[:2], row.length), strides=(*x.strides[:2], stride)))
        for x, stride in zip(arrays, row.strides, strict=True)
    )
    return None if more else epilogue.with_arrays(matrices)

"""The gradient of a convolution's weights, as a batch of implicit GEMMs whose K runs over the outputs' pixels."""

import math
from functools import partial

from ckcupy.ops.conv.decomposition import Decomposition, sum_of_nothing
from ckcupy.ops.conv.folding import MAX_PADDED_GROWTH, folded_rows
from ckcupy.ops.conv.implicit_gemm import pointwise_pixels, with_evenly_spaced_pixels, with_joined_pixels
from ckcupy.ops.conv.operands import LEAST_PANEL_ROWS, Im2colOperand, TransposedIm2colOperand
from ckcupy.ops.conv.problem import WeightGradientProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.strided import axes_of, joined
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Tensor, round_up


@record
class WeightGemm(GemmProblem):
    """For each group, A has a row for each filter, and B has one for each tap and channel."""

    b: TransposedIm2colOperand

    @property
    def bucket(self) -> GemmProblem:
        return self

    def simplified(self) -> GemmProblem:
        """Returns a plain GEMM, if the filter has one tap whose pixels are evenly spaced."""
        pixels = pointwise_pixels(self.b.transposed)
        if not pixels or (b := with_joined_pixels(pixels)[0]).row_rank > 1:
            return self
        return GemmProblem(self.a, Operand.of(b.transposed), self.ab_dtypes, self.acc_dtype, self.epilogue, self.copies)


def weight_decompositions(problem: WeightGradientProblem) -> list[Decomposition]:
    """Returns the GEMM of the images as they are, and those of copies whose channels are easier to gather."""
    if not problem.pixels or not problem.has_results:
        return [Decomposition((), (sum_of_nothing(problem.epilogue, problem.acc_dtype),))]
    patches, epilogue = Im2colOperand.over(problem.images, *problem.window_dims), _with_flat_filters(problem.epilogue)
    if epilogue:
        plain = Decomposition([partial(_gemm, problem, patches, epilogue)])
    else:
        plain = _through_workspace(problem, patches, patches.columns)
    return [plain, *filter(None, [_folded(problem, patches) or _with_padded_channels(problem, patches)])]


def _folded(problem: WeightGradientProblem, patches: Im2colOperand) -> Decomposition | None:
    if not (folded := folded_rows(patches, problem.ab_dtype, problem.bytes, LEAST_PANEL_ROWS)):
        return None
    return replace(_through_workspace(problem, folded[0], folded[1].channels), copies_in=folded[1:])


def _with_padded_channels(problem: WeightGradientProblem, patches: Im2colOperand) -> Decomposition | None:
    """Returns the GEMM of a copy with zeros after the channels, if TMA cannot gather so many as the images have."""
    (groups, *pixels, channels), dtype, last = patches.shape, problem.ab_dtype, patches.ndim - 1
    pitch = round_up(channels, LEAST_PANEL_ROWS)
    if groups > 1 or not channels < pitch <= MAX_PADDED_GROWTH * channels or pointwise_pixels(patches):
        return None
    padded = Tensor.packed(patches.name, f"{patches.name}, padded", dtype, (groups, *pixels, pitch))
    zeros = Epilogue.plain(problem.acc_dtype, padded.sliced(last, channels, pitch - channels))
    copies = lower_copy(problem.images, padded.sliced(last, 0, channels)), sum_of_nothing(zeros, problem.acc_dtype)
    return replace(
        _through_workspace(problem, Im2colOperand.over(padded, *problem.window_dims), pitch), copies_in=copies
    )


def _through_workspace(problem: WeightGradientProblem, patches: Im2colOperand, tap_pitch: int) -> Decomposition:
    """Returns a GEMM whose sums go to the workspace, where the taps of a filter's row lie `tap_pitch` apart.

    A reduction of one term for each weight then applies the epilogue, and lays the weights out as the result has them.
    """
    (groups, filters, *outer_taps, row_taps, channels), acc_dtype = problem.writes[0].shape, problem.acc_dtype
    sums = Tensor.packed("the workspace", "sums by taps", acc_dtype, (groups, filters, patches.k))
    rows = sums.unflattened(2, (*outer_taps, patches.k // math.prod(outer_taps)))
    weights = rows.split(rows.ndim - 1, row_taps, channels, tap_pitch)
    finishing = ReduceProblem.sum_of_last_axes(weights.with_new_axis(weights.ndim), 1, acc_dtype, problem.epilogue)
    return Decomposition([partial(_gemm, problem, patches, Epilogue.plain(acc_dtype, Matrix.of(sums)))], [finishing])


def _gemm(problem: WeightGradientProblem, patches: Im2colOperand, epilogue: Epilogue) -> WeightGemm:
    (dy, copies), dtypes = with_evenly_spaced_pixels(problem.dy), (problem.ab_dtype, problem.ab_dtype)
    return WeightGemm(Operand.of(dy.transposed), patches.transposed, dtypes, problem.acc_dtype, epilogue, copies)


def _with_flat_filters(epilogue: Epilogue) -> Epilogue | None:
    """Returns it with each filter as one row of a matrix, or None if an array does not allow that."""
    arrays = *epilogue.outputs, *epilogue.arrays
    row, *more = joined(axes_of(arrays[0].shape, arrays)[:1:-1], len(arrays))
    matrices = (
        Matrix.of(replace(x, shape=(*x.shape[:2], row.length), strides=(*x.strides[:2], stride)))
        for x, stride in zip(arrays, row.strides, strict=True)
    )
    return None if more else epilogue.with_arrays(matrices)

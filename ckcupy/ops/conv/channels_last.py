"""Passes a strided gradient's arrays through channels-last copies in the workspace.

Such a gradient is several GEMMs. Each would otherwise repack the same inputs again, and would store only every second
pixel of a channels-first row, which is a small part of each sector.
"""

from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.repack import aligned_pitch
from ckcupy.ops.problem import Problem
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

CHANNEL = -1  # the last axis of images and of taps
LEAST_CHANNELS = 16
RESULT_BUFFER = "the result, channels last"


def with_aligned_inputs(problem: ConvProblem) -> tuple[ConvProblem, list[Problem]]:
    """Returns the problem with images and taps that a main loop can load in vectors, and the copies that make them."""
    if problem.taps.shape[0] > 1 or problem.images.shape[CHANNEL] < LEAST_CHANNELS:
        return problem, []
    copies: list[Problem] = []

    def aligned(x: Tensor, lines: Matrix) -> Tensor:
        if x.dtype == problem.ab_dtype and lines.has_aligned_rows(WIDEST_ACCESS):
            return x
        pitch = aligned_pitch(x.shape[CHANNEL], problem.ab_dtype)
        padded = Tensor.packed(x.name, f"{x.name}, channels last", problem.ab_dtype, (*x.shape[:CHANNEL], pitch))
        copies.append(lower_copy(x, copy := replace(padded, shape=x.shape)))
        return copy

    images = aligned(problem.images, Matrix.of(problem.images))
    taps = aligned(problem.taps, Matrix.of(problem.taps).in_memory_order)
    return _with_padding_computed(replace(problem, images=images, taps=taps)), copies


def _with_padding_computed(problem: ConvProblem) -> ConvProblem:
    """Returns the problem with the padding of a channels-last result as further channels, so that stores are vectors.

    Their taps are whatever follows in the workspace, and nothing reads their results. Arbitrary taps of float32 could
    send the split products down their slow path, so only 16-bit types gain.
    """
    (result,), taps, epilogue = problem.writes, problem.taps, problem.epilogue
    if result.buffer != RESULT_BUFFER or not taps.is_in_workspace or epilogue.arrays or taps.dtype.itemsize != 2:
        return problem
    padded = _padded_shape(result)
    taps = replace(taps, shape=(*taps.shape[:-2], padded[CHANNEL], taps.shape[CHANNEL]))
    return replace(problem, taps=taps, epilogue=epilogue._replace(values=replace(result, shape=padded)))


def _padded_shape(result: Tensor) -> tuple[int, ...]:
    return *result.shape[:CHANNEL], round_up(result.shape[CHANNEL], WIDEST_ACCESS // result.dtype.itemsize)


def with_channels_last_result(problem: ConvProblem) -> tuple[ConvProblem, list[Problem]]:
    """Returns the problem with a result whose channels are contiguous, and the copy from there to the caller's."""
    (result,), dims = problem.writes, problem.window_dims
    groups, *_, channels = result.shape
    # If the taps miss some pixels, most of the work is filling those.
    reaches_all_pixels = dims[-1].stride > 1 and all(dim.taps >= dim.stride for dim in dims)
    is_channels_first = abs(result.strides[CHANNEL - 1]) < abs(result.strides[CHANNEL])
    if groups > 1 or channels < LEAST_CHANNELS or problem.accumulates or not (reaches_all_pixels and is_channels_first):
        return problem, []
    copy = replace(Tensor.packed(result.name, RESULT_BUFFER, result.dtype, _padded_shape(result)), shape=result.shape)
    return replace(problem, epilogue=problem.epilogue._replace(values=copy)), [lower_copy(copy, result)]

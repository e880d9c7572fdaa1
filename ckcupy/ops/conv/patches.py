"""Convolutions whose windows tile the image, as those of a vision transformer's first layer do.

Each pixel lies in one window, so both directions are plain GEMMs whose rows are the windows.
"""

from ckcupy.ops.conv.implicit_gemm import with_evenly_spaced_pixels, with_joined_pixels
from ckcupy.ops.conv.operands import by_filters
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.strided import axes_of, joined, merged
from ckcupy.ops.windows import WindowDim, tap_count
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

A, B, E = range(3)  # their places among each axis's strides


def has_patches(problem: ConvProblem) -> bool:
    return tap_count(problem.window_dims) > 1 and all(map(_tiles, problem.window_dims))


def patch_convolution(problem: ConvProblem) -> GemmProblem | None:
    """Returns the GEMM of a copy of the images in which each window is a row, or None if no filter is one run."""
    taps, patches = by_filters(problem.taps), _in_windows(problem, problem.images)
    first_term = 2 + len(problem.window_dims)
    terms = sorted(range(taps.ndim - 2), key=lambda axis: -taps.strides[2 + axis])  # in the filters' own order
    filters = taps.permuted((0, 1, *(2 + axis for axis in terms)))
    k, *more = joined(axes_of(filters.shape, [filters])[:1:-1], 1)
    if more:
        return None
    source = patches.permuted((*range(first_term), *(first_term + axis for axis in terms)))
    shape = *source.shape[:first_term], round_up(k.length, WIDEST_ACCESS // problem.ab_dtype.itemsize)
    rows = Tensor.packed(source.name, f"{source.name}, by windows", problem.ab_dtype, shape)
    copy = lower_copy(source, rows.unflattened(first_term, source.shape[first_term:]))
    [a] = with_joined_pixels(rows.sliced(first_term, 0, k.length))
    b = replace(filters, shape=(*filters.shape[:2], k.length), strides=(*filters.strides[:2], *k.strides))
    epilogue = problem.epilogue.with_arrays(with_joined_pixels(*problem.writes, *problem.epilogue.arrays))
    return GemmProblem(Operand.of(a), Operand.of(b), (problem.ab_dtype,) * 2, problem.acc_dtype, epilogue, (copy,))


def patch_gradient(problem: ConvProblem) -> GemmProblem:
    """Returns the GEMM whose columns are the taps and channels that are contiguous in the result.

    The other taps and channels, and the groups, are its batch.
    """
    results = [_in_windows(problem, x) for x in (*problem.writes, *problem.epilogue.arrays)]
    (dy, copies), taps, rank = with_evenly_spaced_pixels(problem.images), problem.taps, len(problem.window_dims)
    unmoved = (0,) * (rank + 1)  # the strides along the windows, or within one
    tensors = [
        replace(dy, strides=(dy.strides[0], *unmoved, *unmoved)),
        replace(taps, strides=(taps.strides[0], *unmoved, *taps.strides[1:-1])),
        *results,
    ]
    groups, *axes = axes_of(results[0].shape, tensors)
    windows = joined(axes[rank::-1], len(tensors))[::-1]
    inner, *batches = merged(axes[rank + 1 :], E, len(tensors))
    batches = [groups, *batches[::-1]]

    def arranged(number: int, *axes: tuple[int, int]) -> Tensor:
        shape, strides = zip(*((x.length, x.strides[number]) for x in batches), *axes, strict=True)
        return replace(tensors[number], shape=shape, strides=strides)

    a = Operand.of(arranged(A, *zip(dy.shape[1:], dy.strides[1:], strict=True)))
    b = Operand.of(arranged(B, (inner.length, inner.strides[B]), (taps.shape[-1], taps.strides[-1])))
    matrices = (
        Matrix.of(arranged(number, *((x.length, x.strides[number]) for x in (*windows, inner))), len(windows))
        for number in range(E, len(tensors))
    )
    dtypes = problem.ab_dtype, problem.ab_dtype
    return GemmProblem(a, b, dtypes, problem.acc_dtype, problem.epilogue.with_arrays(matrices), copies)


def _in_windows(problem: ConvProblem, images: Tensor) -> Tensor:
    """Returns images with the axes (group, image, the windows along each axis, the taps along each, channel)."""
    rank = len(problem.window_dims)
    for axis, dim in reversed(list(enumerate(problem.window_dims, 2))):
        images = images.split(axis, dim.outputs, dim.taps)
    return images.permuted((0, 1, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2), 2 + 2 * rank))


def _tiles(dim: WindowDim) -> bool:
    return dim.taps == dim.stride and dim.dilation == 1 and not dim.before and dim.outputs * dim.taps <= dim.length

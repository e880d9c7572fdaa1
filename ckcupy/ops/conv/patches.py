"""Convolutions whose windows tile the image, as those of a vision transformer's first layer do.

Each pixel lies in one window, so both directions are plain GEMMs whose rows are the windows.
"""

from ckcupy.ops.conv.implicit_gemm import with_joined_pixels
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.strided import Axis, axes_of, joined, merged
from ckcupy.ops.windows import WindowDim
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

A, B, E = range(3)  # their places among each axis's strides


def has_patches(problem: ConvProblem) -> bool:
    h, w = problem.window_dims
    return h.taps * w.taps > 1 and _tiles(h) and _tiles(w)


def patch_convolution(problem: ConvProblem) -> GemmProblem | None:
    """Returns the GEMM of a copy of the images in which each window is a row, or None if no filter is one run."""
    taps, patches = problem.taps.permuted((0, 3, 1, 2, 4)), _in_windows(problem, problem.images)
    terms = sorted(range(3), key=lambda axis: -taps.strides[2 + axis])  # in the filters' own order
    filters = taps.permuted((0, 1, *(2 + axis for axis in terms)))
    k, *more = joined(axes_of(filters.shape, [filters])[:1:-1], 1)
    if more:
        return None
    source = patches.permuted((0, 1, 2, 4, *((3, 5, 6)[axis] for axis in terms)))
    pitch = round_up(k.length, WIDEST_ACCESS // problem.ab_dtype.itemsize)
    rows = Tensor.packed(source.name, f"{source.name}, by windows", problem.ab_dtype, (*source.shape[:4], pitch))
    outer, middle, inner = source.shape[4:]
    copy = lower_copy(source, rows.split(4, outer, middle * inner).split(5, middle, inner))
    [a] = with_joined_pixels(rows.sliced(4, 0, k.length))
    b = replace(filters, shape=(*filters.shape[:2], k.length), strides=(*filters.strides[:2], *k.strides))
    epilogue = problem.epilogue.with_arrays(with_joined_pixels(*problem.writes, *problem.epilogue.arrays))
    return GemmProblem(Operand.of(a), Operand.of(b), (problem.ab_dtype,) * 2, problem.acc_dtype, epilogue, (copy,))


def patch_gradient(problem: ConvProblem) -> GemmProblem:
    """Returns the GEMM whose columns are the taps and channels that are contiguous in the result.

    The other taps and channels, and the groups, are its batch.
    """
    results = [_in_windows(problem, x) for x in (*problem.writes, *problem.epilogue.arrays)]
    (dy, copies), taps = _with_evenly_spaced_pixels(problem.images), problem.taps
    tensors = [
        replace(dy, strides=(*dy.strides[:3], 0, dy.strides[3], 0, 0)),
        replace(taps, strides=(taps.strides[0], 0, 0, taps.strides[1], 0, *taps.strides[2:4])),
        *results,
    ]
    groups, images, rows, tap_rows, columns, tap_columns, channels = axes_of(results[0].shape, tensors)
    windows = joined([columns, rows, images], len(tensors))[::-1]
    [a_rows] = _pixel_axes(dy)
    inner, *batches = merged([tap_rows, tap_columns, channels], E, len(tensors))
    batches = [groups, *batches[::-1]]

    def arranged(number: int, *axes: tuple[int, int]) -> Tensor:
        shape, strides = zip(*((x.length, x.strides[number]) for x in batches), *axes, strict=True)
        return replace(tensors[number], shape=shape, strides=strides)

    a = Operand.of(arranged(A, (a_rows.length, *a_rows.strides), (dy.shape[4], dy.strides[4])))  # type: ignore[arg-type]
    b = Operand.of(arranged(B, (inner.length, inner.strides[B]), (taps.shape[4], taps.strides[4])))
    matrices = (
        Matrix.of(arranged(number, *((x.length, x.strides[number]) for x in (*windows, inner))), len(windows))
        for number in range(E, len(tensors))
    )
    dtypes = problem.ab_dtype, problem.ab_dtype
    return GemmProblem(a, b, dtypes, problem.acc_dtype, problem.epilogue.with_arrays(matrices), copies)


def _in_windows(problem: ConvProblem, images: Tensor) -> Tensor:
    """Returns images with the axes (group, image, window row, tap row, window column, tap column, channel)."""
    h, w = problem.window_dims
    return images.split(3, w.outputs, w.taps).split(2, h.outputs, h.taps)


def _with_evenly_spaced_pixels(dy: Tensor) -> tuple[Tensor, tuple[Problem, ...]]:
    """Returns dy, or a channels-last copy of it together with the problem that makes that."""
    if len(_pixel_axes(dy)) == 1:
        return dy, ()
    copy = Tensor.packed_in_order(dy.name, f"{dy.name}, channels last", dy.dtype, dy.shape, (1, 2, 3, 0, 4))
    return copy, (lower_copy(dy, copy),)


def _pixel_axes(images: Tensor) -> list[Axis]:
    return joined(axes_of(images.shape, [images])[3:0:-1], 1)


def _tiles(dim: WindowDim) -> bool:
    return dim.taps == dim.stride and dim.dilation == 1 and not dim.before and dim.outputs * dim.taps <= dim.length

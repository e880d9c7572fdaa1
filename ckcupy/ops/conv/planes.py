"""Runs a depthwise convolution whose channels come first as an image filter, with its own weights for each plane.

The filters' direct kernel takes neighbouring columns in one thread. The depthwise kernel takes neighbouring channels,
so it would load these images one element at a time.
"""

from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.filter.problem import MAX_TAPS_AT_ONCE, Correlation, FilterProblem
from ckcupy.ops.registry import default_instance
from ckcupy.ops.windows import WindowDim, tap_count
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import is_float
from ckcupy.runtime.records import replace

COLUMN = -2  # among the axes (group, image, spatial axes, channel)
# The depthwise kernel's cycles for each such output, and for each of its taps, if a thread takes a strip of outputs and
# if it takes one (H200, float16, with 3 to 49 taps).
IN_STRIPS, ONE_BY_ONE = (0.55, 0.035), (1.8, 0.16)


def faster_as_filter(gemm: ImplicitGemm, strip: int, chip: Chip) -> FilterProblem | None:
    """Returns the image filter, unless there is none, or its planes would leave too much of their tiles empty.

    `strip` is the number of outputs that a thread of the depthwise kernel takes.
    """
    *planes, _, w = dims = gemm.a.window_dims
    has_rows = gemm.a.strides[COLUMN] == gemm.e.strides[COLUMN] == 1 and min(w.length, w.outputs) > 1
    if not (has_rows and is_float(gemm.acc_dtype) and tap_count(planes) == 1 and all(map(_slides_by_pixels, dims))):
        return None
    problem, (per_output, per_tap) = _as_filter(gemm), IN_STRIPS if strip > 1 else ONE_BY_ONE
    depthwise_cycles = gemm.e.size * (per_output + per_tap * tap_count(dims)) / chip.compute_units
    return problem if default_instance(problem, chip).estimate(problem, chip) < depthwise_cycles else None


def _as_filter(gemm: ImplicitGemm) -> FilterProblem:
    gemm = gemm.with_rising_taps()
    images, taps, dims = gemm.a, gemm.b, gemm.a.window_dims
    planes = images.broadcast_to((*images.shape[:-1], gemm.e.shape[-1]))
    weights = replace(taps, shape=taps.shape[:-1], strides=taps.strides[:-1]).with_new_axis(1)
    before = 0, 0, *(dim.before for dim in dims), 0
    window = Correlation(weights, (1, 1, *images.taps, 1), before, "constant")
    return FilterProblem(planes, (window,), 0.0, gemm.acc_dtype, False, gemm.epilogue)


def _slides_by_pixels(dim: WindowDim) -> bool:
    """Tells whether a filter's window can move like this along an axis.

    The window must fit one piece. Zeros would fill a last piece, and a zero weight would then hide a NaN.
    """
    if dim.taps == 1:
        return dim.before == 0 and dim.outputs == dim.length and (dim.stride == 1 or dim.length == 1)
    return dim.stride == abs(dim.dilation) == 1 and dim.taps <= MAX_TAPS_AT_ONCE

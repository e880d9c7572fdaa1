"""Cuts a convolution, or its gradient, into implicit GEMMs and reductions."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from ckcupy.ops.conv.channels_last import with_aligned_inputs, with_channels_last_result
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand
from ckcupy.ops.conv.patches import has_patches, patch_convolution, patch_gradient
from ckcupy.ops.conv.phases import Phase, Pixels, holes, phases
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.windows import WindowDim, WindowDims
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

FIRST_SPATIAL, FIRST_TAPS = 2, 1  # among the axes of images, and among those of taps
ROW, COLUMN, TAP_COLUMN = 2, 3, 2  # the same, if there are two spatial axes
MAX_THIN_COLUMNS = 64
MAX_WORKSPACE_GROWTH = 1.75  # over the problem's bytes


@record
class Decomposition:
    """A decomposition lists GEMMs and then reductions, which together write every element of the result.

    Attributes:
        makers: A function for each GEMM, which makes it when it is needed, as a large stride has hundreds of phases.
        copies_in, copies_out: The copies of arrays to the workspace before the GEMMs, and from it at the end.
    """

    makers: Sequence[Callable[[], GemmProblem]]
    reductions: Sequence[ReduceProblem] = ()
    copies_in: Sequence[Problem] = ()
    copies_out: Sequence[Problem] = ()

    @cached_property
    def sampled_gemms(self) -> list[GemmProblem]:
        """Returns the GEMMs with the most taps and with the fewest, which stand for all in the cost model."""
        return [make() for make in dict.fromkeys([*self.makers[:1], *self.makers[-1:]])]


def decompositions(problem: ConvProblem) -> list[Decomposition]:
    if not problem.taps.size or not problem.has_results:
        return [Decomposition((), (sum_of_nothing(problem.epilogue, problem.acc_dtype),))]
    if not problem.is_backward:
        implicit = Decomposition([partial(_gemm, problem, problem.taps, problem.window_dims, problem.epilogue)])
        return [implicit, *_by_patches(problem)]
    problem, copies_out = with_channels_last_result(problem)
    by_phases = _by_phases(problem)
    found = [*_by_patches(problem), by_phases, *([] if by_phases.reductions else _along_w_then_h(problem))]
    return [replace(x, copies_out=copies_out) for x in found]


def _by_patches(problem: ConvProblem) -> list[Decomposition]:
    """Returns one plain GEMM, if the windows tile the image. A gradient also fills the pixels that are left over."""
    if not has_patches(problem):
        return []
    if not problem.is_backward:
        gemm = patch_convolution(problem)
        return [] if gemm is None else [Decomposition([lambda: gemm])]
    tiled = [[Pixels(0, dim.outputs * dim.taps, 1)] for dim in problem.window_dims]
    left_over = [
        [Pixels(x.repeats, dim.length - x.repeats, 1)] if dim.length > x.repeats else []
        for dim, [x] in zip(problem.window_dims, tiled, strict=True)
    ]
    return [Decomposition([partial(patch_gradient, problem)], _fills(problem, tiled, left_over))]


def _by_phases(problem: ConvProblem) -> Decomposition:
    """Returns a gradient as a dense convolution for each phase of the stride, and fills the pixels that have none."""
    by_axis = list(map(phases, problem.window_dims))
    all_phases = list(itertools.product(*by_axis))
    problem, copies_in = with_aligned_inputs(problem) if len(all_phases) > 1 else (problem, [])

    def gemm(*sides: Phase) -> ImplicitGemm:
        taps, epilogue = problem.taps, problem.epilogue
        for axis, side in enumerate(sides):
            taps = side.taps(taps, FIRST_TAPS + axis)
            epilogue = epilogue.map(partial(side.pixels, axis=FIRST_SPATIAL + axis))
        return _gemm(problem, taps, tuple(side.dim for side in sides), epilogue)

    reached = [[Pixels(x.first, x.dim.outputs, x.period) for x in side] for side in by_axis]
    fills = _fills(problem, reached, [list(holes(dim)) for dim in problem.window_dims])
    return Decomposition([partial(gemm, *sides) for sides in all_phases], fills, copies_in)


def _fills(problem: ConvProblem, reached: list[list[Pixels]], missed: list[list[Pixels]]) -> list[ReduceProblem]:
    """Returns reductions that write the pixels which no tap reaches, given the reached and the missed of each axis."""
    whole = [[Pixels(0, dim.length, 1)] for dim in problem.window_dims]
    by_first_missed = (
        itertools.product(*reached[:axis], missed[axis], *whole[axis + 1 :]) for axis in range(len(whole))
    )
    parts = (problem.epilogue.map(partial(_box, sides)) for sides in itertools.chain(*by_first_missed))
    return [sum_of_nothing(part, problem.acc_dtype) for part in parts]


def _along_w_then_h(problem: ConvProblem) -> list[Decomposition]:
    """Returns a gradient with few channels in two passes, if that may pay: by phases, N would be too small.

    The filter's rows become more output channels of a convolution along W alone. Its accumulators go to the workspace,
    from which a reduction along H adds those of each result's taps.
    """
    if len(problem.window_dims) > 2:
        return []
    (groups, tap_rows, _, channels, image_channels), (h, w) = problem.taps.shape, problem.window_dims
    rows = phases(h)
    top = min((row.dim.taps - 1) * row.dim.dilation - row.dim.before for row in rows)
    height = max(row.dim.outputs - row.dim.before for row in rows) - top
    pitch = round_up(tap_rows * channels, WIDEST_ACCESS // problem.acc_dtype.itemsize)
    shape = groups, problem.images.shape[1], height, w.length, pitch
    partials = Tensor.packed("the workspace", "sums along W", problem.acc_dtype, shape)
    copied = [x for x in problem.writes if x.is_in_workspace]
    copied += [] if Matrix.of(problem.images).has_aligned_rows(WIDEST_ACCESS) else [problem.images]
    workspace_bytes = sum(x.distinct_bytes for x in (partials, *copied))
    if tap_rows == 1 or pitch > MAX_THIN_COLUMNS or workspace_bytes > MAX_WORKSPACE_GROWTH * problem.bytes:
        return []

    def along_w(column: Phase) -> ImplicitGemm:
        """Returns the GEMM along W, with one filter for each channel of the workspace, padding included."""
        taps = column.taps(problem.taps, TAP_COLUMN).permuted((0, 2, 1, 3, 4))
        filter_shape = groups, 1, taps.shape[1], pitch, image_channels
        filters = Tensor.packed(taps.name, "filters along W", problem.ab_dtype, filter_shape)
        by_group, _, *within_group = filters.split(3, tap_rows, channels).strides
        copy = lower_copy(taps, replace(filters, shape=taps.shape, strides=(by_group, *within_group)))
        window_dims = WindowDim(problem.images.shape[ROW], 1, 1, 1, -top, 0, height), column.dim
        epilogue = Epilogue.plain(problem.acc_dtype, column.pixels(partials, COLUMN))
        return replace(_gemm(problem, filters, window_dims, epilogue), copies=(copy,))

    def along_h(row: Phase) -> ReduceProblem:
        terms = partials.sliced(ROW, -row.dim.before - top, row.dim.outputs).split(4, tap_rows, channels)
        terms = row.taps(terms, 4).permuted((0, 1, 2, 3, 5, 4))
        diagonal = terms.strides[-1] + row.dim.dilation * partials.strides[ROW]
        terms = replace(terms, strides=(*terms.strides[:-1], diagonal))
        return ReduceProblem.sum_of_last_axes(
            terms, 1, problem.acc_dtype, problem.epilogue.map(partial(row.pixels, axis=ROW))
        )

    return [Decomposition([partial(along_w, column) for column in phases(w)], list(map(along_h, rows)))]


def _gemm(problem: ConvProblem, taps: Tensor, dims: WindowDims, epilogue: Epilogue) -> ImplicitGemm:
    a = Im2colOperand.over(problem.images, *dims)
    b = FilterOperand.of(taps)
    dtypes = (problem.ab_dtype, problem.ab_dtype)
    return ImplicitGemm(a, b, dtypes, problem.acc_dtype, epilogue.map(lambda x: Matrix.of(x, a.row_rank)))


def sum_of_nothing(epilogue: Epilogue, acc_dtype: DType) -> ReduceProblem:
    """Returns a reduction that gives each result the epilogue of 0.

    The result, with an added axis of length 0, serves as the input. It is never read, but threads follow its layout.
    """
    (e,) = epilogue.outputs
    nothing = replace(e, shape=(*e.shape, 0), strides=(*e.strides, 0))
    return ReduceProblem.sum_of_last_axes(nothing, 1, acc_dtype, epilogue)


def _box(sides: Sequence[Pixels], x: Tensor) -> Tensor:
    for axis, pixels in reversed(list(enumerate(sides, FIRST_SPATIAL))):
        x = pixels.of(x, axis)
    return x

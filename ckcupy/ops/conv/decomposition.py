"""Cuts a convolution, or its gradient, into implicit GEMMs and reductions."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from ckcupy.ops.conv.channels_last import with_aligned_inputs, with_channels_last_result
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.operands import FilterOperand, Im2colOperand
from ckcupy.ops.conv.patches import has_patches, patch_convolution, patch_gradient
from ckcupy.ops.conv.phases import FIRST_SPATIAL, FIRST_TAPS, Phase, Pixels, holes, phases
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.conv.two_passes import TwoPasses
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.windows import WindowDims
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import Tensor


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
    found = [*_by_patches(problem), by_phases, *([] if by_phases.reductions else _in_two_passes(problem))]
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


def _in_two_passes(problem: ConvProblem) -> list[Decomposition]:
    """Returns a gradient with few channels in two passes, if that may pay: by phases, N would be too small."""
    passes = TwoPasses(problem)
    if not passes.may_pay:
        return []

    def gemm(column: Phase) -> ImplicitGemm:
        filters, copy = passes.filters(column)
        return replace(_gemm(problem, filters, passes.window_dims(column), passes.to_sums(column)), copies=(copy,))

    return [Decomposition([partial(gemm, column) for column in phases(problem.window_dims[-1])], passes.reductions())]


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

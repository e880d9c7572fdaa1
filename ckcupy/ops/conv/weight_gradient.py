"""The gradient of a convolution's weights, as a batch of implicit GEMMs whose K runs over the outputs' pixels."""

import math
from functools import partial

from ckcupy.ops.conv.decomposition import Decomposition, sum_of_nothing
from ckcupy.ops.conv.implicit_gemm import pointwise_pixels, with_evenly_spaced_pixels, with_joined_pixels
from ckcupy.ops.conv.operands import Im2colOperand, TransposedIm2colOperand
from ckcupy.ops.conv.problem import WeightGradientProblem
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.strided import axes_of, joined
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Tensor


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
    """Returns one GEMM. If a filter's taps and channels do not lie in that order, its sums go to the workspace."""
    (result,), acc_dtype = problem.writes, problem.acc_dtype
    if not problem.pixels or not problem.has_results:
        return [Decomposition((), (sum_of_nothing(problem.epilogue, acc_dtype),))]
    if epilogue := _with_flat_filters(problem.epilogue):
        return [Decomposition([partial(_gemm, problem, epilogue)])]
    shape = *result.shape[:2], math.prod(result.shape[2:])
    sums = Tensor.packed("the workspace", "sums by taps", acc_dtype, shape)
    terms = sums.unflattened(2, result.shape[2:]).with_new_axis(result.ndim)
    finishing = ReduceProblem.sum_of_last_axes(terms, 1, acc_dtype, problem.epilogue)
    return [Decomposition([partial(_gemm, problem, Epilogue.plain(acc_dtype, Matrix.of(sums)))], [finishing])]


def _gemm(problem: WeightGradientProblem, epilogue: Epilogue) -> WeightGemm:
    dy, copies = with_evenly_spaced_pixels(problem.dy)
    a, b = Operand.of(dy.transposed), Im2colOperand.over(problem.images, *problem.window_dims).transposed
    return WeightGemm(a, b, (problem.ab_dtype, problem.ab_dtype), problem.acc_dtype, epilogue, copies)


def _with_flat_filters(epilogue: Epilogue) -> Epilogue | None:
    """Returns it with each filter as one row of a matrix, or None if an array does not allow that."""
    arrays = *epilogue.outputs, *epilogue.arrays
    row, *more = joined(axes_of(arrays[0].shape, arrays)[:1:-1], len(arrays))
    matrices = (
        Matrix.of(replace(x, shape=(*x.shape[:2], row.length), strides=(*x.strides[:2], stride)))
        for x, stride in zip(arrays, row.strides, strict=True)
    )
    return None if more else epilogue.with_arrays(matrices)

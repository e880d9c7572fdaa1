"""Turns a sum of products of tensors, whose axes are named by indices, into GEMMs, reductions and copies.

In a product of two tensors, an index of both and of the result belongs to the batch. One of both alone belongs to K,
and one of a single operand and of the result to M or N. The indices of each kind become one axis where memory allows.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import aligned_pitch
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.strided import Axis, count, joined
from ckcupy.runtime.dtypes import DType, promote
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Shape, Tensor

LONG_SIDE = 256  # a side of the GEMM that is shorter than this may be worth a copy that lengthens it


class Term(NamedTuple):
    """A tensor, and the stride of each of its indices. An axis of length 1 has no index, so it broadcasts."""

    tensor: Tensor
    strides: dict[str, int]

    @classmethod
    def of(cls, tensor: Tensor, indices: str) -> "Term":
        """Names a tensor's axes. An index that is repeated runs along a diagonal."""
        strides: dict[str, int] = {}
        for index, length, stride in zip(indices, tensor.shape, tensor.strides, strict=True):
            if length != 1:
                strides[index] = strides.get(index, 0) + stride
        return cls(tensor, strides)

    def outermost_first(self, indices: Iterable[str]) -> list[str]:
        return sorted(indices, key=lambda index: -abs(self.strides[index]))


class Contraction:
    """Collects the steps that lead to a last problem. Each of them leaves a term in the workspace.

    Args:
        lengths: The length of each index.
        ab_dtype: The type in which the operands are multiplied.
        acc_dtype: The type in which products are summed.
        step_dtype: The type in which a step leaves its sums.
    """

    part = ""  # the index that the result has beyond those of the subscripts

    def __init__(self, lengths: dict[str, int], ab_dtype: DType, acc_dtype: DType, step_dtype: DType) -> None:
        self._lengths, self._ab_dtype, self._acc_dtype, self._step_dtype = lengths, ab_dtype, acc_dtype, step_dtype
        self._steps: list[Problem] = []

    def term(self, x: Tensor, indices: str) -> Term:
        return Term.of(x, indices)

    def summed(self, x: Term, kept: set[str]) -> Term:
        """Returns a term's sum over all its other indices."""
        if x.strides.keys() <= kept:
            return x
        indices = "".join(x.outermost_first(x.strides.keys() & kept))
        sums = self._workspace(f"a sum of {x.tensor.name}", indices)
        self._steps.append(self.last_alone(x, Epilogue.plain(self._acc_dtype, sums), indices))
        return Term.of(sums, indices)

    def multiplied(self, a: Term, b: Term, kept: set[str]) -> Term:
        """Returns the sum of two terms' product, over all but those indices."""
        indices = self._product_order(a, b, sorted((a.strides.keys() | b.strides.keys()) & kept))
        product = self._workspace(f"product {len(self._steps) + 1}", indices)
        self._steps.append(self._gemm(a, b, Epilogue.plain(self._acc_dtype, product), indices))
        return Term.of(product, indices)

    def last_product(self, a: Term, b: Term, epilogue: Epilogue, indices: str) -> GemmProblem:
        """Returns the GEMM that finishes the result, whose axes have those indices. The steps run before it."""
        gemm = self._gemm(a, b, epilogue, indices)
        return replace(gemm, copies=tuple(self._steps))

    def last_alone(self, x: Term, epilogue: Epilogue, indices: str) -> ReduceProblem:
        """Returns the reduction of one term to the result."""
        summed = x.outermost_first(x.strides.keys() - set(indices))
        shape = *epilogue.outputs[0].shape, *self._shape(summed)
        terms = replace(x.tensor, shape=shape, strides=tuple(x.strides.get(index, 0) for index in (*indices, *summed)))
        return ReduceProblem.sum_of_last_axes(terms, len(summed), self._acc_dtype, epilogue)

    def _product_order(self, a: Term, b: Term, indices: Sequence[str]) -> str:
        return natural_order(a, b, indices)

    def _factors(self, a: Term, b: Term, e: Term) -> tuple[Term, Term]:
        """Returns the two terms that a GEMM multiplies. An index that only one of them has is summed first."""
        a = self.summed(a, b.strides.keys() | e.strides.keys())
        return a, self.summed(b, a.strides.keys() | e.strides.keys())

    def _gemm(self, a: Term, b: Term, epilogue: Epilogue, indices: str) -> GemmProblem:
        results = [Term.of(x, indices) for x in (*epilogue.outputs, *epilogue.arrays)]
        e = results[0]
        a, b = self._factors(a, b, e)
        m, n = (e.outermost_first(x.strides.keys() - other.strides.keys()) for x, other in ((a, b), (b, a)))
        shared = [index for index in a.strides if index in b.strides]
        larger = max(a, b, key=lambda x: x.tensor.distinct_bytes)
        k = larger.outermost_first(index for index in shared if index not in e.strides)
        a, b = self._as_matrices(a, m, k, n, results), self._as_matrices(b, n, k, m, results)

        terms = [a, b, *results]
        (rows, *more_rows), (columns, *more_columns) = (_best_first(self._runs(x, terms)) for x in (m, n))
        batches = [*self._runs([index for index in shared if index in e.strides], terms), *more_rows, *more_columns]
        [depth] = self._runs(k, terms)

        def arranged(number: int, *own: Axis) -> Tensor:
            shape, strides = zip(*((x.length, x.strides[number]) for x in (*batches, *own)), strict=True)
            return replace(terms[number].tensor, shape=shape, strides=strides)

        ab = arranged(0, rows, depth), arranged(1, columns, depth)
        epilogue = epilogue.with_arrays(arranged(number, rows, columns) for number in range(2, len(terms)))
        ab_dtype = promote(self._ab_dtype, *(x.dtype for x in ab if x.is_in_workspace))
        return replace(GemmProblem.of(*ab, ab_dtype, self._acc_dtype, epilogue), is_batched=count(batches) > 1)

    def _as_matrices(self, x: Term, own: list[str], k: list[str], others: list[str], results: list[Term]) -> Term:
        """Returns an operand whose indices of K are one axis. It is copied if they are not, or if its side is short.

        Args:
            own, others: The result's indices that come from this operand alone, and from the other one.
        """
        side, longest = (max(run.length for run in self._runs(own, terms)) for terms in ([x, *results], results))
        is_short = side < min(longest, LONG_SIDE, math.prod(self._shape(others)))
        if len(self._runs(k, [x])) == 1 and not is_short:
            return x
        batch = x.outermost_first(x.strides.keys() - {*own, *k})
        outer, inner = (k, own) if x.outermost_first(x.strides)[-1] in own else (own, k)
        copy = self._in_aligned_lines(x.tensor, batch + outer, inner)
        source = replace(x.tensor, shape=copy.tensor.shape, strides=tuple(map(x.strides.__getitem__, copy.strides)))
        self._steps.append(lower_copy(source, copy.tensor))
        return copy

    def _in_aligned_lines(self, like: Tensor, outer: list[str], inner: list[str]) -> Term:
        """Returns a term in the workspace. Its inner indices form lines, which start on aligned addresses."""
        lines, line = (Tensor.packed("", 0, like.dtype, self._shape(group)) for group in (outer, inner))
        pitch, indices = aligned_pitch(line.size, like.dtype), "".join(outer + inner)
        strides = *(pitch * stride for stride in lines.strides), *line.strides
        tensor = Tensor(like.name, f"step {len(self._steps) + 1}", like.dtype, self._shape(indices), strides)
        return Term.of(tensor, indices)

    def _runs(self, indices: Sequence[str], terms: Sequence[Term]) -> list[Axis]:
        """Returns the axes that indices, which are listed outermost first, come to in all those terms."""
        axes = (Axis(self._lengths[i], tuple(x.strides.get(i, 0) for x in terms)) for i in reversed(indices))
        return joined(axes, len(terms))

    def _shape(self, indices: Iterable[str]) -> Shape:
        return tuple(map(self._lengths.__getitem__, indices))

    def _workspace(self, name: str, indices: str) -> Tensor:
        return Tensor.packed(name, f"{name}, at step {len(self._steps) + 1}", self._step_dtype, self._shape(indices))


def natural_order(a: Term, b: Term, indices: Sequence[str]) -> str:
    """Orders a product's indices so that it is a batch of whole matrices, with the last one's side innermost."""
    m, n = (
        x.outermost_first(i for i in indices if i in x.strides and i not in other.strides)
        for x, other in ((a, b), (b, a))
    )
    batch = [index for index in indices if index not in m + n]
    return "".join(batch + (n + m if indices and indices[-1] in m else m + n))


def _best_first(runs: list[Axis]) -> list[Axis]:
    """Puts the longest first, or of several long ones the one that is innermost in the result."""
    return sorted(runs, key=lambda run: -min(run.length, LONG_SIDE))

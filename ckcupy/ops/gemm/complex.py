"""Complex products, as real products of rearranged operands.

A complex tensor is a real one with one more index, for its real and imaginary parts. In a product of two of them, one
operand is used as it lies, with that index summed. The other is expanded: each of its numbers becomes the 2 x 2 matrix
that leads from the first operand's parts to the product's.

That needs the first operand's lines to run along K. If a large operand's do not, and the result is small, one GEMM
gives the four products of the two operands' parts instead, and those are added afterwards.
"""

from collections.abc import Sequence

import numpy as np
from opt_einsum import get_symbol

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.contraction import Contraction, Term, natural_order
from ckcupy.ops.gemm.expansion import ExpansionProblem
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.runtime.dtypes import COMPLEX_TYPES, DType
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Tensor

PART, SUMMED_PART = "#", "+"  # indices that no subscripts can hold
SMALL_RESULT = 4  # times smaller than the larger operand
SCATTERED_COST = 4  # of a result whose parts are written apart, in passes over it and over the other operand


def real_view(x: Tensor) -> Tensor:
    """Returns a complex tensor as a real one, with a last axis for its parts. Any other is returned as it is."""
    if x.dtype not in COMPLEX_TYPES:
        return x
    strides = *(2 * stride for stride in x.strides), 1
    return replace(x, dtype=np.finfo(x.dtype).dtype, shape=(*x.shape, 2), strides=strides)


class ComplexContraction(Contraction):
    """Its terms may be complex, and its result is."""

    part = PART

    def __init__(self, lengths: dict[str, int], ab_dtype: DType, acc_dtype: DType, step_dtype: DType) -> None:
        super().__init__({**lengths, PART: 2, SUMMED_PART: 2}, ab_dtype, acc_dtype, step_dtype)

    def term(self, x: Tensor, indices: str) -> Term:
        return Term.of(real_view(x), indices + PART if x.dtype in COMPLEX_TYPES else indices)

    def _product_order(self, a: Term, b: Term, indices: Sequence[str]) -> str:
        return natural_order(a, b, [index for index in indices if index != PART]) + (PART if PART in indices else "")

    def _gemm(self, a: Term, b: Term, epilogue: Epilogue, indices: str) -> GemmProblem:
        e = Term.of(epilogue.outputs[0], indices)
        small, large = sorted((a, b), key=lambda x: x.tensor.distinct_bytes)
        lies_across_k = _innermost(large) in e.strides.keys() - small.strides.keys()
        is_result_small = SMALL_RESULT * e.tensor.distinct_bytes <= large.tensor.distinct_bytes
        if PART in a.strides and PART in b.strides and lies_across_k and is_result_small:
            return self._by_parts(_with_summed_part(small), large, e, indices)
        return super()._gemm(a, b, epilogue, indices)

    def _by_parts(self, a: Term, b: Term, e: Term, indices: str) -> GemmProblem:
        """Returns the GEMM of each of A's parts with each of B's, whose last steps add those four into the result."""
        order = natural_order(a, b, [SUMMED_PART, *e.strides])
        products = Term.of(self._workspace("the products of parts", order), order)
        gemm = super()._gemm(a, b, Epilogue.plain(self._acc_dtype, products.tensor), order)
        strides = tuple(products.strides.get(index, 0) for index in indices + SUMMED_PART)
        terms = replace(products.tensor, shape=(*e.tensor.shape, 2), strides=strides)

        def step(part: int, sign: str) -> CopyProblem:
            first, second = (terms.sliced(-2, part ^ a_part, 1).sliced(-1, a_part, 1) for a_part in range(2))
            formula = TypedFormula((terms.dtype,) * 2, terms.dtype, True, 1, (f"return x0 {sign} x1;",))
            destination = e.tensor.sliced(-1, part, 1).with_new_axis(e.tensor.ndim)
            return CopyProblem(first, Epilogue(formula, (second,), destination))

        return replace(gemm, last_steps=(step(0, "-"), step(1, "+")))

    def _factors(self, a: Term, b: Term, e: Term) -> tuple[Term, Term]:
        """Expands the operand along whose side the result's numbers follow each other, unless it is far larger."""
        a, b = super()._factors(a, b, e)
        if PART not in a.strides or PART not in b.strides:
            return a, b
        if _innermost(e) in a.strides.keys() - b.strides.keys():
            a, b = b, a
        if b.tensor.distinct_bytes > SCATTERED_COST * (a.tensor.distinct_bytes + e.tensor.distinct_bytes):
            a, b = b, a
        a = _with_summed_part(a)
        return a, self._expanded(b, a, e)

    def _expanded(self, x: Term, other: Term, e: Term) -> Term:
        """Returns a term's expansion. Its lines run as the term's do, and its indices lie as the other terms' do."""
        indices = x.outermost_first(index for index in x.strides if index != PART)
        own = e.outermost_first(index for index in indices if index not in other.strides)
        k = other.outermost_first(index for index in indices if index not in e.strides)
        batch = [index for index in indices if index not in own + k]
        is_k_major = _innermost(x) not in own
        outer, inner = ([*own, PART], [*k, SUMMED_PART]) if is_k_major else ([*k, SUMMED_PART], [*own, PART])
        expanded = self._in_aligned_lines(x.tensor, batch + outer, inner)
        axes = self._runs(batch + outer[:-1] + inner[:-1], [x, expanded])
        steps = x.strides[PART], expanded.strides[outer[-1]]
        epilogue = Epilogue.plain(x.tensor.dtype, expanded.tensor)
        self._steps.append(ExpansionProblem(x.tensor, epilogue, tuple(axes), steps, is_k_major))
        return expanded


def _innermost(x: Term) -> str | None:
    """Returns the index along which a term's complex numbers lie closest together, if it has any."""
    return min((index for index in x.strides if index != PART), key=lambda i: abs(x.strides[i]), default=None)


def _with_summed_part(x: Term) -> Term:
    return Term(x.tensor, {SUMMED_PART if index == PART else index: stride for index, stride in x.strides.items()})


def complex_gemm(a: Tensor, b: Tensor, ab_dtype: DType, acc_dtype: DType, e: Tensor) -> GemmProblem:
    """Returns the real GEMM for E = A Bᵀ. The three have the same batch axes, and at least one operand is complex."""
    *batch, m, n, k = map(get_symbol, range(e.ndim + 1))
    e_indices = "".join([*batch, m, n])
    lengths = {**dict(zip(e_indices, e.shape, strict=True)), k: a.shape[-1]}
    contraction = ComplexContraction(lengths, ab_dtype, acc_dtype, acc_dtype)
    first, second = contraction.term(a, "".join([*batch, m, k])), contraction.term(b, "".join([*batch, n, k]))
    for index in first.strides.keys() & batch:  # a matrix that the batch shares is expanded or copied once
        if not (first.strides[index] and second.strides[index]):
            del (first if second.strides[index] else second).strides[index]
    return contraction.last_product(first, second, Epilogue.plain(acc_dtype, real_view(e)), e_indices + PART)

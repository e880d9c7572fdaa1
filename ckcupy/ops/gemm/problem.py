"""Matrix products as the kernels see them: a batch of E = formula(A Bᵀ, operands), with A as M x K and B as N x K."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.strided import Axis, axes_of, merged
from ckcupy.runtime.dtypes import BOOL, F32, F64, I32, I64, U64, DType, is_float, require_kernel_type
from ckcupy.runtime.tensors import Scalar, Tensor, spelled


class Copy(Hashable, Protocol):
    """What comes before a product, and leaves A or B in a workspace."""

    @property
    def destination(self) -> Tensor: ...

    @property
    def operands(self) -> tuple[Tensor, ...]: ...


@dataclass(frozen=True)
class GemmProblem:
    a: Matrix
    b: Matrix
    e: Matrix
    ab_dtype: DType  # to which both operands are promoted
    acc_dtype: DType
    formula: TypedFormula
    epilogue_inputs: tuple[Matrix | Scalar, ...]
    copies: tuple[Copy, ...] = ()
    updates_atomically: bool = False  # whether the last operand is E, and is to be replaced in atomic steps

    @classmethod
    def of(
        cls, a: Tensor, b: Tensor, e: Tensor, ab_dtype: DType, acc_dtype: DType, epilogue: Epilogue
    ) -> "GemmProblem":
        """From tensors with the same batch axes, which are merged; or, where they share B, joined to the rows."""
        tensors = [a, b, e, *epilogue.arrays]
        batches = merged(axes_of(e.shape[:-2], [_leading(x, -2) for x in tensors]), 2, len(tensors))
        rows = Axis(e.shape[-2], tuple(0 if number == 1 else x.strides[-2] for number, x in enumerate(tensors)))
        if not batches[0].strides[1] and (rows.length == 1 or rows.continues_as(batches[0])):
            rows = Axis(rows.length * batches[0].length, (batches[0] if rows.length == 1 else rows).strides)
            batches = batches[1:] or [Axis(1, (0,) * len(tensors))]

        def as_matrix(number: int) -> Matrix:
            x = tensors[number]
            down = (x.shape[-2], x.strides[-2]) if number == 1 else (rows.length, rows.strides[number])
            axes = [
                *((axis.length, axis.strides[number]) for axis in batches[::-1]),
                down,
                (x.shape[-1], x.strides[-1]),
            ]
            return Matrix.of(replace(x, shape=tuple(n for n, _ in axes), strides=tuple(step for _, step in axes)))

        matrices = map(as_matrix, range(len(tensors)))
        first_three = next(matrices), next(matrices), next(matrices)
        operands = tuple(next(matrices) if isinstance(x, Tensor) else x for x in epilogue.operands)
        problem = cls(*first_three, ab_dtype, acc_dtype, epilogue.formula, operands)
        return problem if problem.e.is_row_major else problem.transposed

    @property
    def m(self) -> int:
        return self.e.rows

    @property
    def n(self) -> int:
        return self.e.columns

    @property
    def k(self) -> int:
        return self.a.k

    @cached_property
    def batch_count(self) -> int:
        return math.prod(self.e.batches)

    @property
    def ab(self) -> tuple[Matrix, Matrix]:
        return self.a, self.b

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(x for x in (*self.ab, *(y for copy in self.copies for y in copy.operands)) if x.arg_index >= 0)

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return tuple(x for x in self.epilogue_inputs if isinstance(x, Matrix))

    @property
    def writes(self) -> tuple[Matrix, ...]:
        return (self.e,)

    @property
    def summary(self) -> str:
        batch = f" in a batch of {self.batch_count}" * (self.batch_count != 1)
        return f"{self.ab_dtype} gemm {spelled((self.m, self.n, self.k))}{batch}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return (self.formula,)

    @property
    def work(self) -> int:
        return self.e.size * max(self.k, 1)

    @cached_property
    def distinct_bytes(self) -> int:
        return sum(x.distinct_bytes for x in (*self.ab, self.e, *self.operands))

    def forms(self) -> list["GemmProblem"]:
        """The ways to pose it that are worth a main loop's consideration."""
        return [self]

    def with_matrix_b(self) -> list["GemmProblem"]:
        """The same, each with a B that is a plain matrix."""
        return self.forms()

    @property
    def transposed(self) -> "GemmProblem":
        """Eᵀ = B Aᵀ, which writes the same memory."""
        operands = tuple(x.transposed if isinstance(x, Matrix) else x for x in self.epilogue_inputs)
        return replace(self, a=self.b, b=self.a, e=self.e.transposed, epilogue_inputs=operands)


def accumulator_dtype(ab: Sequence[Tensor], ab_dtype: DType, result: Tensor, k: int, *, has_formula: bool) -> DType:
    """Floats are summed in float32 or wider. Integers are summed in int32 if that gives the same result as int64."""
    for x in (*ab, result):
        require_kernel_type(x.name, x.dtype)
    if result.dtype == BOOL and ab_dtype != BOOL and not has_formula:
        raise TypeError(f"{result.name} would be bool, but the operands are {ab_dtype}; pass an epilogue that compares")
    if result.dtype.kind == "u" and ab_dtype.kind == "i" and not has_formula:
        raise TypeError(
            f"{result.name} would be {result.dtype}, but the product is {ab_dtype}, which may be negative; choose a "
            "signed type, or pass an epilogue, whose value is saturated: `epilogue=lambda acc: acc`"
        )
    if is_float(ab_dtype):
        return F64 if F64 in (ab_dtype, result.dtype) else F32
    wraps_anyway = result.dtype.kind in "iu" and result.dtype.itemsize <= I32.itemsize and not has_formula
    largest_product = 1 if ab_dtype == BOOL else 2 ** (2 * (8 * ab_dtype.itemsize - (ab_dtype.kind == "i")))
    if wraps_anyway or k * largest_product < 2**31:
        return I32
    return U64 if ab_dtype == U64 else I64


def _leading(x: Tensor, end: int) -> Tensor:
    return replace(x, shape=x.shape[:end], strides=x.strides[:end])

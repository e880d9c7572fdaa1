"""A GEMM as the kernels see it: a batch of E = formula(A Bᵀ, inputs), where A is M x K and B is N x K."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.problem import Problem
from ckcupy.ops.strided import Axis, axes_of, merged
from ckcupy.runtime.dtypes import BOOL, F32, F64, I32, I64, U64, DType, is_float, require_kernel_type
from ckcupy.runtime.tensors import Scalar, Tensor, format_sizes


@dataclass(frozen=True)
class GemmProblem(Problem):
    """The epilogue's arrays are matrices of E's shape.

    Attributes:
        ab_dtypes: The types to which A and B are converted, and in which they are multiplied.
        copies: The problems that run first, and leave A or B in the workspace.
        updates_atomically: Whether the epilogue's last input is E, whose elements are then replaced atomically.
        is_batched: Whether the caller's arrays have batch axes, even if they have been merged into the rows.
    """

    a: Operand
    b: Operand
    ab_dtypes: tuple[DType, DType]
    acc_dtype: DType
    epilogue: Epilogue
    copies: tuple[Problem, ...] = ()
    updates_atomically: bool = False
    is_batched: bool = False

    @classmethod
    def of(cls, a: Tensor, b: Tensor, ab_dtype: DType, acc_dtype: DType, epilogue: Epilogue) -> "GemmProblem":
        """Takes tensors with the same batch axes. It merges those axes, and joins one that shares B to the rows."""
        (e,) = epilogue.outputs
        tensors = [a, b, e, *epilogue.arrays]
        batches = merged(axes_of(e.shape[:-2], [_leading(x, -2) for x in tensors]), 2, len(tensors))
        rows = Axis(e.shape[-2], tuple(0 if number == 1 else x.strides[-2] for number, x in enumerate(tensors)))
        if not batches[0].strides[1] and (rows.length == 1 or rows.continues_as(batches[0])):
            rows = Axis(rows.length * batches[0].length, (batches[0] if rows.length == 1 else rows).strides)
            batches = batches[1:] or [Axis(1, (0,) * len(tensors))]

        def reshaped(x: Tensor) -> Tensor:
            number = tensors.index(x)
            outer = [(axis.length, axis.strides[number]) for axis in batches[::-1]]
            own_rows = (x.shape[-2], x.strides[-2]) if number == 1 else (rows.length, rows.strides[number])
            shape, strides = zip(*outer, own_rows, (x.shape[-1], x.strides[-1]), strict=True)
            return replace(x, shape=shape, strides=strides)

        ab = Operand.of(reshaped(a)), Operand.of(reshaped(b))
        problem = cls(*ab, (ab_dtype, ab_dtype), acc_dtype, epilogue.map(lambda x: Matrix.of(reshaped(x))))
        return problem if problem.e.is_row_major else problem.transposed

    @cached_property
    def e(self) -> Matrix:
        return cast(Matrix, self.epilogue.values)

    @property
    def epilogue_inputs(self) -> Sequence[Matrix | Scalar]:
        return cast("Sequence[Matrix | Scalar]", self.epilogue.inputs)

    @property
    def m(self) -> int:
        return self.e.rows

    @property
    def n(self) -> int:
        return self.e.columns

    @property
    def k(self) -> int:
        return self.a.k

    @property
    def ab(self) -> tuple[Operand, Operand]:
        return self.a, self.b

    @property
    def reads(self) -> tuple[Tensor, ...]:
        copied = (x for copy in self.copies for x in copy.tensors)
        return tuple(x for x in (*self.ab, *copied) if not x.is_in_workspace)

    @property
    def summary(self) -> str:
        count = math.prod(self.e.batches)
        batch = "" if count == 1 else f" in a batch of {count}"
        return f"{self.ab_dtypes[0]} gemm {format_sizes((self.m, self.n, self.k))}{batch}"

    @property
    def work(self) -> int:
        return self.e.size * max(self.k, 1)

    @cached_property
    def distinct_bytes(self) -> int:
        return sum(x.distinct_bytes for x in (*self.ab, self.e, *self.epilogue.arrays))

    def forms(self) -> list["GemmProblem"]:
        """Returns the equivalent problems that a main loop should consider."""
        return [self]

    def forms_with_matrix_b(self) -> list["GemmProblem"]:
        """Returns those forms, each with a B that is one strided matrix for each batch item."""
        return self.forms()

    def with_operand(self, side: int, operand: Operand, *copies: Problem) -> "GemmProblem":
        """Returns it with another A (side 0) or B (side 1), which those copies make."""
        a, b = (self.a, operand) if side else (operand, self.b)
        return replace(self, a=a, b=b, copies=(*self.copies, *copies))

    @property
    def transposed(self) -> "GemmProblem":
        """Returns the problem Eᵀ = B Aᵀ, which writes the same memory."""
        epilogue = self.epilogue.map(lambda x: cast(Matrix, x).transposed)
        return replace(self, a=self.b, b=self.a, ab_dtypes=self.ab_dtypes[::-1], epilogue=epilogue)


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

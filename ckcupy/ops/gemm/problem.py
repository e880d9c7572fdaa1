"""A GEMM as the kernels see it: a batch of E = formula(A Bᵀ, inputs), where A is M x K and B is N x K."""

import math
import operator
from collections.abc import Sequence
from typing import cast

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import MAX_TILE_SIDE, Operand
from ckcupy.ops.problem import Problem
from ckcupy.ops.strided import Axis, axes_of, merged
from ckcupy.runtime.dtypes import BOOL, F32, F64, I32, I64, U64, DType, is_float, require_kernel_type
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, Tensor, format_sizes, round_up

SMALL_WORK, SMALL_BYTES = 2**28, 2**23 + 2**22
BUCKET = 32  # the larger tiles' sides are multiples of this


@record
class GemmProblem(Problem):
    """The epilogue's arrays are matrices of E's shape.

    Attributes:
        ab_dtypes: The types to which A and B are converted, and in which they are multiplied.
        copies: The problems that run first, and leave A or B in the workspace. For `einsum` they may compute them.
        updates_atomically: Whether the epilogue's last input is E, whose elements are then replaced atomically.
        is_batched: Whether the caller's arrays have batch axes, even if they have been merged into the rows.
        is_symmetric: Whether A and B are the same matrices, so that E's lower triangle gives the rest of it.
        last_steps: If there are any, E lies in the workspace, and these problems make the result from it.
    """

    a: Operand
    b: Operand
    ab_dtypes: tuple[DType, DType]
    acc_dtype: DType
    epilogue: Epilogue
    copies: tuple[Problem, ...] = ()
    updates_atomically: bool = False
    is_batched: bool = False
    is_symmetric: bool = False
    last_steps: tuple[Problem, ...] = ()

    @classmethod
    def of(cls, a: Tensor, b: Tensor, ab_dtype: DType, acc_dtype: DType, epilogue: Epilogue) -> "GemmProblem":
        """Returns the problem `as_given`, or its transpose if that has a row-major E."""
        problem = cls.as_given(a, b, ab_dtype, acc_dtype, epilogue)
        return problem if problem.e.is_row_major else problem.transposed

    @classmethod
    def as_given(cls, a: Tensor, b: Tensor, ab_dtype: DType, acc_dtype: DType, epilogue: Epilogue) -> "GemmProblem":
        """Takes tensors with the same batch axes. It merges those axes, and joins one that shares B to the rows."""
        (e,) = epilogue.outputs
        if e.ndim > 2:
            a, b, *arrays = _with_merged_batches([a, b, e, *epilogue.arrays])
            epilogue = epilogue.with_arrays(arrays)
        return cls(Operand.of(a), Operand.of(b), (ab_dtype, ab_dtype), acc_dtype, epilogue.map(Matrix.of))

    @cached_property
    def e(self) -> Matrix:
        return cast(Matrix, self.epilogue.values)

    @property
    def epilogue_inputs(self) -> Sequence[Matrix | Scalar]:
        return cast("Sequence[Matrix | Scalar]", self.epilogue.inputs)

    @cached_property
    def m(self) -> int:
        return self.e.rows

    @cached_property
    def n(self) -> int:
        return self.e.columns

    @cached_property
    def k(self) -> int:
        return self.a.k

    @cached_property
    def batch_count(self) -> int:
        return math.prod(self.e.batches)

    @property
    def ab(self) -> tuple[Operand, Operand]:
        return self.a, self.b

    @property
    def reads(self) -> tuple[Tensor, ...]:
        copied = (x for copy in self.copies for x in copy.tensors)
        return tuple(x for x in (*self.ab, *copied) if not x.is_in_workspace)

    @property
    def writes(self) -> Sequence[Tensor]:
        return [x for step in self.last_steps for x in step.writes] or self.epilogue.outputs

    @property
    def summary(self) -> str:
        batch = "" if self.batch_count == 1 else f" in a batch of {self.batch_count}"
        return f"{self.ab_dtypes[0]} gemm {format_sizes((self.m, self.n, self.k))}{batch}"

    @property
    def work(self) -> int:
        return self.e.size * max(self.k, 1)

    @cached_property
    def distinct_bytes(self) -> int:
        return sum(x.distinct_bytes for x in (*self.ab, self.e, *self.epilogue.arrays))

    @property
    def bucket(self) -> "GemmProblem":
        """Returns it with its sizes rounded up to multiples of `BUCKET`. Smaller sizes stay as they are."""
        if self.copies or self.last_steps or self.e.row_rank > 1:
            return self
        m, n, k = (size if size <= BUCKET else round_up(size, BUCKET) for size in (self.m, self.n, self.k))
        if not self.is_small:  # it matters where the lines of a thin operand end
            m, n = (
                x.rows if x.rows <= MAX_TILE_SIDE and not x.is_row_major else size
                for x, size in ((self.a, m), (self.b, n))
            )
        epilogue = self.epilogue.map(lambda x: cast(Matrix, x).enlarged(m, n))
        return replace(self, a=self.a.enlarged(m, k), b=self.b.enlarged(n, k), epilogue=epilogue)

    @cached_property
    def is_small(self) -> bool:
        """Tells whether it takes little longer than a launch. Sharing a kernel then matters more than speed."""
        return self.work <= SMALL_WORK and self.distinct_bytes <= SMALL_BYTES

    @cached_property
    def has_unaligned_rows(self) -> bool:
        return not all(x.in_memory_order.has_aligned_rows(WIDEST_ACCESS) for x in (*self.ab, self.e))

    @cached_property
    def generic(self) -> "GemmProblem":
        """Returns a small problem without the partial alignments that would each need a kernel of their own."""
        if not self.is_small:
            return self
        a, b, *results = arrays = [x.without_partial_alignment() for x in (*self.ab, self.e, *self.epilogue.arrays)]
        is_same = all(map(operator.is_, arrays, (*self.ab, self.e, *self.epilogue.arrays)))
        return self if is_same else replace(self, a=a, b=b, epilogue=self.epilogue.with_arrays(results))  # type: ignore[arg-type]

    def with_shared_start(self) -> "GemmProblem":
        """Returns the problem for an A and a B that start at the same address. It is symmetric if they are the same."""
        a, b = self.ab
        is_same = (a.dtype, a.shape, a.strides, a.offset) == (b.dtype, b.shape, b.strides, b.offset)
        return replace(
            self, is_symmetric=is_same and self.m > 1 and not (self.copies or self.last_steps or self.epilogue.arrays)
        )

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


def _with_merged_batches(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Takes A, B, E and the epilogue's arrays, and returns them with fewer batch axes, but at least one."""
    e = tensors[2]
    batches = merged(axes_of(e.shape[:-2], [_leading(x, -2) for x in tensors]), 2, len(tensors))
    rows = Axis(e.shape[-2], tuple(0 if number == 1 else x.strides[-2] for number, x in enumerate(tensors)))
    if not batches[0].strides[1] and (rows.length == 1 or rows.continues_as(batches[0])):
        rows = Axis(rows.length * batches[0].length, (batches[0] if rows.length == 1 else rows).strides)
        batches = batches[1:] or [Axis(1, (0,) * len(tensors))]

    def reshaped(number: int, x: Tensor) -> Tensor:
        outer = [(axis.length, axis.strides[number]) for axis in batches[::-1]]
        own_rows = (x.shape[-2], x.strides[-2]) if number == 1 else (rows.length, rows.strides[number])
        shape, strides = zip(*outer, own_rows, (x.shape[-1], x.strides[-1]), strict=True)
        return replace(x, shape=shape, strides=strides)

    return [reshaped(number, x) for number, x in enumerate(tensors)]


def _leading(x: Tensor, end: int) -> Tensor:
    return replace(x, shape=x.shape[:end], strides=x.strides[:end])

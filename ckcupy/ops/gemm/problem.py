"""A matrix product as the kernels see it: E = formula(A Bᵀ, operands), with A as M x K and B as N x K."""

from dataclasses import dataclass, replace
from typing import Any

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.ops.call import Epilogue, Request
from ckcupy.runtime.dtypes import BOOL, F32, F64, I32, I64, U64, DType, is_float, promote, require_kernel_type
from ckcupy.runtime.launch import Address, Fields
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, Tensor


@dataclass(frozen=True)
class Matrix(Tensor):
    """A tensor of two axes. The stride of an axis of length 1 is 0."""

    @classmethod
    def of(cls, tensor: Tensor) -> "Matrix":
        tensor = tensor.broadcast_to(tensor.shape)
        return cls(tensor.name, tensor.slot, tensor.dtype, tensor.shape, tensor.strides, tensor.alignment)

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def columns(self) -> int:
        return self.shape[1]

    @property
    def transposed(self) -> "Matrix":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    @property
    def is_row_major(self) -> bool:
        """Whether walking along a row is the better way through its memory."""
        down, across = map(abs, self.strides)
        return across == 1 or down == 0 or 0 < across <= down

    @property
    def in_memory_order(self) -> "Matrix":
        return self if self.is_row_major else self.transposed

    def has_aligned_rows(self, elements: int) -> bool:
        """Whether each row is contiguous, and starts where that many elements can be read at once."""
        is_contiguous = self.strides[1] == 1 or self.columns == 1
        alignment = min(elements * self.dtype.itemsize, WIDEST_ACCESS)
        return is_contiguous and self.alignment >= alignment and self.strides[0] * self.dtype.itemsize % alignment == 0

    @property
    def view(self) -> Fields:
        """As `View` in kernels/gemm/problem.h."""
        return Address(self.slot), 0, *self.strides


@dataclass(frozen=True)
class GemmProblem:
    a: Matrix
    b: Matrix
    e: Matrix
    element: DType  # to which both operands are promoted
    sums: DType
    formula: TypedFormula
    formula_operands: tuple[Matrix | Scalar, ...]

    @property
    def m(self) -> int:
        return self.a.rows

    @property
    def n(self) -> int:
        return self.b.rows

    @property
    def k(self) -> int:
        return self.a.columns

    @property
    def reads(self) -> tuple[Matrix, ...]:
        return self.a, self.b

    @property
    def operands(self) -> tuple[Matrix, ...]:
        return tuple(x for x in self.formula_operands if isinstance(x, Matrix))

    @property
    def writes(self) -> tuple[Matrix, ...]:
        return (self.e,)

    @property
    def work(self) -> int:
        return self.m * self.n * max(self.k, 1)

    @property
    def transposed(self) -> "GemmProblem":
        """Eᵀ = B Aᵀ, which writes the same memory."""
        operands = tuple(x.transposed if isinstance(x, Matrix) else x for x in self.formula_operands)
        return replace(self, a=self.b, b=self.a, e=self.e.transposed, formula_operands=operands)


def pose_gemm(request: Request, dtype: Any = None) -> tuple[GemmProblem, Tensor]:
    """The product of a request's two inputs, each a matrix or a vector, by NumPy's rules; and its result."""
    a, b = request.inputs
    _check_shapes(a, b)
    element = promote(a.dtype, b.dtype)
    result = request.output((*a.shape[:-1], *b.shape[1:]), request.result_type(dtype, element))
    traced = request.formulas[0]
    _check_types(element, result, has_formula=traced is not None)
    sums = _sum_type(element, result.dtype, a.shape[-1], has_formula=traced is not None)
    epilogue = Epilogue.of(traced, sums, result, is_type_given=dtype is not None or bool(request.outs))

    def as_matrix(x: Tensor) -> Matrix:
        x = x.with_new_axis(0) if a.ndim == 1 else x
        return Matrix.of(x.with_new_axis(1) if b.ndim == 1 else x)

    problem = GemmProblem(
        Matrix.of(a.with_new_axis(0) if a.ndim == 1 else a),
        Matrix.of(b.with_new_axis(1) if b.ndim == 1 else b).transposed,
        as_matrix(result),
        element,
        sums,
        epilogue.formula,
        tuple(as_matrix(x) if isinstance(x, Tensor) else x for x in epilogue.operands),
    )
    return (problem if problem.e.is_row_major else problem.transposed), result


def _check_shapes(a: Tensor, b: Tensor) -> None:
    for x in (a, b):
        if x.ndim == 0:
            raise ValueError(f"{x.name} has no dimensions; to scale an array, use *")
        if x.ndim > 2:
            raise NotImplementedError(f"{x.name} has shape {x.shape}, but batches are not supported; loop, or reshape")
    if a.shape[-1] != b.shape[0]:
        needs = f"{a.shape[-1]} {'rows' if b.ndim == 2 else 'elements'}"
        swap = (
            "; did you mean b.T?" if a.shape[-1] == b.shape[-1] else "; did you mean a.T?" * (a.shape[0] == b.shape[0])
        )
        raise ValueError(f"{a.name} is {a.shape}, so {b.name} needs {needs}, but {b.name} is {b.shape}{swap}")


def _check_types(element: DType, result: Tensor, *, has_formula: bool) -> None:
    require_kernel_type("a or b", element)
    require_kernel_type(result.name, result.dtype)
    if result.dtype == BOOL and element != BOOL and not has_formula:
        raise TypeError(f"{result.name} would be bool, but the operands are {element}; pass an epilogue that compares")


def _sum_type(element: DType, result: DType, depth: int, *, has_formula: bool) -> DType:
    """Floats are summed in float32 or wider. Integers are summed in int32 if that gives the same result as int64."""
    if is_float(element):
        return F64 if F64 in (element, result) else F32
    wraps_anyway = result.kind in "iu" and result.itemsize <= I32.itemsize and not has_formula
    largest_product = 1 if element == BOOL else 2 ** (2 * (8 * element.itemsize - (element.kind == "i")))
    if wraps_anyway or depth * largest_product < 2**31:
        return I32
    return U64 if element == U64 else I64

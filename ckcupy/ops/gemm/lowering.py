"""NumPy's rules for `matmul`: vectors, batches and their broadcasting, and the types of all products."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.exceptions import AxisError

from ckcupy.formula.binding import BoundFormula
from ckcupy.ops.call import Call, CallSpec, Fallback, Lowered
from ckcupy.ops.checks import one_of, require_casting
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.gemm.complex import complex_gemm, real_view
from ckcupy.ops.gemm.int4 import PackedInt4, Packing
from ckcupy.ops.gemm.problem import GemmProblem, accumulator_dtype
from ckcupy.runtime.dtypes import COMPLEX_TYPES, DType, can_cast, promote
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

OTHER_COMPLEX = "kernels multiply complex64 and complex128, and only into one of those types"


class MatmulOptions(NamedTuple):
    dtype: Any
    packings: tuple[Packing | None, Packing | None]  # of A and B, where they are int4
    axes: tuple[Shape, Shape, Shape] | None = None
    order: str = "K"
    casting: str = "same_kind"

    @classmethod
    def call(
        cls, a: Any, b: Any, out: Array, formula: BoundFormula | None, dtype: Any, out_name: str = "out", **more: Any
    ) -> Call:
        a, a_packing = (a.data, a.packing) if isinstance(a, PackedInt4) else (a, None)
        b, b_packing = (b.data, b.packing) if isinstance(b, PackedInt4) else (b, None)
        outs = () if out is None else (out,)
        return Call(cls(dtype, (a_packing, b_packing), **more), ("a", "b"), (a, b), (formula,), outs, (out_name,))

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        if lacks_complex_kernel(spec, self.dtype) and self.is_plain(spec):
            return Fallback("matmul", OTHER_COMPLEX, {"dtype": self.dtype, **self.keywords})
        ab, copies = list(spec.inputs), []
        for side, packing in enumerate(self.packings):
            if packing:
                copy, ab[side] = packing.unpacked(ab[side])
                copies.append(copy)
        problem, result = _lower_matmul(ab[0], ab[1], spec, self)
        if (is_batched := ab[0].ndim > 2 or ab[1].ndim > 2) or copies:
            problem = replace(problem, copies=(*copies, *problem.copies), is_batched=is_batched)
        return Lowered(problem.with_shared_start() if spec.has_shared_start else problem, (result,))

    @property
    def keywords(self) -> dict[str, Any]:
        """Returns NumPy's keywords that do not have their default values."""
        given = {"axes": self.axes and list(self.axes), "order": self.order, "casting": self.casting}
        return {name: value for name, value in given.items() if value != self._field_defaults[name]}

    def is_plain(self, spec: CallSpec) -> bool:
        """Returns whether CuPy's own function could serve the call."""
        return spec.formulas[0] is None and not any(self.packings)


class ProductTypes(NamedTuple):
    """The types of a sum of products. `result` is the caller's array, or else a C-contiguous one to be allocated.

    The first two types are real. In a complex product they are those of the numbers' parts.
    """

    ab_dtype: DType
    acc_dtype: DType
    result: Tensor
    spec: CallSpec
    is_type_given: bool
    is_unchecked: bool  # whether the sums are converted as `astype` does, whatever the result's type

    @classmethod
    def of(
        cls, spec: CallSpec, factors: Sequence[Tensor], shape: Shape, depth: int, dtype: Any, casting: str
    ) -> "ProductTypes":
        """Applies NumPy's rules. `depth` is the number of products in each sum."""
        ab_dtype, has_formula = promote(*[x.dtype for x in factors]), spec.formulas[0] is not None
        result = spec.output(shape, spec.result_type(dtype, ab_dtype))
        if casting != "same_kind" and not has_formula:
            for x in factors:
                require_casting(x, ab_dtype if dtype is None else result.dtype, casting)
            require_casting(replace(result, name="the product", dtype=ab_dtype), result.dtype, casting)
        is_unchecked = casting == "unsafe" and not has_formula and not can_cast(ab_dtype, result.dtype, "same_kind")
        if is_unchecked and dtype is not None:
            ab_dtype = result.dtype
        sums = replace(result, dtype=ab_dtype) if is_unchecked else result
        if ab_dtype in COMPLEX_TYPES and result.dtype in COMPLEX_TYPES:
            if has_formula:
                raise TypeError(f"the product is {ab_dtype}, and a complex product takes no epilogue; apply it after")
            factors, ab_dtype, sums = list(map(real_view, factors)), np.finfo(ab_dtype).dtype, real_view(sums)
        acc_dtype = accumulator_dtype(factors, ab_dtype, sums, depth, has_formula=has_formula)
        return cls(ab_dtype, acc_dtype, result, spec, spec.is_type_given(dtype), is_unchecked)

    @property
    def is_complex(self) -> bool:
        return self.result.dtype in COMPLEX_TYPES

    def result_in(self, order: Shape | None) -> Tensor:
        """Returns the result. If it is to be allocated, its axes lie in memory in that order, or else in C's."""
        x = self.result
        return x if self.spec.outs or not order else Tensor.packed_in_order(x.name, x.buffer, x.dtype, x.shape, order)

    def epilogue(self, result: Tensor) -> Epilogue:
        if self.is_unchecked or self.is_complex:
            return Epilogue.plain(self.acc_dtype, result)
        accumulator = Accumulator(self.acc_dtype, is_product=True)
        return Epilogue.of(self.spec.formulas[0], accumulator, result, is_type_given=self.is_type_given)


def lacks_complex_kernel(spec: CallSpec, dtype: Any) -> bool:
    """Tells whether a product has complex types, but is not one of complex64 or complex128 into one of those."""
    ab_dtype = promote(*[x.dtype for x in spec.inputs])
    sides = ab_dtype, spec.result_type(dtype, ab_dtype)
    if "c" not in (ab_dtype.kind, sides[1].kind):
        return False
    return any(x not in COMPLEX_TYPES for x in (*sides, *(x.dtype for x in spec.inputs if x.dtype.kind == "c")))


def memory_order(order: Any, operands: Sequence[Tensor], ndim: int) -> Shape | None:
    """Reads NumPy's `order`, and returns the result's axes, the outermost first. It returns None for C's order."""
    if one_of("order", order, ("K", "C", "F", "A")) == "A":
        order = "F" if all(map(_is_fortran, operands)) else "C"
    return tuple(reversed(range(ndim))) if order == "F" else None


def _is_fortran(x: Tensor) -> bool:
    packed = Tensor.packed_in_order(x.name, x.buffer, x.dtype, x.shape, tuple(reversed(range(x.ndim))))
    return x.moving_strides == packed.moving_strides


def _lower_matmul(a: Tensor, b: Tensor, spec: CallSpec, options: MatmulOptions) -> tuple[GemmProblem, Tensor]:
    outs, last_axes = spec.outs, None  # which is the order that puts the result's matrix axes last
    if options.axes is not None:
        a, b = (
            x.permuted(_ending_with(x.name, x.ndim, min(x.ndim, 2), axes))
            for x, axes in zip((a, b), options.axes[:2], strict=True)
        )
        rank = (a.ndim > 1) + (b.ndim > 1)
        ndim = outs[0].ndim if outs else max(a.ndim, b.ndim, 2) - 2 + rank
        last_axes = _ending_with("the result", ndim, rank, options.axes[2])
        outs = tuple(x.permuted(last_axes) for x in outs)
    batches = batches_of(a, b, outs)
    shape = (*batches, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if last_axes and len(last_axes) == len(shape):
        shape = tuple(shape[last_axes.index(axis)] for axis in range(len(shape)))
    types = ProductTypes.of(spec, (a, b), shape, a.shape[-1], options.dtype, options.casting)
    result = types.result_in(
        last_axes if options.order == "K" else memory_order(options.order, spec.inputs, len(shape))
    )
    epilogue = types.epilogue(result)
    if last_axes:
        epilogue = epilogue.map(lambda x: x.permuted(last_axes))

    def with_both_axes(x: Tensor) -> Tensor:
        x = x.with_new_axis(len(batches)) if a.ndim == 1 else x
        return x.with_new_axis(x.ndim) if b.ndim == 1 else x

    def in_batches(x: Tensor) -> Tensor:
        return x.broadcast_to((*batches, *x.shape[-2:])) if batches else x

    a_rows = a.with_new_axis(0) if a.ndim == 1 else a
    b_rows = b.with_new_axis(0) if b.ndim == 1 else b.with_last_axis(b.ndim - 2)
    epilogue = epilogue.map(with_both_axes) if 1 in (a.ndim, b.ndim) else epilogue
    factors = in_batches(a_rows), in_batches(b_rows), types.ab_dtype, types.acc_dtype
    return complex_gemm(*factors, *epilogue.outputs) if types.is_complex else GemmProblem.of(*factors, epilogue), result


def _ending_with(name: str, ndim: int, count: int, axes: Shape) -> Shape:
    """Returns the order of an array's axes that puts `axes` last. There must be `count` of them, all different."""
    if len(axes) != count or not all(-ndim <= axis < ndim for axis in axes):
        raise AxisError(f"axes gives {axes} for {name}, which needs {count} of its {ndim} axes")
    last = tuple(axis % ndim for axis in axes)
    if len(set(last)) < count:
        raise ValueError(f"axes gives {axes} for {name}, which is one axis twice")
    return *(axis for axis in range(ndim) if axis not in last), *last


def batches_of(a: Tensor, b: Tensor, outs: tuple[Tensor, ...] = ()) -> Shape:
    """Checks that two arrays can be multiplied, and returns the product's batch axes."""
    for x in (a, b):
        if x.ndim == 0:
            raise ValueError(f"{x.name} has no dimensions; to scale an array, use *")
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        needs = f"{a.shape[-1]} {'rows' if b.ndim > 1 else 'elements'}"
        fits_transposed = {"b": a.shape[-1] == b.shape[-1], "a": a.shape[0] == b.shape[0]}
        hints = [f"; did you mean {name}.T?" for name, fits in fits_transposed.items() if fits and a.ndim == 2]
        raise ValueError(
            f"{a.name} is {a.shape}, so {b.name} needs {needs}, but {b.name} is {b.shape}{''.join(hints[:1])}"
        )
    try:
        batches = (
            a.shape[:-2] if b.shape[:-2] in ((), a.shape[:-2]) else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        )
    except ValueError:
        raise ValueError(
            f"{a.name} is {a.shape} and {b.name} is {b.shape}, and their batch axes, {a.shape[:-2]} and "
            f"{b.shape[:-2]}, do not broadcast; from the last, each pair must be equal, or hold a 1"
        ) from None
    for out in outs:  # which may have more batches, as in NumPy
        own = out.shape[: max(0, out.ndim - (a.ndim > 1) - (b.ndim > 1))]
        if len(own) >= len(batches) and all(n in (1, m) for n, m in zip(batches[::-1], own[::-1], strict=False)):
            return own
    return batches

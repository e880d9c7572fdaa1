"""NumPy's rules for `matmul`: vectors, batches and their broadcasting, and types."""

from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy.epilogues.formula import BoundFormula
from ckcupy.ops.call import Call, CallSpec
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.formulas import Accumulator, Epilogue
from ckcupy.ops.gemm.int4 import PackedInt4, Packing
from ckcupy.ops.gemm.problem import GemmProblem, accumulator_dtype
from ckcupy.ops.gemm.repack import free_slot
from ckcupy.runtime.dtypes import promote
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor

Packings = tuple[Packing | None, Packing | None]


def make_gemm_call(
    lower: Any, a: Any, b: Any, outs: tuple[Array, ...], formula: BoundFormula | None, dtype: Any, out_name: str = "out"
) -> Call:
    packings: Packings = None, None
    if isinstance(a, PackedInt4):
        a, packings = a.data, (a.packing, None)
    if isinstance(b, PackedInt4):
        b, packings = b.data, (packings[0], b.packing)
    return Call(lower, ("a", "b"), (a, b), (formula,), outs, (dtype, packings), (out_name,))


def lower_gemm(spec: CallSpec, dtype: Any, packings: Packings) -> tuple[GemmProblem, Tensor]:
    """The product of a request's two inputs, and its result in the shape that the user sees."""
    ab, formula = list(spec.inputs), spec.formulas[0]
    copies: list[CopyProblem] = []
    for side, packing in enumerate(packings):
        if packing:
            copy, ab[side] = packing.unpacked(ab[side], free_slot(copies))
            copies.append(copy)
    a, b = ab
    batches = _batches(a, b, spec.outs)
    ab_dtype = promote(a.dtype, b.dtype)
    shape = (*batches, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    result = spec.output(shape, spec.result_type(dtype, ab_dtype))
    acc_dtype = accumulator_dtype(ab, ab_dtype, result, a.shape[-1], has_formula=formula is not None)
    is_type_given = dtype is not None or bool(spec.outs)
    epilogue = Epilogue.of(formula, Accumulator(acc_dtype, is_product=True), result, is_type_given=is_type_given)

    def with_both_axes(x: Tensor) -> Tensor:
        x = x.with_new_axis(len(batches)) if a.ndim == 1 else x
        return x.with_new_axis(x.ndim) if b.ndim == 1 else x

    def in_batches(x: Tensor) -> Tensor:
        return x.broadcast_to((*batches, *x.shape[-2:]))

    a_rows = a.with_new_axis(0) if a.ndim == 1 else a
    b_rows = b.with_new_axis(0) if b.ndim == 1 else b.permuted((*range(b.ndim - 2), b.ndim - 1, b.ndim - 2))
    problem = GemmProblem.of(
        in_batches(a_rows),
        in_batches(b_rows),
        with_both_axes(result),
        ab_dtype,
        acc_dtype,
        epilogue.map(with_both_axes),
    )
    return replace(problem, copies=tuple(copies)), result


def _batches(a: Tensor, b: Tensor, outs: tuple[Tensor, ...]) -> Shape:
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
        batches = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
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

"""NumPy's rules for `matmul` and `dot`: vectors, batches and their broadcasting, and types."""

from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.binding import BoundFormula
from ckcupy.ops.call import Call, CallSpec, Fallback, Lowered
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.gemm.int4 import PackedInt4, Packing
from ckcupy.ops.gemm.problem import GemmProblem, accumulator_dtype
from ckcupy.runtime.dtypes import promote
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor


class MatmulOptions(NamedTuple):
    dtype: Any
    packings: tuple[Packing | None, Packing | None]  # of A and B, where they are int4

    @classmethod
    def call(cls, a: Any, b: Any, out: Array, formula: BoundFormula | None, dtype: Any, out_name: str = "out") -> Call:
        a, a_packing = (a.data, a.packing) if isinstance(a, PackedInt4) else (a, None)
        b, b_packing = (b.data, b.packing) if isinstance(b, PackedInt4) else (b, None)
        outs = () if out is None else (out,)
        return Call(cls(dtype, (a_packing, b_packing)), ("a", "b"), (a, b), (formula,), outs, (out_name,))

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        if any(x.dtype.kind == "c" for x in spec.inputs) and self.is_plain(spec):
            return Fallback("matmul", "no kernel has complex numbers", {"dtype": self.dtype})
        ab, copies = list(spec.inputs), []
        for side, packing in enumerate(self.packings):
            if packing:
                copy, ab[side] = packing.unpacked(ab[side])
                copies.append(copy)
        problem, result = _lower_matmul(*ab, spec=spec, dtype=self.dtype)
        if (is_batched := ab[0].ndim > 2 or ab[1].ndim > 2) or copies:
            problem = replace(problem, copies=tuple(copies), is_batched=is_batched)
        return Lowered(problem, (result,))

    def is_plain(self, spec: CallSpec) -> bool:
        """Returns whether CuPy's own function could serve the call."""
        return spec.formulas[0] is None and not any(self.packings)


class DotOptions(MatmulOptions):
    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        a, b = spec.inputs
        if 0 in (a.ndim, b.ndim) and self.is_plain(spec):
            spec.output(a.shape + b.shape, a.dtype)
            reason = "an operand has no dimensions, so this is no matrix product"
            return Fallback("multiply", reason, {"dtype": self.dtype})
        for x in spec.inputs:
            if x.ndim > 2:
                raise ValueError(
                    f"{x.name} has shape {x.shape}, but ck.dot takes at most two dimensions; use ck.matmul"
                )
        for out in spec.outs:  # which `matmul` would fill with copies of the result
            if out.ndim > a.ndim + b.ndim - 2 >= 0:
                raise ValueError(f"out has shape {out.shape}, but the result has {a.ndim + b.ndim - 2} dimensions")
        return super().lower(spec)


def _lower_matmul(a: Tensor, b: Tensor, *, spec: CallSpec, dtype: Any) -> tuple[GemmProblem, Tensor]:
    (formula,), batches, ab_dtype = spec.formulas, _batches(a, b, spec.outs), promote(a.dtype, b.dtype)
    shape = (*batches, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    result = spec.output(shape, spec.result_type(dtype, ab_dtype))
    acc_dtype = accumulator_dtype((a, b), ab_dtype, result, a.shape[-1], has_formula=formula is not None)
    is_type_given = dtype is not None or bool(spec.outs)
    epilogue = Epilogue.of(formula, Accumulator(acc_dtype, is_product=True), result, is_type_given=is_type_given)

    def with_both_axes(x: Tensor) -> Tensor:
        x = x.with_new_axis(len(batches)) if a.ndim == 1 else x
        return x.with_new_axis(x.ndim) if b.ndim == 1 else x

    def in_batches(x: Tensor) -> Tensor:
        return x.broadcast_to((*batches, *x.shape[-2:])) if batches else x

    a_rows = a.with_new_axis(0) if a.ndim == 1 else a
    b_rows = b.with_new_axis(0) if b.ndim == 1 else b.permuted((*range(b.ndim - 2), b.ndim - 1, b.ndim - 2))
    epilogue = epilogue.map(with_both_axes) if 1 in (a.ndim, b.ndim) else epilogue
    return GemmProblem.of(in_batches(a_rows), in_batches(b_rows), ab_dtype, acc_dtype, epilogue), result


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

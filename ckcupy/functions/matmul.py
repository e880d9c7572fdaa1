"""Matrix products."""

from typing import Any

from ckcupy.epilogues.formula import bind
from ckcupy.functions.dispatch import Fallback, Lowered, drop_in
from ckcupy.ops.base import Candidates
from ckcupy.ops.call import Call, CallSpec
from ckcupy.ops.gemm import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK
from ckcupy.ops.gemm.lowering import Packings, lower_gemm, make_gemm_call
from ckcupy.runtime.target import Array

_SINGLE = Candidates((DeviceGemm, DeviceGemmStreamK), (DeviceBatchedGemm,))
_BATCHED = Candidates((DeviceBatchedGemm, DeviceGemmStreamK), (DeviceGemm,))


@drop_in
def matmul(
    a: Array, b: Array, out: Array = None, *, dtype: Any = None, epilogue: Any = None, instance: Any = None
) -> tuple[Call, Any]:
    """Returns the matrix product `a @ b`, as `cupy.matmul` does, with an epilogue fused into the same kernel.

    Args:
        a, b: Vectors, matrices or batches of them, which broadcast, with any strides; or from `ck.pack_int4`.
        out: Where to put the result. It may overlap anything.
        dtype: The result's type, to which the accumulator is converted once. The default is NumPy's.
        epilogue: A formula for each element, such as `ck.epilogues.bias_relu(b)`; see `ck.epilogue`.
        instance: A `DeviceGemm`, `DeviceBatchedGemm` or `DeviceGemmStreamK`, or the name of one, to use instead of
            the cost model's choice.
    """
    return make_gemm_call(_lower_matmul, a, b, () if out is None else (out,), bind(epilogue), dtype), instance


@drop_in
def dot(
    a: Array, b: Array, out: Array = None, *, dtype: Any = None, epilogue: Any = None, instance: Any = None
) -> tuple[Call, Any]:
    """Returns the product of arrays of up to two dimensions, as `cupy.dot` does. It takes `ck.matmul`'s arguments."""
    return make_gemm_call(_lower_dot, a, b, () if out is None else (out,), bind(epilogue), dtype), instance


def _lower_matmul(spec: CallSpec, dtype: Any, packings: Packings) -> Lowered | Fallback:
    if any(x.dtype.kind == "c" for x in spec.inputs) and spec.formulas[0] is None and not any(packings):
        return Fallback("matmul", "no kernel has complex numbers", {"dtype": dtype})
    problem, result = lower_gemm(spec, dtype, packings)
    return Lowered(_BATCHED if any(x.ndim > 2 for x in spec.inputs) else _SINGLE, problem, (result,))


def _lower_dot(spec: CallSpec, dtype: Any, packings: Packings) -> Lowered | Fallback:
    a, b = spec.inputs
    if 0 in (a.ndim, b.ndim) and spec.formulas[0] is None and not any(packings):
        spec.output(a.shape + b.shape, a.dtype)
        return Fallback("multiply", "an operand has no dimensions, so this is no matrix product", {"dtype": dtype})
    for x in spec.inputs:
        if x.ndim > 2:
            raise ValueError(f"{x.name} has shape {x.shape}, but ck.dot takes at most two dimensions; use ck.matmul")
    for out in spec.outs:  # which `matmul` would fill with copies of the result
        if out.ndim > a.ndim + b.ndim - 2 >= 0:
            raise ValueError(f"out has shape {out.shape}, but the result has {a.ndim + b.ndim - 2} dimensions")
    return _lower_matmul(spec, dtype, packings)

"""Matrix products."""

from typing import Any

from ckcupy.formula.binding import bind
from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.gemm.lowering import DotOptions, MatmulOptions
from ckcupy.runtime.target import Array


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
    return MatmulOptions.call(a, b, out, bind(epilogue), dtype), instance


@drop_in
def dot(
    a: Array, b: Array, out: Array = None, *, dtype: Any = None, epilogue: Any = None, instance: Any = None
) -> tuple[Call, Any]:
    """Returns the product of arrays of up to two dimensions, as `cupy.dot` does. It takes `ck.matmul`'s arguments."""
    return DotOptions.call(a, b, out, bind(epilogue), dtype), instance

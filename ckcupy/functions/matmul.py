"""Matrix products."""

from typing import Any

from ckcupy.formula.binding import bind
from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.axes import axis_numbers
from ckcupy.ops.call import Call
from ckcupy.ops.gemm.lowering import MatmulOptions
from ckcupy.runtime.target import Array


@drop_in
def matmul(
    a: Array,
    b: Array,
    out: Array = None,
    *,
    axes: Any = None,
    order: str = "K",
    casting: str = "same_kind",
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns the matrix product `a @ b`, as `cupy.matmul` does, with an epilogue fused into the same kernel.

    Args:
        a, b: Vectors, matrices or batches of them, which broadcast, with any strides; or from `ck.pack_int4`.
        out: Where to put the result. It may overlap anything.
        axes: A list of the matrices' axes in `a`, in `b` and in the result, if they are not the last two.
        order: The memory order of a result that is allocated: "C", "F", "A" or "K".
        casting: NumPy's rule for the conversions of types. An epilogue's value is rounded and saturated instead.
        dtype: The result's type, to which the accumulator is converted once. The default is NumPy's.
        epilogue: A formula for each element, such as `ck.epilogues.bias_relu(b)`; see `ck.epilogue`.
        instance: A `DeviceGemm`, `DeviceBatchedGemm` or `DeviceGemmStreamK`, or the name of one, to use instead of
            the cost model's choice.
    """
    if axes is not None:
        if not isinstance(axes, list | tuple) or len(axes) != 3:
            raise ValueError(f"axes is {axes!r}; give a list of the axes of a, those of b and those of the result")
        axes = tuple(map(axis_numbers, axes))
    return MatmulOptions.call(a, b, out, bind(epilogue), dtype, axes=axes, order=order, casting=casting), instance

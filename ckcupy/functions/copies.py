"""Copies between layouts and types."""

from typing import Any

import numpy as np

from ckcupy.epilogues.formula import bind, epilogue
from ckcupy.functions.dispatch import Delegated, Task, drop_in
from ckcupy.ops.base import Menu
from ckcupy.ops.call import Call, Request, chained
from ckcupy.ops.copy import DevicePermute
from ckcupy.ops.copy.permute import pose_copyto
from ckcupy.ops.copy.problem import pose_copy
from ckcupy.runtime.foreign import native
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor

_MENU = Menu((DevicePermute,))
_COMPLEX = "no kernel has complex numbers"


@epilogue
def _constant(_: Any, value: Any) -> Any:
    return value


@drop_in
def copyto(
    dst: Array, src: Any, casting: str = "same_kind", *, epilogue: Any = None, instance: Any = None
) -> tuple[Call, Any]:
    """`dst[...] = epilogue(src)`, as `cupy.copyto`, and coalesced on both sides whatever the two layouts.

    Args:
        dst: It may overlap `src`.
        src: An array that broadcasts to `dst`'s shape, or a scalar.
        casting: NumPy's rule for which conversions are allowed. It does not apply to an epilogue's value.
        epilogue: A formula for each element; see `ck.epilogue`.
        instance: A `DevicePermute`, or the name of one, to use instead of the cost model's choice.
    """
    formula = bind(epilogue)
    if not np.isscalar(src):
        return Call(
            _pose_copyto, ("src",), (src,), (formula,), (dst,), (casting,), ("dst",), returns_outs=False
        ), instance
    if formula is None and hasattr(dst, "dtype"):
        np.copyto(converted := np.empty((), native(dst).dtype), src, casting)  # type: ignore[arg-type]
        src = converted[()]
    return Call(
        _pose_fill, ("dst",), (dst,), (_constant(src), formula), (dst,), (), ("dst",), returns_outs=False
    ), instance


@drop_in
def ascontiguousarray(x: Array, dtype: Any = None, *, instance: Any = None) -> tuple[Call, Any]:
    """As `cupy.ascontiguousarray`: `x` in C order, and as `dtype`. If it is that already, it is not copied."""
    return Call(_pose_contiguous, ("x",), (x,), (), (), (dtype,)), instance


def _pose_copyto(request: Request, casting: str) -> Task | Delegated:
    if any(x.dtype.kind == "c" for x in (*request.inputs, *request.outs)) and request.formulas[0] is None:
        return Delegated("copyto", _COMPLEX, {"casting": casting}, lambda src, dst: (dst, src))
    return Task(_MENU, pose_copyto(request, casting), request.outs)


def _pose_fill(request: Request) -> Task:
    """The destination stands in for the source, which the formula ignores, so the kernel never reads it."""
    (out,) = request.outs
    return Task(_MENU, pose_copy(out, request.output(out.shape, out.dtype), chained(*request.formulas)), (out,))


def _pose_contiguous(request: Request, dtype: Any) -> Task | Delegated:
    (x,) = request.inputs
    result = request.output(x.shape or (1,), request.result_type(dtype, x.dtype))
    if "c" in (x.dtype.kind, result.dtype.kind):
        return Delegated("ascontiguousarray", _COMPLEX, {"dtype": dtype})
    packed = Tensor.packed(x.name, x.slot, result.dtype, x.shape).broadcast_to(x.shape)
    if (x.dtype, x.strides) == (packed.dtype, packed.strides):
        return Delegated("ascontiguousarray", "the array is contiguous already, so nothing is copied", {})
    return Task(_MENU, pose_copy(x, result, None), (result,))

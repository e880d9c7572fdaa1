"""Copies between layouts and types."""

from typing import Any

import numpy as np

from ckcupy.formula.binding import BuiltIn, bind
from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.copy.lowering import ContiguousOptions, CopyOptions, FillOptions
from ckcupy.runtime.current import asarray
from ckcupy.runtime.dtypes import I64, U64, is_float
from ckcupy.runtime.foreign import from_dlpack
from ckcupy.runtime.target import Array


@BuiltIn
def _constant(_: Any, value: Any) -> Any:
    return value


@BuiltIn
def _converted_where(value: Any, where: Any, dst: Any) -> Any:
    return np.where(where, value.astype(dst.dtype), dst)


@BuiltIn
def _saturated_where(value: Any, where: Any, dst: Any) -> Any:
    """Selects by `where`. The value first becomes a 64-bit integer, as those of `dst` would not survive as floats."""
    if dst.dtype in (I64, U64):
        value = np.rint(value) if is_float(value.dtype) else value
        if value.dtype != dst.dtype:
            value = np.minimum(value, 2**63 - 1) if value.dtype == U64 else value
            value = (np.maximum(value, 0) if dst.dtype == U64 else value).astype(dst.dtype)
    return np.where(where, value, dst)


@drop_in
def copyto(
    dst: Array, src: Any, casting: str = "same_kind", where: Any = True, *, epilogue: Any = None, instance: Any = None
) -> tuple[Call, Any]:
    """Sets `dst[...] = epilogue(src)`, as `cupy.copyto` does. Reads and writes are coalesced in any two layouts.

    Args:
        dst: The array to write. It may overlap `src`.
        src: An array that broadcasts to `dst`'s shape, or a scalar.
        casting: NumPy's rule for which conversions are allowed. It does not apply to an epilogue's value.
        where: A bool array that broadcasts to `dst`'s shape. Where it is false, `dst` keeps its value.
        epilogue: A formula for each element; see `ck.epilogue`.
        instance: A `DevicePermute`, or the name of one, to use instead of the cost model's choice.
    """
    formula, selection = bind(epilogue), None
    if where is not None and not (np.isscalar(where) and where):
        selection = (_saturated_where if formula else _converted_where)(False if np.isscalar(where) else where, dst)
        selection = selection._replace(names=("where", "dst"))
    if type(src) is np.ndarray and src.size == 1 and not isinstance(dst, np.ndarray):
        src = src.flat[0]
    if np.isscalar(src) and formula is None and hasattr(dst, "dtype"):
        np.copyto(converted := np.empty((), from_dlpack(dst).dtype), src, casting)  # type: ignore[arg-type]
        src = asarray(converted) if converted.dtype.kind == "c" else converted[()]
    if np.isscalar(src):
        call = Call(FillOptions(), ("dst",), (dst,), (_constant(src), formula, selection), (dst,))
    else:
        call = Call(CopyOptions(casting), ("src",), (src,), (formula, selection), (dst,))
    return call._replace(out_names=("dst",), returns_outs=False), instance


@drop_in
def ascontiguousarray(x: Array, dtype: Any = None, *, instance: Any = None) -> tuple[Call, Any]:
    """Returns `x` in C order and as `dtype`, as `cupy.ascontiguousarray` does. It copies only if it must."""
    return Call(ContiguousOptions(dtype), ("x",), (x,), (), ()), instance

"""Packs 4-bit integers."""

from typing import Any

from ckcupy.formula.binding import BuiltIn
from ckcupy.functions import reductions
from ckcupy.functions.copies import copyto
from ckcupy.ops.gemm.int4 import PackedInt4, Packing
from ckcupy.runtime.current import checked_target
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.foreign import from_dlpack, is_foreign, sync_owner_stream
from ckcupy.runtime.target import Array

LEAST, LARGEST = -8, 7


@BuiltIn
def _pair(low: Any, high: Any) -> Any:
    return low & 15 | (high & 15) << 4


def pack_int4(x: Array) -> PackedInt4:
    """Packs integers from -8 to 7, two to a byte along the last axis. `ck.matmul` multiplies them by int4 or int8.

    The result has `.shape`, `.T` and `.unpack()`. This call waits for the device, to check the values.
    """
    given, x = x, from_dlpack(x)
    target = checked_target("x", x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"x is {x.dtype}, but int4 is packed from integers; round it, and convert it to int8")
    if x.ndim == 0:
        raise ValueError("x has no dimensions, so no axis to pack along; x[None] adds one")
    least, largest = (int(reductions.min(x)), int(reductions.max(x))) if x.size else (0, 0)
    if least < LEAST or largest > LARGEST:
        raise ValueError(f"x has values from {least} to {largest}, but int4 holds {LEAST} to {LARGEST}; clip it")
    pairs, odd = divmod(x.shape[-1], 2)
    with target.activate():
        data = target.empty((*x.shape[:-1], pairs + odd), BYTE)
    copyto(data[..., :pairs], x[..., : 2 * pairs : 2], epilogue=_pair(x[..., 1::2]))
    copyto(data[..., pairs:], x[..., 2 * pairs :], epilogue=_pair(0))
    sync_owner_stream(target, [given] if is_foreign(given) else [], [])
    return PackedInt4(data, Packing(x.ndim - 1, x.shape[-1]))

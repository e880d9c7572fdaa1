"""Running sums and products, under NumPy's signatures. Each takes `instance=` too: a `DeviceScan`, or its name."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.scan.lowering import make_scan_call
from ckcupy.runtime.target import Array


@drop_in
def cumsum(
    x: Array, axis: int | None = None, dtype: Any = None, out: Array = None, *, instance: Any = None
) -> tuple[Call, Any]:
    """Returns the running sum, as `numpy.cumsum` does. Floats are summed in float32 or wider, with no drift."""
    return make_scan_call(x, out, "sum", axis, dtype), instance


@drop_in
def cumprod(
    x: Array, axis: int | None = None, dtype: Any = None, out: Array = None, *, instance: Any = None
) -> tuple[Call, Any]:
    """Returns the running product, as `numpy.cumprod` does. Floats are multiplied in float32 or wider."""
    return make_scan_call(x, out, "prod", axis, dtype), instance

"""The group norm of images."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.call import Call
from ckcupy.ops.group_norm.lowering import make_group_norm_call
from ckcupy.runtime.target import Array


@drop_in
def group_norm(
    x: Array,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    layout: str = "NHWC",
    out: Array = None,
    dtype: Any = None,
    epilogue: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Normalises each image's groups of neighbouring channels, over all its pixels, as `ck.layer_norm` does a row.

    `weight` and `bias` have one element for each channel. The channels are the last axis for "NHWC", and the second for
    "NCHW". There may be any number of spatial axes.
    """
    options = {"eps": eps, "layout": layout, "dtype": dtype, "epilogue": epilogue}
    return make_group_norm_call(x, out, groups, weight, bias, **options), instance

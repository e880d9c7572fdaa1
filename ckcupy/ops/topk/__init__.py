"""The k largest or least elements along an axis."""

from ckcupy.ops.topk.device import DeviceTopK

__all__ = ["DeviceTopK"]

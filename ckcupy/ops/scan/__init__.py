"""Running sums and products along an axis."""

from ckcupy.ops.scan.device import DeviceScan

__all__ = ["DeviceScan"]

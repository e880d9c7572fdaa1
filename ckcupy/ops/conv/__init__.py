"""Convolutions, as matrix products whose A is gathered from the images."""

from ckcupy.ops.conv import loaders as _loaders  # noqa: F401  (it registers the loaders with both main loops)
from ckcupy.ops.conv.device import DeviceConv2dBwdData, DeviceConv2dFwd

__all__ = ["DeviceConv2dBwdData", "DeviceConv2dFwd"]

"""Convolutions, as implicit GEMMs: A is gathered from the images as it is loaded."""

from ckcupy.ops.conv.device import DeviceConv2dBwdData, DeviceConv2dFwd

__all__ = ["DeviceConv2dBwdData", "DeviceConv2dFwd"]

"""Convolutions and their gradients, as implicit GEMMs: one operand is gathered from the images as it is loaded."""

from ckcupy.ops.conv.device import (
    DeviceConv2dBwdData,
    DeviceConv2dFwd,
    DeviceConvBwdData,
    DeviceConvBwdWeight,
    DeviceConvFwd,
)

__all__ = ["DeviceConv2dBwdData", "DeviceConv2dFwd", "DeviceConvBwdData", "DeviceConvBwdWeight", "DeviceConvFwd"]

"""Copies arrays between any two layouts, and teaches Composable Kernel's tile distribution."""

from ckcupy.ops.copy.permute import DevicePermute
from ckcupy.ops.copy.tile_copy import DeviceTileCopy

__all__ = ["DevicePermute", "DeviceTileCopy"]

"""Copies: with any permutation, and as a lesson in tile distribution."""

from ckcupy.ops.copy.permute import DevicePermute
from ckcupy.ops.copy.tile_copy import DeviceTileCopy

__all__ = ["DevicePermute", "DeviceTileCopy"]

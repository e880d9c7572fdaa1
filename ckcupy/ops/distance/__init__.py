"""Distances between points, and nearest neighbours."""

from ckcupy.ops.distance.device import DeviceDistance

__all__ = ["DeviceDistance"]

"""Sums of the rows that share a label."""

from ckcupy.ops.segment.device import DeviceSegmentSum

__all__ = ["DeviceSegmentSum"]

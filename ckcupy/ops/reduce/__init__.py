"""Reductions over any axes."""

from ckcupy.ops.reduce.device import DeviceReduce

__all__ = ["DeviceReduce"]

"""Softmax and the norms: operations that scale each element by a statistic of its row."""

from ckcupy.ops.norm.device import DeviceNormalization, DeviceSoftmax

__all__ = ["DeviceNormalization", "DeviceSoftmax"]

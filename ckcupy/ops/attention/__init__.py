"""Attention: for each query, the mean of the values, weighted by the softmax of that query's scores."""

from ckcupy.ops.attention.device import DeviceAttention

__all__ = ["DeviceAttention"]

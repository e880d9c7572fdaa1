"""Group norms, which are made of the kernels of norms, reductions and copies."""

from ckcupy.ops.group_norm.device import DeviceGroupNorm

__all__ = ["DeviceGroupNorm"]

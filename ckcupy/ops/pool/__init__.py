"""Maximum and average pooling."""

from ckcupy.ops.pool.device import DevicePool2dFwd

__all__ = ["DevicePool2dFwd"]

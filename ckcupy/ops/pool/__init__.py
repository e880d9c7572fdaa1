"""Maximum and average pooling."""

from ckcupy.ops.pool.device import DevicePool2dFwd, DevicePoolFwd

__all__ = ["DevicePool2dFwd", "DevicePoolFwd"]

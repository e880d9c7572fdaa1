"""The main loop that runs on every chip."""

from ckcupy.ops.gemm.portable.mainloop import PortableMainloop

__all__ = ["PortableMainloop"]

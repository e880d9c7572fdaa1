"""The main loop that runs on every chip."""

from ckcupy.ops.gemm.portable.mainloop import PortableMainloop, PortableSplitMainloop

__all__ = ["PortableMainloop", "PortableSplitMainloop"]

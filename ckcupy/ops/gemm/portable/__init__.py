"""The main loop that runs on every chip."""

from ckcupy.ops.gemm.portable.loop import PortableLoop

__all__ = ["PortableLoop"]

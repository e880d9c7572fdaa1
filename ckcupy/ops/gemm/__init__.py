"""Matrix products with fused epilogues."""

from ckcupy.ops.gemm.device import DeviceGemm

__all__ = ["DeviceGemm"]

"""Matrix products with fused epilogues."""

from ckcupy.ops.gemm.device import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK

__all__ = ["DeviceBatchedGemm", "DeviceGemm", "DeviceGemmStreamK"]

"""Products that are reduced along one axis, and never written."""

from ckcupy.ops.gemm_reduce.device import DeviceGemmReduce

__all__ = ["DeviceGemmReduce"]

"""The persistent main loop for sm_90."""

from ckcupy.ops.gemm.hopper.mainloop import CLUSTERS, HopperMainloop

__all__ = ["CLUSTERS", "HopperMainloop"]

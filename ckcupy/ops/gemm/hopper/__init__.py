"""The persistent main loop for sm_90."""

from ckcupy.ops.gemm.hopper.loop import CLUSTERS, HopperLoop

__all__ = ["CLUSTERS", "HopperLoop"]

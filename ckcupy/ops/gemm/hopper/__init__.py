"""The persistent main loop for sm_90."""

from ckcupy.ops.gemm.hopper.loop import HopperLoop

__all__ = ["HopperLoop"]

"""The persistent main loops for sm_90."""

from ckcupy.ops.gemm.hopper.mainloop import CLUSTERS, HopperMainloop
from ckcupy.ops.gemm.hopper.split import HopperSplitMainloop

__all__ = ["CLUSTERS", "HopperMainloop", "HopperSplitMainloop"]

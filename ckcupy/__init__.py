"""Composable Kernel's GPU operations as drop-in functions on CuPy arrays, with your own formula fused in."""

from ckcupy import epilogues
from ckcupy.epilogues import activations
from ckcupy.epilogues.formula import epilogue
from ckcupy.epilogues.tracer import TraceError
from ckcupy.functions.explain import explain
from ckcupy.functions.matmul import dot, matmul
from ckcupy.ops.base import UnsupportedArgumentError
from ckcupy.ops.gemm import DeviceGemm
from ckcupy.runtime.current import asarray, emulate, release_graph_memory
from ckcupy.runtime.errors import CompileError, EmulationError, SetupError
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.timing import StreamConfig, launch_and_time_kernel, time

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeviceGemm",
    "EmulationError",
    "SetupError",
    "StreamConfig",
    "TraceError",
    "UnsupportedArgumentError",
    "activations",
    "asarray",
    "asnumpy",
    "dot",
    "emulate",
    "epilogue",
    "epilogues",
    "explain",
    "launch_and_time_kernel",
    "matmul",
    "release_graph_memory",
    "time",
]

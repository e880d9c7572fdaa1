"""Composable Kernel's GPU operations as drop-in functions on CuPy arrays, with your own formula fused in."""

from ckcupy import epilogues
from ckcupy.epilogues import activations
from ckcupy.epilogues.formula import epilogue
from ckcupy.epilogues.tracer import TraceError
from ckcupy.functions.convolution import conv2d, conv2d_backward_data
from ckcupy.functions.copies import ascontiguousarray, copyto
from ckcupy.functions.explain import explain
from ckcupy.functions.int4 import pack_int4
from ckcupy.functions.matmul import dot, matmul
from ckcupy.functions.pooling import avg_pool2d, max_pool2d
from ckcupy.functions.reductions import (
    argmax,
    argmin,
    max,
    mean,
    min,
    nanmax,
    nanmin,
    nansum,
    prod,
    reduce,
    std,
    sum,
    var,
    vector_norm,
)
from ckcupy.functions.rows import layer_norm, log_softmax, rms_norm, softmax
from ckcupy.ops.base import UnsupportedArgumentError
from ckcupy.ops.conv import DeviceConv2dBwdData, DeviceConv2dFwd
from ckcupy.ops.copy import DevicePermute, DeviceTileCopy
from ckcupy.ops.gemm import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK
from ckcupy.ops.pool import DevicePool2dFwd
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.ops.rows import DeviceNormalization, DeviceSoftmax
from ckcupy.runtime.current import asarray, emulate, release_graph_memory
from ckcupy.runtime.errors import CompileError, EmulationError, SetupError
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.timing import StreamConfig, launch_and_time_kernel, time
from ckcupy.tuning.tune import tune

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeviceBatchedGemm",
    "DeviceConv2dBwdData",
    "DeviceConv2dFwd",
    "DeviceGemm",
    "DeviceGemmStreamK",
    "DeviceNormalization",
    "DevicePermute",
    "DevicePool2dFwd",
    "DeviceReduce",
    "DeviceSoftmax",
    "DeviceTileCopy",
    "EmulationError",
    "SetupError",
    "StreamConfig",
    "TraceError",
    "UnsupportedArgumentError",
    "activations",
    "argmax",
    "argmin",
    "asarray",
    "ascontiguousarray",
    "asnumpy",
    "avg_pool2d",
    "conv2d",
    "conv2d_backward_data",
    "copyto",
    "dot",
    "emulate",
    "epilogue",
    "epilogues",
    "explain",
    "launch_and_time_kernel",
    "layer_norm",
    "log_softmax",
    "matmul",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "nanmax",
    "nanmin",
    "nansum",
    "pack_int4",
    "prod",
    "reduce",
    "release_graph_memory",
    "rms_norm",
    "softmax",
    "std",
    "sum",
    "time",
    "tune",
    "var",
    "vector_norm",
]

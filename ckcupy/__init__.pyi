# The public names. __init__.py reads this file, and imports each when it is first used.
from . import epilogues, ndimage
from .epilogues import activations
from .formula.binding import epilogue
from .formula.index import index
from .formula.operations import TraceError
from .functions.attention import attention
from .functions.contractions import dot, einsum, tensordot
from .functions.convolution import (
    conv,
    conv2d,
    conv2d_backward_data,
    conv_backward_data,
    conv_backward_weight,
    conv_transpose,
)
from .functions.copies import ascontiguousarray, copyto
from .functions.explain import explain
from .functions.group_norm import group_norm
from .functions.int4 import pack_int4
from .functions.matmul import matmul
from .functions.norms import layer_norm, log_softmax, rms_norm, softmax
from .functions.pooling import avg_pool, avg_pool2d, max_pool, max_pool2d
from .functions.reductions import (
    argmax,
    argmin,
    logsumexp,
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
from .functions.scans import cumprod, cumsum
from .functions.search import cdist, matmul_reduce, nearest
from .functions.segments import segment_sum
from .functions.topk import topk
from .fusion.fused import fuse
from .fusion.operations.devices import DeviceElementwise, DeviceRows
from .ops.attention import DeviceAttention
from .ops.base import UnsupportedArgumentError
from .ops.conv import DeviceConv2dBwdData, DeviceConv2dFwd, DeviceConvBwdData, DeviceConvBwdWeight, DeviceConvFwd
from .ops.copy import DevicePermute, DeviceTileCopy
from .ops.distance import DeviceDistance
from .ops.filter import DeviceFilter
from .ops.gemm import DeviceBatchedGemm, DeviceGemm, DeviceGemmStreamK
from .ops.gemm_reduce import DeviceGemmReduce
from .ops.group_norm import DeviceGroupNorm
from .ops.norm import DeviceNormalization, DeviceSoftmax
from .ops.pool import DevicePool2dFwd, DevicePoolFwd
from .ops.reduce import DeviceReduce
from .ops.scan import DeviceScan
from .ops.segment import DeviceSegmentSum
from .ops.topk import DeviceTopK
from .runtime.current import asarray, emulate, release_graph_memory
from .runtime.errors import CompileError, EmulationError, SetupError
from .runtime.host import asnumpy
from .runtime.timing import StreamConfig, launch_and_time_kernel, time
from .tuning.tune import tune

__version__: str

__all__ = [
    "CompileError",
    "DeviceAttention",
    "DeviceBatchedGemm",
    "DeviceConv2dBwdData",
    "DeviceConv2dFwd",
    "DeviceConvBwdData",
    "DeviceConvBwdWeight",
    "DeviceConvFwd",
    "DeviceDistance",
    "DeviceElementwise",
    "DeviceFilter",
    "DeviceGemm",
    "DeviceGemmReduce",
    "DeviceGemmStreamK",
    "DeviceGroupNorm",
    "DeviceNormalization",
    "DevicePermute",
    "DevicePool2dFwd",
    "DevicePoolFwd",
    "DeviceReduce",
    "DeviceRows",
    "DeviceScan",
    "DeviceSegmentSum",
    "DeviceSoftmax",
    "DeviceTileCopy",
    "DeviceTopK",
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
    "attention",
    "avg_pool",
    "avg_pool2d",
    "cdist",
    "conv",
    "conv2d",
    "conv2d_backward_data",
    "conv_backward_data",
    "conv_backward_weight",
    "conv_transpose",
    "copyto",
    "cumprod",
    "cumsum",
    "dot",
    "einsum",
    "emulate",
    "epilogue",
    "epilogues",
    "explain",
    "fuse",
    "group_norm",
    "index",
    "launch_and_time_kernel",
    "layer_norm",
    "log_softmax",
    "logsumexp",
    "matmul",
    "matmul_reduce",
    "max",
    "max_pool",
    "max_pool2d",
    "mean",
    "min",
    "nanmax",
    "nanmin",
    "nansum",
    "ndimage",
    "nearest",
    "pack_int4",
    "prod",
    "reduce",
    "release_graph_memory",
    "rms_norm",
    "segment_sum",
    "softmax",
    "std",
    "sum",
    "tensordot",
    "time",
    "topk",
    "tune",
    "var",
    "vector_norm",
]

"""Each function here makes a contender from sets of CuPy inputs, or returns None if its library is not installed."""

import functools
import importlib.util

import cupy

from ckcupy.runtime.dtypes import BF16
from tests.benchmarks.racing import Contender

HAS_TORCH = importlib.util.find_spec("torch") is not None
HAS_CUBLASLT = importlib.util.find_spec("nvmath") is not None and not cupy.cuda.runtime.is_hip


def on_cupy(function, sets, **options):
    return Contender([functools.partial(function, *inputs) for inputs in sets], **options)


@functools.cache
def torch_module():
    import torch

    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    matmul.allow_fp16_reduced_precision_reduction = matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    return torch


def on_torch(function, sets, *, compiled=False):
    """`function` takes the torch module, then the inputs."""
    if not HAS_TORCH:
        return None
    torch = torch_module()
    torch.cuda.set_stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr))

    def call(*inputs):
        return function(torch, *inputs)

    if compiled:
        torch.compiler.reset()
        call = torch.compile(call, dynamic=False, fullgraph=True)
    return on_cupy(call, [[_to_torch(torch, x) for x in inputs] for inputs in sets])


def on_cublaslt(epilog, sets):
    """`epilog(a @ b + bias + residual)`, autotuned. cuBLASLt's bias is a column, so it computes the transpose."""
    if not HAS_CUBLASLT:
        return None
    from nvmath.linalg.advanced import Matmul, MatmulEpilog

    stream, calls, best = cupy.cuda.get_current_stream(), [], None
    for a, b, bias, *residual in sets:
        addend = {"c": residual[0].T, "beta": 1.0} if residual else {}
        product = Matmul(b.T, a.T, **addend, stream=stream)
        fused = {"epilog": MatmulEpilog[epilog], "epilog_inputs": {"bias": bias}, "stream": stream}
        product.plan(**fused, **({"algorithms": best} if best else {"preferences": {"limit": 16}}))
        if not best:
            product.autotune(iterations=5, stream=stream)
            best = product.algorithms[:1]
        calls.append(lambda product=product: product.execute(stream=stream).T)
    return Contender(calls, can_be_captured=False)


def as_float64(x):
    """A CuPy array or a torch tensor, as a CuPy array."""
    return x.astype(cupy.float64) if isinstance(x, cupy.ndarray) else cupy.from_dlpack(x.double())


def _to_torch(torch, x):
    if x.dtype == BF16:
        return torch.from_dlpack(x.view(cupy.int16)).view(torch.bfloat16)
    return torch.from_dlpack(x)

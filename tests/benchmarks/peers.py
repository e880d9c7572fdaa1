"""Each function here makes a contender from sets of CuPy inputs, or returns None if its library is not installed."""

import functools
import importlib.util

import cupy

from ckcupy.runtime.dtypes import BF16, F16
from tests.benchmarks.data import normal
from tests.benchmarks.racing import Contender, rotation

HAS_TORCH = importlib.util.find_spec("torch") is not None

# Inductor's options. With the first, it tries its own GEMM templates, into which it fuses what follows.
MAX_AUTOTUNE = {"max_autotune": True, "coordinate_descent_tuning": True, "shape_padding": True}
FROZEN = {"freezing": True}
MODES = {
    "PyTorch": {},
    "torch.compile": {"compiled": True},
    "max-autotune": {"compiled": True, "options": MAX_AUTOTUNE},
}


def on_cupy(function, sets, **options):
    return Contender([functools.partial(function, *inputs) for inputs in sets], **options)


@functools.cache
def torch_module():
    import torch

    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    matmul.allow_fp16_reduced_precision_reduction = matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    return torch


def on_torch(function, sets, *, compiled=False, options=None):
    """`function` takes the torch module, then the inputs. `options` are those of `torch.compile`."""
    if not HAS_TORCH:
        return None
    torch = torch_module()
    torch.cuda.set_stream(torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr))

    def call(*inputs):
        return function(torch, *inputs)

    if compiled:
        call.__code__ = call.__code__.replace()  # torch.compile limits how often it compiles one code object
        call = torch.compile(call, dynamic=False, fullgraph=True, options=options)
    return on_cupy(call, [[_to_torch(torch, x) for x in inputs] for inputs in sets])


def as_graph(contender):
    """Returns a PyTorch contender whose one call is captured as a CUDA graph, and replayed."""
    if not contender:
        return None
    torch, [call] = torch_module(), contender.calls
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()

    def replay(_owner_of_inputs):
        graph.replay()
        return result

    return Contender([functools.partial(replay, call)])


def in_modes(function, sets, *names):
    return {name: on_torch(function, sets, **MODES[name]) for name in names}


def in_both_modes(function, sets):
    """Returns `torch.compile` as two peers: in its default mode, and with max-autotune."""
    return in_modes(function, sets, "torch.compile", "max-autotune")


def in_every_mode(function, sets, *, autotunes=True):
    """Returns eager PyTorch, `torch.compile` in its default mode and, if it `autotunes`, with max-autotune too."""
    return in_modes(function, sets, "PyTorch", "torch.compile", *["max-autotune"] * autotunes)


def contenders(problem, *, compiled=False):
    """Returns ckcupy, PyTorch and the float64 answer to a problem. That is rounded for f16, where it may be tiny."""
    sets = rotation(lambda: problem.arrays(lambda x: normal(x.shape, x.dtype, x.scale)))
    with torch_module().backends.cudnn.flags(enabled=problem.checks_with_cudnn):
        expected = as_float64(on_torch(problem.in_torch, [list(map(as_float64, sets[0]))]).calls[0]())
    if problem.run(*sets[0]).dtype == F16:
        expected = as_float64(expected.astype(F16))
    peers = in_every_mode(problem.in_torch, sets) if compiled else {"PyTorch": on_torch(problem.in_torch, sets)}
    return on_cupy(problem.run, sets), peers, expected


def as_float64(x):
    """A CuPy array or a torch tensor, as a CuPy array. A complex one gets parts of float64."""
    if not isinstance(x, cupy.ndarray):
        x = cupy.from_dlpack(x if x.is_complex() else x.double())
    return x.astype(cupy.complex128 if x.dtype.kind == "c" else cupy.float64)


def _to_torch(torch, x):
    if x.dtype == BF16:
        return torch.from_dlpack(x.view(cupy.int16)).view(torch.bfloat16)
    return torch.from_dlpack(x)

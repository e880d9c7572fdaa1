"""Reads PyTorch's GPU tensors directly, which is far quicker than through DLPack. Nothing here imports PyTorch."""

import functools
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

from ckcupy.runtime.target import Target

_events = threading.local()  # each thread's, by device


def is_gpu_tensor(value: Any) -> bool:
    """Tells whether it is a plain, dense tensor on a GPU. Any other is left to DLPack, which refuses some."""
    torch = sys.modules.get("torch")
    if not torch or type(value) not in _plain_types(torch):
        return False
    return value.is_cuda and value.layout is torch.strided and not (value.requires_grad or value.is_nested)


def layout_of(value: Any) -> Hashable:
    """Returns all that a plan needs to know of such a tensor but its address, and None for any other value."""
    if not is_gpu_tensor(value):
        return None
    return value.shape, value.stride(), value.dtype, value.get_device(), value.is_neg(), value.is_conj()


def in_stream_order(target: Target, launch: Callable[..., Any], *args: Any) -> Any:
    """Calls `launch`, whose work comes after all that is in PyTorch's current stream, and before all that follows."""
    cuda = target.xp.cuda
    device = cuda.runtime.getDevice()
    ours, theirs = cuda.get_current_stream(device).ptr, sys.modules["torch"].cuda.current_stream(device).cuda_stream
    if ours == theirs:
        return launch(*args)
    events = vars(_events)
    event = (events.get(device) or events.setdefault(device, cuda.Event(disable_timing=True))).ptr
    cuda.runtime.eventRecord(event, theirs)
    cuda.runtime.streamWaitEvent(ours, event)
    results = launch(*args)
    cuda.runtime.eventRecord(event, ours)
    cuda.runtime.streamWaitEvent(theirs, event)
    return results


@functools.cache
def _plain_types(torch: Any) -> tuple[type, ...]:
    return torch.Tensor, torch.nn.Parameter

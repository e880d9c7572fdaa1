"""Other libraries' arrays, such as PyTorch's and JAX's, seen through DLPack with no copy.

DLPack makes our stream wait for the owner's. It has no way back, which is what `hand_back` is for.
"""

import ctypes
import functools
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np

from ckcupy.runtime.dtypes import BF16
from ckcupy.runtime.target import Array, Target

_CPU = 1  # among DLPack's devices
_UNSIGNED, _BFLOAT = 1, 4  # among its kinds of number
_KIND_OFFSET = 20  # in a DLTensor
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_keeper = functools.cache(lambda: ThreadPoolExecutor(1, "ckcupy-keeper"))


def is_foreign(value: Any) -> bool:
    return _is_foreign_type(type(value))  # type: ignore[arg-type]


def native(array: Any) -> Array:
    """CuPy's view of another library's array, or NumPy's if it is in host memory. Anything else is left as it is."""
    if not is_foreign(array):
        return array
    if getattr(array, "requires_grad", False):
        raise TypeError("a tensor requires gradients, which ckcupy does not compute; pass tensor.detach()")
    export, (kind, device) = _Export(array), array.__dlpack_device__()
    if kind == _CPU:
        view = _writable(np.from_dlpack(export))
    else:
        import cupy

        with cupy.cuda.Device(device):
            view = cupy.from_dlpack(export)
    return view.view(BF16) if export.is_bfloat16 else view


def hand_back(target: Target, arrays: Sequence[Any], written: Sequence[Any]) -> None:
    """Keeps the owners from using or freeing their arrays before the work launched so far is done with them."""
    if target.chip.emulated or not arrays:
        return
    with target.activate():
        stream, torch = target.xp.cuda.get_current_stream(), sys.modules.get("torch")
        tensor_type = torch.Tensor if torch else ()
        tensors = [x for x in arrays if isinstance(x, tensor_type)]
        if torch and tensors and torch.cuda.current_stream(tensors[0].device).cuda_stream != stream.ptr:
            torch.from_dlpack(target.empty((1,), np.dtype("u1")))  # which makes PyTorch's stream wait for ours
        if any(not isinstance(x, tensor_type) for x in written):
            stream.synchronize()
        elif len(tensors) < len(arrays):
            _keeper().submit(lambda event, _: event.synchronize(), target.mark_time(), arrays)


class _Export:
    """Neither CuPy nor NumPy imports bfloat16, so this offers it as its bits."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.is_bfloat16 = False

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream: Any = None, **_: Any) -> Any:
        capsule = self._array.__dlpack__(stream=stream)
        kind = ctypes.c_uint8.from_address(_capsule_pointer(capsule, b"dltensor") + _KIND_OFFSET)
        if kind.value == _BFLOAT:
            kind.value, self.is_bfloat16 = _UNSIGNED, True
        return capsule


@functools.lru_cache(64)
def _is_foreign_type(kind: type) -> bool:
    cupy = sys.modules.get("cupy")
    return hasattr(kind, "__dlpack__") and not issubclass(kind, (np.ndarray, cupy.ndarray if cupy else ()))


def _writable(view: Any) -> Any:
    """NumPy takes what it imports for read-only."""
    layout = {**view.__array_interface__, "data": (view.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=layout, base=view))

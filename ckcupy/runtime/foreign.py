"""Other libraries' arrays, such as PyTorch's and JAX's, seen through DLPack with no copy.

DLPack makes our stream wait for the owner's. It has no way back, which is what `sync_owner_stream` is for.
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

_HOST_MEMORY = 1, 3, 11  # among DLPack's devices: plain, pinned by CUDA, and pinned by ROCm
_UNSIGNED, _BFLOAT = 1, 4  # among its kinds of number
_KIND_OFFSET = 20  # in a DLTensor
_FLAGS_OFFSET, _TENSOR_OFFSET, _READ_ONLY = 24, 32, 1  # in a DLManagedTensorVersioned
_IMMUTABLE = {"jax": "JAX", "jaxlib": "JAX", "tensorflow": "TensorFlow"}  # though their exports do not say so
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_keeper = functools.cache(lambda: ThreadPoolExecutor(1, "ckcupy-keeper"))


def is_foreign(value: Any) -> bool:
    return _is_foreign_type(type(value))  # type: ignore[arg-type]


def from_dlpack(array: Any, written_as: str | None = None) -> Array:
    """Returns CuPy's view of another library's array, or NumPy's if it is in host memory, and anything else as it is.

    `written_as` is the array's name, if the call will write to it.
    """
    if not is_foreign(array):
        return array
    if getattr(array, "requires_grad", False):
        raise TypeError("a tensor requires gradients, which ckcupy does not compute; pass tensor.detach()")
    if written_as and (library := _immutable_library(type(array))):
        raise TypeError(
            f"{written_as} is an array of {library}, which must never be written to; leave {written_as} out, "
            f"and hand the result to {library} with its from_dlpack"
        )
    export, (kind, device) = _Export(array), array.__dlpack_device__()
    if kind in _HOST_MEMORY:
        view = np.from_dlpack(export)
        view = view if export.is_read_only else _writable(view)
    else:
        import cupy

        with cupy.cuda.Device(device):
            view = cupy.from_dlpack(export)
    if written_as and export.is_read_only:
        raise ValueError(f"{written_as} is read-only; pass an array that can be written")
    return view.view(BF16) if export.is_bfloat16 else view


def sync_owner_stream(target: Target, arrays: Sequence[Any], written: Sequence[Any]) -> None:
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
    """Wraps a DLPack producer, and exports bfloat16 as uint16, because neither CuPy nor NumPy imports it."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self.is_bfloat16 = self.is_read_only = False

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream: Any = None, max_version: Any = None, **_: Any) -> Any:
        """Returns the capsule. An old producer's TypeError makes the importer retry with no `max_version`."""
        capsule = self._array.__dlpack__(stream=stream, **({"max_version": max_version} if max_version else {}))
        tensor = _capsule_pointer(capsule, name := _capsule_name(capsule))
        if name == b"dltensor_versioned":
            self.is_read_only = bool(ctypes.c_uint64.from_address(tensor + _FLAGS_OFFSET).value & _READ_ONLY)
            tensor += _TENSOR_OFFSET
        kind = ctypes.c_uint8.from_address(tensor + _KIND_OFFSET)
        if kind.value == _BFLOAT:
            kind.value, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def _immutable_library(kind: type) -> str | None:
    return next(filter(None, (_IMMUTABLE.get(base.__module__.partition(".")[0]) for base in kind.__mro__)), None)


@functools.lru_cache(64)
def _is_foreign_type(kind: type) -> bool:
    cupy = sys.modules.get("cupy")
    return hasattr(kind, "__dlpack__") and not issubclass(kind, (np.ndarray, cupy.ndarray if cupy else ()))


def _writable(view: Any) -> Any:
    """Returns a writable view. NumPy marks an import read-only unless the export has flags."""
    layout = {**view.__array_interface__, "data": (view.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=layout, base=view))

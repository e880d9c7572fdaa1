"""Tensor maps: the descriptions of global memory that Hopper's copy engine (TMA) works from."""

import ctypes
import functools
import importlib.util
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAP_BYTES = 128
MAP_ALIGNMENT = 64


@dataclass(frozen=True)
class TensorMap:
    """A batch of matrices, innermost axis first, and the box that is moved at a time. Its lines are swizzled."""

    slot: int
    itemsize: int
    lengths: tuple[int, int, int]
    byte_strides: tuple[int, int]  # of all but the innermost axis
    box: tuple[int, int]


@functools.cache
def can_encode_maps() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cuda", "cuda.bindings"))


class MapEncoder:
    """Encodes a map once, which is slow, and after that only changes its address."""

    def __init__(self, description: TensorMap) -> None:
        from cuda.bindings import driver

        self._driver = driver
        self._description = description
        self._encoded: Any = None
        self._lock = threading.Lock()

    def at(self, address: int) -> bytes:
        with self._lock:
            if self._encoded is None:
                self._encoded = self._call(self._encode, address)[1]
            else:
                self._call(self._driver.cuTensorMapReplaceAddress, self._encoded, address)
            return ctypes.string_at(self._encoded.getPtr(), MAP_BYTES)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        if result[0] and result[0] == self._driver.CUresult.CUDA_ERROR_INVALID_CONTEXT:
            self._attach_thread()
            result = function(*arguments)
        if result[0]:
            raise RuntimeError(f"the driver refused {self._description}: {result[0].name}")
        return result

    def _attach_thread(self) -> None:
        """A thread has no context until it has called the CUDA runtime, which CuPy's pool does not."""
        import cupy

        _, device = self._driver.cuDeviceGet(cupy.cuda.runtime.getDevice())
        self._driver.cuCtxSetCurrent(self._driver.cuDevicePrimaryCtxRetain(device)[1])

    def _encode(self, address: int) -> Any:
        driver, description = self._driver, self._description
        return driver.cuTensorMapEncodeTiled(
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * description.itemsize}"),
            len(description.lengths),
            address,
            [driver.cuuint64_t(length) for length in description.lengths],
            [driver.cuuint64_t(stride) for stride in description.byte_strides],
            [driver.cuuint32_t(length) for length in (*description.box, 1)],
            [driver.cuuint32_t(1)] * len(description.lengths),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{description.box[0] * description.itemsize}B"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )

"""Makes the CUDA driver calls that CuPy lacks: for tensor maps, programmatic dependent launch and graph capture."""

import ctypes
import functools
import importlib.util
import threading
from collections.abc import Callable
from typing import Any

from ckcupy.runtime.tensor_map import MAP_BYTES, TensorMap

_STREAMS_KEPT, _SHARED_KEPT, _ADDRESSES_KEPT = 8, 256, 128
# Drivers up to 13.1 set a bit in the second word of an im2col map that is wrong for small tensors.
_SMALL_IMAGES_BYTES, _WRONGLY_SET_BIT = 128 * 1024, 1 << 21


@functools.cache
def has_bindings() -> bool:
    return all(importlib.util.find_spec(name) for name in ("cuda", "cuda.bindings"))


@functools.cache
def _bindings() -> Any:
    return importlib.import_module("cuda.bindings.driver")


@functools.lru_cache(_SHARED_KEPT)
def _numbers(kind: str, *values: int) -> list[Any]:
    """Returns the values as a list of one of the driver's integer types."""
    return list(map(getattr(_bindings(), kind), values))


class _DriverUser:
    def __init__(self) -> None:
        self._driver = _bindings()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        if result[0] and not int(self._driver.cuCtxGetCurrent()[1]):
            self._attach_thread()
            result = function(*arguments)
        if result[0]:
            raise RuntimeError(f"{function.__name__} failed with {result[0].name}")
        return result

    def _attach_thread(self) -> None:
        """Gives this thread the primary context. It has none if it has only used CuPy's memory pool."""
        import cupy

        _, device = self._driver.cuDeviceGet(cupy.cuda.runtime.getDevice())
        self._driver.cuCtxSetCurrent(self._driver.cuDevicePrimaryCtxRetain(device)[1])


class MapEncoder(_DriverUser):
    """Encodes a tensor map once, which is slow, and after that only replaces its address."""

    def __init__(self, description: TensorMap) -> None:
        super().__init__()
        self._description = description
        self._encoded: Any = None  # which is changed in place, under the lock
        self._lock = threading.Lock()
        self._needs_repair = (
            description.im2col and _is_small(description) and self._driver.cuDriverGetVersion()[1] <= 13010
        )
        self._recent: dict[int, bytes] = {}

    def at(self, address: int) -> bytes:
        if not (encoded := self._recent.get(address)):
            if len(self._recent) >= _ADDRESSES_KEPT:
                self._recent = {}
            encoded = self._recent[address] = self._moved_to(address + self._description.offset)
        return encoded

    def _moved_to(self, address: int) -> bytes:
        with self._lock:
            if self._encoded is None:
                self._encoded = self._encode(address)
            else:
                self._call(self._driver.cuTensorMapReplaceAddress, self._encoded, address)
            if self._needs_repair:
                ctypes.c_uint64.from_address(self._encoded.getPtr() + 8).value &= ~_WRONGLY_SET_BIT
            return ctypes.string_at(self._encoded.getPtr(), MAP_BYTES)

    def _encode(self, address: int) -> Any:
        driver, description, im2col = self._driver, self._description, self._description.im2col
        rank, line = len(description.lengths), description.box[0] * description.itemsize
        if im2col:
            encode, box = driver.cuTensorMapEncodeIm2col, [list(im2col.lower), list(im2col.upper), *description.box]
        else:
            encode, box = driver.cuTensorMapEncodeTiled, [_numbers("cuuint32_t", *description.box, 1)]
        # The driver's reference asks for a map on a multiple of 64 bytes, and cuda-bindings puts it on one of 16.
        # The drivers that were tested allow that. One that does not would fail here, with CUDA_ERROR_INVALID_VALUE.
        return self._call(
            encode,
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * description.itemsize}"),
            rank,
            address,
            _numbers("cuuint64_t", *description.lengths),
            _numbers("cuuint64_t", *description.byte_strides),
            *box,
            _numbers("cuuint32_t", *((1, *im2col.steps, 1) if im2col else (1,) * rank)),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{line}B' if line > 16 else 'NONE'}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )[1]


def _is_small(description: TensorMap) -> bool:
    inner, *outer = description.lengths
    reach = sum((n - 1) * stride for n, stride in zip(outer, description.byte_strides, strict=True))
    return reach + inner * description.itemsize < _SMALL_IMAGES_BYTES


def capture_number(stream: int) -> int:
    """Returns the number that identifies the graph that a stream is capturing."""
    return int(_bindings().cuStreamGetCaptureInfo(stream)[2])


class PdlLauncher(_DriverUser):
    """Launches a kernel so that it may start while the previous one drains (programmatic dependent launch).

    This needs sm_90 or later. The kernel waits for the previous one in `grid_dependency_wait`.
    """

    def __init__(self, function: int, blocks: int, threads: int, shared_bytes: int, *, use_pdl: bool) -> None:
        super().__init__()
        self._function, self._launch = self._driver.CUfunction(function), self._driver.cuLaunchKernelEx
        self._sizes, self._use_pdl = (blocks, threads, shared_bytes), use_pdl
        self._config = functools.lru_cache(_STREAMS_KEPT)(self._new_config)

    def launch(self, parameters: bytes, stream: int) -> None:
        pointers = ctypes.c_char_p(parameters)  # a list of one
        if self._launch(self._config(stream), self._function, ctypes.addressof(pointers), 0)[0]:
            self._call(self._launch, self._config(stream), self._function, ctypes.addressof(pointers), 0)

    def _new_config(self, stream: int) -> Any:
        driver = self._driver
        overlap, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
        overlap.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        config.gridDimX, config.blockDimX, config.sharedMemBytes = self._sizes
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.attrs, config.numAttrs, config.hStream = [overlap], int(self._use_pdl), stream
        return config


# Plans for nearby shapes have many of these in common, and each is slow to make.
map_encoder = functools.lru_cache(_SHARED_KEPT)(MapEncoder)
pdl_launcher = functools.lru_cache(_SHARED_KEPT)(PdlLauncher)

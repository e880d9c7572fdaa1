"""Runs kernels on an AMD or NVIDIA card, through CuPy. Importing this module imports CuPy."""

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, get_current_stream, runtime

from ckcupy.runtime.cache import compiled
from ckcupy.runtime.chips import Chip, infinity_cache_bytes
from ckcupy.runtime.compilers import Compiler, Hiprtc, Nvrtc
from ckcupy.runtime.driver import capture_number, has_bindings, map_encoder, pdl_launcher
from ckcupy.runtime.dtypes import BF16, BYTE, DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import ParameterPacker
from ckcupy.runtime.target import Array, Launcher, Target
from ckcupy.runtime.tensors import Shape, Tensor

_SHARED_BYTES_WITHOUT_ASKING = 48 * 1024
_PARAMETER_BYTES_BEFORE_VOLTA = 4096

# Scratch arrays that captured graphs point to. A graph holds no reference to the pool's memory, so this does.
graph_memory: dict[object, Array] = {}


class Gpu(Target):
    def __init__(self, device: int) -> None:
        properties = runtime.getDeviceProperties(device)
        if runtime.is_hip:
            name, shared_bytes = properties["gcnArchName"].decode().partition(":")[0], properties["sharedMemPerBlock"]
        else:
            name, shared_bytes = "sm_{major}{minor}".format_map(properties), properties["sharedMemPerBlockOptin"]
        lanes, compute_units = properties["warpSize"], properties["multiProcessorCount"]
        self.chip = Chip(name, lanes, compute_units, shared_bytes, has_tensor_maps=runtime.is_hip or has_bindings())
        self.xp = cupy
        self.title = properties["name"].decode()
        self._device, self._is_alone = device, bool(runtime.getDeviceCount() == 1)
        self._cache_bytes = properties["l2CacheSize"]
        self._binary_kind = properties["gcnArchName"].decode() if runtime.is_hip else name  # with AMD's feature flags
        self.can_capture = not runtime.is_hip or _hip_can_capture()
        self._kernels = {}
        if self._is_alone:  # no array can be on another device, and every call reads several addresses
            self.address = operator.attrgetter("data.ptr")  # type: ignore[method-assign,assignment]

    @cached_property
    def compiler(self) -> Compiler:
        return Hiprtc(runtime.runtimeGetVersion()) if runtime.is_hip else Nvrtc(self.chip)

    def load(self, launch: Launch, tensors: Sequence[Tensor], workspace: Mapping[str, int]) -> Launcher:
        shared_bytes = 0 if runtime.is_hip else launch.shared_bytes  # AMD's kernels declare theirs
        (function, _), pack = self._kernel(launch), ParameterPacker(launch.layout, workspace, map_encoder).pack
        if self.chip.sm >= 90 and has_bindings():
            start = pdl_launcher(
                function.ptr, launch.blocks, launch.program.threads, shared_bytes, use_pdl=launch.use_pdl
            ).launch
            device = self._device
            return lambda args: start(pack(args), get_current_stream(device).ptr)
        grid, block = (launch.blocks,), (launch.program.threads,)
        struct = np.dtype(f"V{launch.layout.size}")  # CuPy passes an array of one of these by value
        return lambda args: function(grid, block, (np.frombuffer(pack(args), struct),), shared_bytes)

    def _compile(self, launch: Launch) -> bytes:
        with self.activate():  # hipRTC builds for the thread's current device
            return compiled(launch.source(self.chip), self.compiler, self._binary_kind).content

    def _load_kernel(self, launch: Launch) -> tuple[Any, bytes]:
        """Returns the function, and its binary, which HIP may read later.

        It loads from memory. Given a path, HIP keeps the file open, and CUDA on Windows takes only ASCII.
        """
        if 0 < self.chip.sm < 70 and launch.layout.size > _PARAMETER_BYTES_BEFORE_VOLTA:
            raise ValueError(f"this call has too many operands and axes for {self.chip.name}; make some contiguous")
        binary = self._compile(launch)
        with self.activate():
            module = cupy.cuda.function.Module()
            module.load(binary)
            function = module.get_function(launch.program.entry)
            if not runtime.is_hip and launch.shared_bytes > _SHARED_BYTES_WITHOUT_ASKING:
                most_shared_bytes = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(function.ptr, most_shared_bytes, launch.shared_bytes)
        return function, binary

    def check_size(self, work: int) -> None:
        pass

    def is_active(self) -> bool:
        return self._is_alone or runtime.getDevice() == self._device

    @contextlib.contextmanager
    def activate(self, stream: Any = None) -> Iterator[None]:
        with cupy.cuda.Device(self._device), stream or contextlib.nullcontext():
            yield

    def address(self, array: Array) -> int:
        memory = array.data
        return memory.ptr if memory.device_id == self._device or not array.size else -1

    empty = staticmethod(cupy.ndarray)

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        self.keep_for_graph(array := cupy.ndarray(shape, dtype))
        return array

    def keep_for_graph(self, array: Array) -> None:
        if self.can_capture and get_current_stream().is_capturing() and not _belongs_to_graph(array):
            graph_memory[id(array)] = array

    def workspace(self, size: int) -> Array:
        """Returns a workspace. The calls that one stream adds to one graph run in order, so they share theirs."""
        stream = get_current_stream()
        if not (self.can_capture and stream.is_capturing()):
            return cupy.ndarray(size, BYTE)
        if runtime.is_hip or not has_bindings():
            return self.scratch((size,), BYTE)
        key = stream.ptr, capture_number(stream.ptr)
        if key not in graph_memory or graph_memory[key].size < size:
            array = self.scratch((size,), BYTE)
            if _belongs_to_graph(array):
                return array
            graph_memory[key] = array
        return graph_memory[key]

    def clear(self, address: int, size: int) -> None:
        runtime.memsetAsync(address, 0, size, get_current_stream().ptr)

    def copy(self, to: Array, source: Array) -> None:
        if to.flags.c_contiguous and source.flags.c_contiguous:
            to.data.copy_from_device_async(source.data, to.nbytes)
        else:
            super().copy(to, source)

    def view(self, array: Array, shape: Shape, byte_strides: Shape, dtype: DType, offset: int = 0) -> Array:
        return cupy.ndarray(shape, dtype, array.data + offset, byte_strides)

    def asarray(self, data: Any) -> Array:
        if isinstance(data, np.ndarray) and data.dtype == BF16:  # CuPy 13 can hold bfloat16, but not upload it
            return cupy.asarray(data.view(np.uint16)).view(BF16)
        return cupy.asarray(data)

    def mark_time(self) -> Any:
        return get_current_stream().record(cupy.cuda.Event())

    def milliseconds(self, start: Any, stop: Any) -> float:
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop))

    def flush_cache(self) -> None:
        size = 2 * (self._cache_bytes + infinity_cache_bytes(self.chip))
        cupy.cuda.alloc(size).memset_async(0, size)


def _hip_can_capture() -> bool:
    """Tries whether CuPy captures graphs on HIP. CuPy 13 refuses to, but AMD's build of that version does not."""
    try:
        cupy.cuda.Stream(non_blocking=True).is_capturing()
    except RuntimeError:
        return False
    return True


def _belongs_to_graph(array: Array) -> bool:
    """Returns whether an array comes from an asynchronous pool, whose allocations a graph captures too.

    Such an array must not be kept, because a graph that never frees its allocation can be launched only once.
    """
    return isinstance(array.data.mem, cupy.cuda.MemoryAsync)

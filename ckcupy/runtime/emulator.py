"""Runs the kernels' own source on the CPU, on NumPy arrays. kernels/arch/emulator.cpp plays the GPU."""

import contextlib
import ctypes
import functools
import os
import struct
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from ckcupy.runtime.cache import compiled
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.compilers import Compiler, HostCompiler
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.errors import EmulationError
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import ParameterPacker, RuntimeArgs, in_args
from ckcupy.runtime.program import inline_includes
from ckcupy.runtime.target import Array, Launcher, Target
from ckcupy.runtime.tensor_map import MAP_BYTES, Im2colBox, TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor

DEFAULT_WORK_LIMIT = 2**33
MAX_BOX_SIDE = 256  # of a tensor map
_POISON = 0xFF  # a NaN in every float type

_running = threading.Lock()  # there is one set of fibers
_host_compiler = functools.cache(HostCompiler)


class Emulator(Target):
    def __init__(self, chip: Chip) -> None:
        self.chip = replace(chip, emulated=True)
        self.xp = np
        self.title = f"emulated {chip.name}"
        self._kernels = {}

    @property
    def compiler(self) -> Compiler:
        return _compiler()

    def load(self, launch: Launch, tensors: Sequence[Tensor], workspace: Mapping[str, int]) -> Launcher:
        kernel, packer = self._kernel(launch), ParameterPacker(launch.layout, workspace, _MapEncoder)
        placed = [in_args(x, workspace) for x in tensors]

        def launcher(args: RuntimeArgs) -> None:
            ranges = [[args[x.buffer] + x.offset + end for end in x.span] for x in placed]
            sizes = launch.blocks, launch.program.threads, launch.shared_bytes
            kernel.run(packer.pack(args), *sizes, ranges, launch.program.cluster)

        return launcher

    def _compile(self, launch: Launch) -> bytes:
        return compiled(launch.source(self.chip), self.compiler, self.chip.name).content

    def _load_kernel(self, launch: Launch) -> "EmulatedKernel":
        return EmulatedKernel(launch.source(self.chip), launch.program.entry, self.chip)

    def check_size(self, work: int) -> None:
        setting = os.environ.get("CKCUPY_EMULATE_LIMIT") or DEFAULT_WORK_LIMIT
        try:
            limit = float(setting)
        except ValueError:
            raise ValueError(f"CKCUPY_EMULATE_LIMIT is {setting!r}; it must be a number, such as 1e11") from None
        if work > limit:
            raise ValueError(
                f"this call has {work:.3g} multiply-adds or elements, and the emulator's limit is {limit:.3g}; "
                "use a smaller size or a GPU, or raise CKCUPY_EMULATE_LIMIT"
            )

    def is_active(self) -> bool:
        return True

    def activate(self, stream: Any = None) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def address(self, array: Array) -> int:
        return int(array.__array_interface__["data"][0])

    def empty(self, shape: Shape, dtype: DType) -> Array:
        """Returns a new array that is filled with NaNs, so that an element that is never written shows."""
        array = np.empty(shape, dtype)
        assert self.address(array) % WIDEST_ACCESS == 0 or not array.size, "plans expect new arrays to be aligned"
        array.reshape(-1).view(np.uint8).fill(_POISON)
        return array

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        return self.empty(shape, dtype)

    def clear(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def view(self, array: Array, shape: Shape, byte_strides: Shape, dtype: DType, offset: int = 0) -> Array:
        layout = {"shape": shape, "strides": byte_strides, "typestr": f"|V{dtype.itemsize}", "version": 3}
        address, is_read_only = array.__array_interface__["data"]
        memory = SimpleNamespace(__array_interface__={**layout, "data": (address + offset, is_read_only)}, base=array)
        return np.asarray(memory).view(dtype)

    def asarray(self, data: Any) -> Array:
        array = asnumpy(data)
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def mark_time(self) -> Any:
        return time.perf_counter()

    def milliseconds(self, start: Any, stop: Any) -> float:
        return float(stop - start) * 1000

    def flush_cache(self) -> None:
        pass


class _MapEncoder:
    """Encodes a tensor map as kernels/arch/hopper_emulator.h reads it, and refuses what the driver would refuse."""

    def __init__(self, description: TensorMap) -> None:
        self._description = x = description
        if any(size % WIDEST_ACCESS for size in (*x.byte_strides, x.box[0] * x.itemsize)) or max(x.box) > MAX_BOX_SIDE:
            raise EmulationError(f"TMA cannot address {x}")

    def at(self, address: int) -> bytes:
        x = self._description
        if (address + x.offset) % WIDEST_ACCESS:
            raise EmulationError(f"TMA cannot address {x} at an address that is no multiple of 16")

        def padded(values: Sequence[int], count: int) -> list[int]:
            return [*values, *[0] * (count - len(values))]

        bounds = (value for each in x.im2col or Im2colBox((), (), ()) for value in padded(each, 3))
        sizes = *padded(x.byte_strides, 4), *padded(x.lengths, 5), x.itemsize, len(x.lengths), *x.box
        return struct.pack("=Q4q18i", address + x.offset, *sizes, *bounds).ljust(MAP_BYTES)


class EmulatedKernel:
    """A kernel's source, compiled for the host and loaded."""

    _launch: Any = None  # runs the fibers. Kernels find its library's functions by name, so there is one, global

    def __init__(self, source: str, entry: str, chip: Chip) -> None:
        with _running:
            if EmulatedKernel._launch is None:
                runner = _library(inline_includes('#include "arch/emulator.cpp"'), "host", ctypes.RTLD_GLOBAL)
                EmulatedKernel._launch = runner.ck_emulator_launch
                EmulatedKernel._launch.restype = ctypes.c_char_p
        self.entry, self._chip = entry, chip
        self._function = _library(source, chip.name)[entry]

    def run(
        self, parameters: Any, blocks: int, threads: int, shared_bytes: int, ranges: Sequence[Any], cluster: int = 1
    ) -> None:
        """Runs the grid. `ranges` are the first and end addresses of each array that the kernel may touch."""
        sizes, table = (blocks, cluster, threads, self._chip.lanes, shared_bytes), np.array(ranges, np.uintp)
        launch = functools.partial(self._launch, self._function, parameters, *sizes, table.ctypes, len(table))
        with _running:
            fault = _interruptibly(launch)
        if fault:
            raise EmulationError(f"{self.entry} on emulated {self._chip.name}: {fault.decode()}")


def _interruptibly(launch: Callable[[Any], bytes | None]) -> bytes | None:
    """Runs a launch in a worker thread, because Python acts on Ctrl-C only in the main one and outside C calls."""
    stop = ctypes.c_int(0)
    if threading.current_thread() is not threading.main_thread():
        return launch(ctypes.byref(stop))
    with ThreadPoolExecutor(1) as worker:
        try:
            return worker.submit(launch, ctypes.byref(stop)).result()
        finally:
            stop.value = 1


def _library(source: str, chip_name: str, mode: int = ctypes.DEFAULT_MODE) -> ctypes.CDLL:
    path, content = compiled(source, _compiler(), chip_name)
    try:
        return ctypes.CDLL(str(path), mode)
    except OSError:  # the cache has just been cleared
        with tempfile.NamedTemporaryFile(suffix=path.suffix, buffering=0) as copy:
            copy.write(content)
            return ctypes.CDLL(copy.name, mode)


def _compiler() -> Compiler:
    return _host_compiler(os.environ.get("CXX") or "c++", os.environ.get("CXXFLAGS", ""))

"""Runs the kernels' own source on the CPU, on NumPy arrays. kernels/arch/emulator.cpp plays the GPU."""

import contextlib
import ctypes
import functools
import os
import threading
import time
from collections.abc import Sequence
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
from ckcupy.runtime.launch import Launch, ParameterPacker, Words
from ckcupy.runtime.program import inline_includes
from ckcupy.runtime.target import Array, Launcher, Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor

DEFAULT_WORK_LIMIT = 2**33
_POISON = 0xFF  # a NaN in every float type

_running = threading.Lock()  # there is one set of fibers
_host_compiler = functools.cache(HostCompiler)


class Emulator(Target):
    def __init__(self, chip: Chip) -> None:
        self.chip = replace(chip, emulated=True)
        self.xp = np
        self.title = f"emulated {chip.name}"
        self._kernels: dict[str, EmulatedKernel] = {}

    @property
    def compiler(self) -> Compiler:
        return _compiler()

    def load(self, launch: Launch, tensors: Sequence[Tensor]) -> Launcher:
        source = launch.source(self.chip)
        if source not in self._kernels:
            self._kernels[source] = EmulatedKernel(source, launch.program.entry, self.chip)
        kernel, packer = self._kernels[source], ParameterPacker(launch.parameters)

        def launcher(words: Words) -> None:
            ranges = [[words[tensor.slot] + end for end in tensor.span] for tensor in tensors]
            kernel.run(packer.pack(*words), launch.blocks, launch.program.threads, launch.shared_bytes, ranges)

        return launcher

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
        """Poisoned, so that an element that is never written shows."""
        array = np.empty(shape, dtype)
        assert self.address(array) % WIDEST_ACCESS == 0 or not array.size, "plans expect new arrays to be aligned"
        array.reshape(-1).view(np.uint8).fill(_POISON)
        return array

    def scratch(self, shape: Shape, dtype: DType) -> Array:
        return self.empty(shape, dtype)

    def clear(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def view(self, array: Array, shape: Shape, byte_strides: Shape, dtype: DType) -> Array:
        layout = {"shape": shape, "strides": byte_strides, "typestr": f"|V{dtype.itemsize}", "version": 3}
        memory = SimpleNamespace(__array_interface__={**layout, "data": array.__array_interface__["data"]}, base=array)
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


class EmulatedKernel:
    """A kernel's source, compiled for the host and loaded."""

    _launch: Any = None  # runs the fibers. Kernels find its library's functions by name, so there is one, global

    def __init__(self, source: str, entry: str, chip: Chip) -> None:
        with _running:
            if EmulatedKernel._launch is None:
                path = compiled(inline_includes('#include "arch/emulator.cpp"'), _compiler(), "host")
                EmulatedKernel._launch = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL).ck_emulator_launch
                EmulatedKernel._launch.restype = ctypes.c_char_p
        self.entry, self._chip = entry, chip
        self._function = ctypes.CDLL(str(compiled(source, _compiler(), chip.name)))[entry]

    def run(self, parameters: Any, blocks: int, threads: int, shared_bytes: int, ranges: Sequence[Any]) -> None:
        """`ranges` are the first and end addresses of the memory that it may touch."""
        sizes, table = (blocks, threads, self._chip.lanes, shared_bytes), np.array(ranges, np.uintp)
        with _running:
            fault = self._launch(self._function, parameters, *sizes, table.ctypes, len(table))
        if fault:
            raise EmulationError(f"{self.entry} on emulated {self._chip.name}: {fault.decode()}")


def _compiler() -> Compiler:
    return _host_compiler(os.environ.get("CXX") or "c++", os.environ.get("CXXFLAGS", ""))

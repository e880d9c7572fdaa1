"""What a place to run kernels must offer. There are two kinds: a GPU, through CuPy, and the emulator."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, TypeAlias

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.compilers import Compiler
from ckcupy.runtime.dtypes import BYTE, DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import RuntimeArgs
from ckcupy.runtime.tensors import Shape, Tensor

Array: TypeAlias = Any  # a CuPy array, or a NumPy one on the emulator
Launcher: TypeAlias = Callable[[RuntimeArgs], None]


class Target(ABC):
    chip: Chip
    xp: ModuleType  # cupy or numpy
    title: str
    _kernels: dict[Hashable, Any]  # those that are loaded

    @property
    @abstractmethod
    def compiler(self) -> Compiler: ...

    @abstractmethod
    def load(self, launch: Launch, tensors: Sequence[Tensor], workspace: Mapping[str, int]) -> Launcher:
        """Compiles and loads a kernel, which may touch `tensors`. The launcher puts it on the current stream."""

    @abstractmethod
    def _compile(self, launch: Launch) -> bytes:
        """Returns a kernel's binary, which it leaves in the cache. Any thread may call this."""

    @abstractmethod
    def _load_kernel(self, launch: Launch) -> Any: ...

    @abstractmethod
    def check_size(self, work: int) -> None:
        """Refuses a call with more multiply-adds or elements than the target should attempt."""

    @abstractmethod
    def is_active(self) -> bool:
        """Returns whether this target is the current device."""

    @abstractmethod
    def activate(self, stream: Any = None) -> AbstractContextManager[Any]:
        """Makes it the current device, and a given stream the current one."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Returns the address of an array's first element, or a negative number if it is on another device."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Array: ...

    @abstractmethod
    def scratch(self, shape: Shape, dtype: DType) -> Array:
        """Returns an array that is needed only until the work of this call has run."""

    @abstractmethod
    def clear(self, address: int, size: int) -> None:
        """Zeroes bytes, in order with the launches."""

    @abstractmethod
    def view(self, array: Array, shape: Shape, byte_strides: Shape, dtype: DType, offset: int = 0) -> Array:
        """Returns a view of the memory from `offset` bytes after the array's first element. Nothing is checked."""

    @abstractmethod
    def asarray(self, data: Any) -> Array: ...

    @abstractmethod
    def mark_time(self) -> Any:
        """Notes when the work launched so far is done."""

    @abstractmethod
    def milliseconds(self, start: Any, stop: Any) -> float:
        """Waits for the second mark, and gives the time between the two."""

    @abstractmethod
    def flush_cache(self) -> None: ...

    def compile_in_parallel(self, launches: Sequence[Launch]) -> None:
        """Compiles the kernels that are not yet loaded side by side, if there are several."""
        missing = {key: launch for launch in launches if (key := launch.kernel) not in self._kernels}
        if len(missing) > 1:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(self._compile, missing.values()))

    def _kernel(self, launch: Launch) -> Any:
        key = launch.kernel
        return self._kernels.get(key) or self._kernels.setdefault(key, self._load_kernel(launch))

    def copy(self, to: Array, source: Array) -> None:
        """Copies between arrays of one shape and type, bit for bit, however they are aligned."""
        if to.size:
            unit = self.xp.dtype(f"u{min(element_alignment(self, to), element_alignment(self, source))}")
            count = to.itemsize // unit.itemsize
            to, source = (self.view(x, (*x.shape, count), (*x.strides, unit.itemsize), unit) for x in (to, source))
            to[...] = source

    def keep_for_graph(self, array: Array) -> None:  # noqa: B027
        """Keeps an array's memory for the graph that is being captured, if there is one."""

    def workspace(self, size: int) -> Array:
        """Returns scratch bytes for one plan's launches, which finish with them before the next plan's start."""
        return self.scratch((size,), BYTE)

    def scratch_copy(self, array: Array) -> Array:
        copy = self.scratch(array.shape, array.dtype)
        self.copy(copy, array)
        return copy


def element_alignment(target: Target, array: Array) -> int:
    """Returns the largest power of two, up to the element size and 8, that divides every element's address."""
    bits = target.address(array) | array.itemsize | 8
    for stride in array.strides:
        bits |= stride
    return int(bits & -bits)

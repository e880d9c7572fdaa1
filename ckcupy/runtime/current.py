"""Finds the target that a call runs on: the GPU that holds the arrays, or the emulator if it is switched on."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from ckcupy.runtime.chips import named_chip
from ckcupy.runtime.dtypes import BF16
from ckcupy.runtime.emulator import Emulator
from ckcupy.runtime.errors import SetupError
from ckcupy.runtime.foreign import from_dlpack
from ckcupy.runtime.host import asnumpy, is_cupy_array, refuse_masked
from ckcupy.runtime.pytorch import is_gpu_tensor
from ckcupy.runtime.target import Array, Target

DEFAULT_EMULATED_CHIP = "gfx90a"

_emulated: ContextVar[Target | None] = ContextVar("emulated", default=None)
_targets: dict[str | int, Target] = {}  # by emulated chip, or by device number


@contextlib.contextmanager
def emulate(chip: str = DEFAULT_EMULATED_CHIP) -> Iterator[None]:
    """Within the block, this thread's calls take and return NumPy arrays, and run `chip`'s kernels on the CPU.

    The environment variable `CKCUPY_EMULATE=<chip>` does the same for a whole process.
    """
    token = _emulated.set(_emulator(chip))
    try:
        yield
    finally:
        _emulated.reset(token)


def emulated_chip() -> str | None:
    """Returns the name of the chip that this thread emulates, if any, for a later `emulate_if`."""
    emulator = _chosen_emulator()
    return emulator.chip.name if emulator else None


def emulate_if(chip: str | None) -> contextlib.AbstractContextManager[None]:
    return emulate(chip) if chip else contextlib.nullcontext()


def current_target() -> Target:
    if emulator := _chosen_emulator():
        return emulator
    way_out = "or run on the CPU with `ck.emulate()` or CKCUPY_EMULATE=gfx90a"
    try:
        import cupy
    except ImportError as error:
        raise SetupError(f"CuPy cannot be imported{_import_failure(error)}, {way_out}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
        return _gpu(cupy.cuda.runtime.getDevice())
    except RuntimeError as error:
        raise SetupError(f"CuPy finds no GPU ({str(error).partition(':')[0]}); check the driver, {way_out}") from error


def _import_failure(error: ImportError) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
        return "; install ckcupy with the extra for your card (cuda12, cuda13, rocm for ROCm 5.0, rocm7)"
    cause = " ".join(str(error.__cause__ or error.__context__ or error).split()).replace(";", ",")
    return (
        f" ({cause}); install the CuPy that was built for your CUDA or ROCm (cupy-rocm-5-0 serves ROCm 5.0 alone, "
        "and for 5.1 to 6 CuPy is built from source, or comes from AMD as amd-cupy)"
    )


def target_if_array(value: Any) -> Target | None:
    if is_cupy_array(value) and not _emulated.get():
        device = value.data.device_id
        return _targets.get(device) or _gpu(device)
    if is_gpu_tensor(value) and not _emulated.get():
        return _gpu(value.get_device())
    return _chosen_emulator()


def target_of(name: str, array: Array) -> Target:
    """Returns the target of a call whose first array is this one."""
    if target := target_if_array(array):
        return target
    raise wrong_array(name, type(array), emulated=False)


def checked_target(name: str, array: Array) -> Target:
    """Returns `target_of`, and checks the array's type. It is for arrays that are used before a call is lowered."""
    target = target_of(name, array)
    refuse_masked(name, type(array))
    if not isinstance(array, target.xp.ndarray):
        raise wrong_array(name, type(array), emulated=target.chip.emulated)
    return target


def wrong_array(name: str, kind: type, *, emulated: bool) -> TypeError:
    refuse_masked(name, kind)
    what = f"{name} is a {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")
    if emulated:
        return TypeError(f"{what}, but the emulator takes NumPy arrays; convert it with ck.asarray")
    hint = ", or run on the CPU inside `with ck.emulate():`" if issubclass(kind, np.ndarray) else ""
    return TypeError(f"{what}, not a CuPy array; move it to the GPU with ck.asarray{hint}")


def asarray(x: Any, dtype: Any = None) -> Array:
    """Returns the data as a CuPy array on the current device, or as a NumPy array while emulating.

    Another library's array that is on the device already is viewed, not copied.
    """
    refuse_masked("x", type(x))
    target, x = current_target(), from_dlpack(x)
    if dtype is None:
        return target.asarray(x)
    if is_cupy_array(x) and (x.dtype == dtype or BF16 not in (x.dtype, dtype)):  # CuPy 13 cannot convert bfloat16
        return target.asarray(x if x.dtype == dtype else x.astype(dtype))
    return target.asarray(np.asarray(asnumpy(x) if is_cupy_array(x) else x, dtype))


def release_graph_memory() -> None:
    """Frees the workspace of all calls that were captured in graphs. Those graphs must not be launched again."""
    if gpu := sys.modules.get("ckcupy.runtime.gpu"):
        gpu.graph_memory.clear()


def _chosen_emulator() -> Target | None:
    if emulator := _emulated.get():
        return emulator
    chip = os.environ.get("CKCUPY_EMULATE")
    try:
        return _emulator(chip) if chip else None
    except ValueError as error:
        raise ValueError(f"CKCUPY_EMULATE: {error}") from None


def _emulator(chip: str) -> Target:
    return _targets.get(chip) or _targets.setdefault(chip, Emulator(named_chip(chip)))


def _gpu(device: int) -> Target:
    if device not in _targets:
        from ckcupy.runtime.gpu import Gpu

        _targets.setdefault(device, Gpu(device))
    return _targets[device]

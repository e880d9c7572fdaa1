"""Compiles for a chip that this machine need not have, and reads what the kernel takes of that chip."""

import ctypes.util
import re
import shutil
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.compilers import HIPRTC_OPTIONS, Nvrtc
from ckcupy.runtime.disassembly import MATRIX
from ckcupy.runtime.errors import CompileError, SetupError
from ckcupy.runtime.launch import Launch

_CLANGS = "/opt/rocm/llvm/bin/clang", *(f"clang-{version}" for version in range(30, 13, -1)), "clang"


class Build(NamedTuple):
    binary: bytes
    listing: str  # AMD's instructions, or NVIDIA's PTX
    registers: int  # of a thread
    shared_bytes: int
    spills: int  # registers
    scratch_bytes: int  # of a thread

    @property
    def matrix_instructions(self) -> int:
        return len(re.findall(rf"\b(?:{MATRIX}|mma\.sync|wgmma\.mma_async)", self.listing))


class Toolchain(ABC):
    name: str
    suffix: str

    def __init__(self, chip: Chip) -> None:
        self.chip = chip

    @abstractmethod
    def build(self, launch: Launch) -> Build: ...


def toolchain(chip: Chip, compiler: str | None = None) -> Toolchain:
    """Returns a chip's toolchain. For AMD, `compiler` is a clang, "hiprtc", or the path of hipRTC's library."""
    if not chip.is_amd:
        if compiler not in (None, "nvrtc"):
            raise ValueError(f"the compiler is {compiler!r}, but {chip.name} is compiled by NVRTC; name none")
        return _Nvrtc(chip)
    if compiler == "hiprtc" or ".so" in Path(compiler or "").suffixes:
        return OfflineHiprtc(chip, None if compiler == "hiprtc" else compiler)
    return _Clang(chip, compiler)


class _Nvrtc(Toolchain):
    suffix = Nvrtc.suffix

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        try:
            self._compiler = Nvrtc(chip)
        except ImportError as error:
            raise SetupError(f"{chip.name} needs CuPy's NVRTC; install ckcupy's cuda12 or cuda13 extra") from error
        self.name = self._compiler.version
        if self._compiler.makes_ptx:
            raise SetupError(f"{self.name} makes no machine code for {chip.name}; install a newer CUDA")

    def build(self, launch: Launch) -> Build:
        binary, ptx, log = self._compiler.compile_with_listings(launch.source(self.chip))
        if "Potential Performance Loss" in log:
            raise CompileError(f"{self.name} has serialised matrix instructions:\n{log}")
        registers, spilled, stack = (_number(rf"(\d+) {x}", log) for x in ("registers", "bytes spill", "bytes stack"))
        return Build(binary, ptx, registers, launch.shared_bytes, spilled // 4, stack)


class _Amd(Toolchain):
    suffix = ".hsaco"

    def __init__(self, chip: Chip, clang: str | None = None) -> None:
        super().__init__(chip)
        found = next(filter(shutil.which, [clang] if clang else _CLANGS), None)
        if not found:
            raise SetupError(f"{clang or 'clang'} is not installed; on Debian, apt install clang-22 lld-22 llvm-22")
        self.name = found
        self._tools = Path(shutil.which(found) or found).resolve().parent

    @abstractmethod
    def compile(self, source: str) -> bytes: ...

    def build(self, launch: Launch) -> Build:
        binary = self.compile(launch.source(self.chip))
        with tempfile.NamedTemporaryFile() as file:
            file.write(binary)
            file.flush()
            notes = _output([self._tools / "llvm-readelf", "--notes", file.name]).decode()
            listing = _output([self._tools / "llvm-objdump", "-d", f"--mcpu={self.chip.name}", file.name]).decode()
        fields = "vgpr_count", "group_segment_fixed_size", "vgpr_spill_count", "private_segment_fixed_size"
        return Build(binary, listing, *(_number(rf"\.{field}: +(\d+)", notes) for field in fields))


class _Clang(_Amd):
    _OPTIONS = "-xhip", "-nogpulib", "-nogpuinc", "--cuda-device-only", "--no-gpu-bundle-output", "-DCK_PLAIN_CLANG"

    def compile(self, source: str) -> bytes:
        command = [self.name, *self._OPTIONS, *HIPRTC_OPTIONS, f"--offload-arch={self.chip.name}", f"-B{self._tools}"]
        with tempfile.TemporaryDirectory() as folder:
            _output([*command, "-", "-o", path := Path(folder, "kernel")], source)
            return path.read_bytes()


class OfflineHiprtc(_Amd):
    def __init__(self, chip: Chip, library: str | None = None) -> None:
        super().__init__(chip)
        found = library or ctypes.util.find_library("hiprtc") or ctypes.util.find_library("amdhip64")
        if not found or (library and not Path(library).is_file()):
            raise SetupError(f"{library or 'hipRTC'} is not found; install ROCm, or give the path of libhiprtc.so")
        self.name = found

    def compile(self, source: str, options: Sequence[str] = HIPRTC_OPTIONS) -> bytes:
        program = Path(__file__).with_name("hiprtc_process.py")
        return _output([sys.executable, "-I", program, self.name, *options, f"--offload-arch={self.chip.name}"], source)


def _output(command: Sequence[str | Path], text: str = "") -> bytes:
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if result.returncode:
        raise CompileError(result.stderr.decode(errors="replace").strip() or f"{command[0]} failed, with no message")
    return result.stdout


def _number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[0])

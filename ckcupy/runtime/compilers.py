"""The three compilers. None needs a GPU, except that hipRTC builds for the current one."""

import contextlib
import os
import platform
import shlex
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.errors import CompileError, SetupError

HIPRTC_OPTIONS = "-std=c++17", "-O3"  # ROCm 5.0 takes no chip flag
OLDEST_NVRTC = 12, 1  # which has st.async, and takes parameters of more than 4,096 bytes
_FIRST_NVRTC_WITH_CACHE = 12, 9
_DROPPED = b"\0"  # CuPy takes a binary's last byte for the end of a string


class Compiler(ABC):
    suffix: str  # of the binaries that it makes
    version: str
    options: list[str]

    @abstractmethod
    def compile(self, source: str) -> bytes: ...


class _RuntimeCompiler(Compiler):
    """This is the base of NVRTC and hipRTC, which CuPy reaches through the same module."""

    def __init__(self, name: str, remedy: str) -> None:
        from cupy.cuda import nvrtc

        self._nvrtc = nvrtc
        try:
            self.version = "{} {}.{}".format(name, *nvrtc.getVersion())
        except (RuntimeError, OSError) as error:
            raise SetupError(f"CuPy cannot load {name}, which compiles the kernels; {remedy} ({error})") from error

    def compile(self, source: str) -> bytes:
        with self._built(source) as program:
            return self._binary(program)

    @contextlib.contextmanager
    def _built(self, source: str, *more_options: str) -> Iterator[Any]:
        nvrtc = self._nvrtc
        program = nvrtc.createProgram(source, "ckcupy.cu", [], [])
        try:
            nvrtc.compileProgram(program, [*self.options, *more_options])
            yield program
        except nvrtc.NVRTCError as error:
            raise CompileError(f"{self.version}: {error}\n{nvrtc.getProgramLog(program)}") from None
        finally:
            nvrtc.destroyProgram(program)

    @abstractmethod
    def _binary(self, program: Any) -> bytes: ...


class Nvrtc(_RuntimeCompiler):
    """NVRTC compiles to a cubin. For a card that is newer than NVRTC it makes PTX, which the driver compiles."""

    suffix = ".cubin"

    def __init__(self, chip: Chip) -> None:
        super().__init__("NVRTC", "install the CUDA toolkit, or CuPy's `ctk` extra")
        known = max((sm for sm in self._nvrtc.getSupportedArchs() if sm <= chip.sm), default=None)
        if known is None:
            raise SetupError(f"{self.version} no longer compiles for {chip.name}; use CUDA 12, with the cuda12 extra")
        self.makes_ptx = known != chip.sm
        architecture = f"compute_{known}" if self.makes_ptx else "sm_90a" if known == 90 else chip.name  # "a" for wgmma
        self.options = [f"-arch={architecture}", "-std=c++17", "-default-device", "--diag-suppress=177"]
        self.options.append("--ptxas-options=-v")

    def compile(self, source: str) -> bytes:
        try:
            return super().compile(source)
        except CompileError as error:
            if self._nvrtc.getVersion() < OLDEST_NVRTC:
                wanted = ".".join(map(str, OLDEST_NVRTC))
                raise SetupError(f"{self.version} cannot compile this kernel; use CUDA {wanted} or newer") from error
            raise

    def compile_with_listings(self, source: str) -> tuple[bytes, str, str]:
        """Returns the binary, its PTX, and the log. A binary from NVRTC's own cache would come with no log."""
        with self._built(source, *["--no-cache"] * (self._nvrtc.getVersion() >= _FIRST_NVRTC_WITH_CACHE)) as program:
            return self._binary(program), self._nvrtc.getPTX(program).decode(), self._nvrtc.getProgramLog(program)

    def _binary(self, program: Any) -> bytes:
        return bytes((self._nvrtc.getPTX if self.makes_ptx else self._nvrtc.getCUBIN)(program)) + _DROPPED


class Hiprtc(_RuntimeCompiler):
    suffix = ".hsaco"

    def __init__(self, runtime_version: int) -> None:
        super().__init__("hipRTC", "install ROCm")
        self.version += f" (HIP {runtime_version})"  # hipRTC's own number is the same in many releases
        self.options = list(HIPRTC_OPTIONS)

    def _binary(self, program: Any) -> bytes:
        return bytes(self._nvrtc.getPTX(program)) + _DROPPED


class HostCompiler(Compiler):
    """The system's C++ compiler builds the emulator's kernels. It is `CXX`, with `CXXFLAGS` added."""

    suffix = ".so"

    def __init__(self, command: str, flags: str) -> None:
        self._command = shlex.split(command)
        # Fortified builds refuse to jump between stacks, as fibers do.
        self.options = [
            *("-std=c++17", "-O1", "-shared", "-fPIC", "-w", "-fwrapv", "-fno-strict-aliasing", "-fno-exceptions"),
            *("-fno-math-errno", "-U_FORTIFY_SOURCE", *shlex.split(flags)),
        ]
        try:
            report = subprocess.run([*self._command, "--version"], capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise SetupError(
                f"the emulator needs a C++17 compiler, but {command!r} does not run; "
                "install one (apt install g++), or name yours in CXX"
            ) from error
        self.version = f"{report.stdout.partition(os.linesep)[0]} ({platform.machine()})"

    def compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = [*self._command, *self.options, "-x", "c++", "-", "-o", str(library)]
            result = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", check=False)
            if result.returncode:
                raise CompileError(f"{self.version}:\n{result.stderr}")
            return library.read_bytes()

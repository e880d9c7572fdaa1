"""Compilers for chips that this machine need not have. Each gives a `Build`, or skips the test if it is missing.

With CKCUPY_REQUIRE_TOOLCHAINS set, as in CI, a missing one fails the test instead.
"""

import ctypes
import ctypes.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest


class Build(NamedTuple):
    spilled_bytes: int  # and any other scratch memory
    text: str  # assembly, or the compiler's log


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("CKCUPY_REQUIRE_TOOLCHAINS") else pytest.skip)(f"{what} is not installed")


def nvrtc(source, chip):
    from ckcupy import SetupError
    from ckcupy.runtime.compilers import Nvrtc

    try:
        compiler = Nvrtc(chip)
    except (ImportError, SetupError):
        require(False, "CuPy for CUDA, with NVRTC,")
    log = compiler.compile_with_log(source)[1]
    assert "warning" not in log
    assert "Potential Performance Loss" not in log
    return Build(int(re.search(r"(\d+) bytes stack frame", log)[1]), log)


def clang(version):
    def build(source, chip):
        require(shutil.which(f"clang-{version}"), f"clang-{version}")
        options = f"-x hip -std=c++17 -O3 -nogpulib -nogpuinc --cuda-device-only --offload-arch={chip.name} -S - -o -"
        return _amd_build(_output([f"clang-{version}", *options.split()], source))

    return build


def hiprtc(source, chip):
    """In a process of its own, which hipRTC ends if it does not know the chip."""
    require(ctypes.util.find_library("amdhip64") and shutil.which("llvm-readelf-14"), "hipRTC, with llvm-readelf-14,")
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "kernel.hsaco")
        _output([sys.executable, __file__, chip.name, code], source)
        notes = _output(["llvm-readelf-14", "--notes", code])
        return _amd_build(notes + _output(["llvm-objdump-14", "-d", f"--mcpu={chip.name}", code]))


def _output(command, text=""):
    result = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def _amd_build(text):
    return Build(int(re.search(r"\.private_segment_fixed_size: +(\d+)", text)[1]), text)


def _run_hiprtc(chip_name, path):
    hip, program, size = ctypes.CDLL(ctypes.util.find_library("amdhip64")), ctypes.c_void_p(), ctypes.c_size_t()
    hip.hiprtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"ckcupy.cu", 0, None, None)
    options = (ctypes.c_char_p * 3)(b"-std=c++17", b"-O3", f"--offload-arch={chip_name}".encode())
    failed = hip.hiprtcCompileProgram(program, len(options), options)
    wanted = "ProgramLog" if failed else "Code"
    hip[f"hiprtcGet{wanted}Size"](program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    hip[f"hiprtcGet{wanted}"](program, content)
    if failed:
        sys.exit(content.value.decode() or "hipRTC failed, with no log")
    Path(path).write_bytes(content.raw)


if __name__ == "__main__":
    _run_hiprtc(*sys.argv[1:])

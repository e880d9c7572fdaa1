"""A program that runs hipRTC once, with no GPU and no CuPy: `LIBRARY OPTION... < source > code object`.

It has a process to itself because hipRTC ends the one that it is in when it does not know the chip.
"""

import ctypes
import sys


def main(library: str, *options: str) -> None:
    hip, program, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()
    hip.hiprtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"ckcupy.cu", 0, None, None)
    failed = hip.hiprtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options))
    )
    wanted = "ProgramLog" if failed else "Code"
    hip[f"hiprtcGet{wanted}Size"](program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    hip[f"hiprtcGet{wanted}"](program, content)
    if failed:
        sys.exit(content.value.decode() or "hipRTC failed, with no log")
    sys.stdout.buffer.write(content.raw)


if __name__ == "__main__":
    main(*sys.argv[1:])

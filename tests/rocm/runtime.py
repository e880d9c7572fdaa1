"""The stand-in runtime's behaviour: memory is the host's, a real hipRTC compiles, and the emulator runs each launch.

It proves CuPy's side and ours, not AMD's loader.
"""

import atexit
import contextlib
import ctypes
import hashlib
import itertools
import re
import struct
import time
import traceback
from ctypes import POINTER, c_char_p, c_float, c_int, c_long, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.runtime.emulator import EmulatedKernel
from ckcupy.runtime.errors import CompileError
from ckcupy.runtime.toolchains import OfflineHiprtc

NAME = "Stand-in Instinct"
FAILED = 1
# By ROCm's major version. The offsets are those of hipDeviceProp_t's fields, and its size.
VERSIONS = {5: 50013601, 7: 70051831}
DEVICE_MEMORY = {5: 1, 7: 2}
OFFSETS = {
    5: {"gcnArchName": 396, "warpSize": 276, "units": 336, "shared": 264, "l2": 340, "size": 792},
    7: {"gcnArchName": 1160, "warpSize": 308, "units": 388, "shared": 296, "l2": 616, "size": 1472},
}
Int, Size, Handle = POINTER(c_int), POINTER(c_size_t), POINTER(c_void_p)


class Runtime:
    """Each method that starts with `hip` is the C function of that name; its annotations are the C types."""

    def __init__(self, library, chip, hiprtc):
        self.chip, self.launched = chip, []
        self._major, self._hiprtc = int(library.rpartition(".")[2]), OfflineHiprtc(chip, hiprtc)
        self._objects, self._numbers, self._memory = {}, itertools.count(0x1000, 16), []
        self._folder = Path(library).parent
        self._library, self._callbacks = ctypes.CDLL(library), []
        for name in dir(self):
            with contextlib.suppress(ValueError):  # this wheel does not call it
                if name.startswith("hip"):
                    self._hook(c_void_p.in_dll(self._library, f"hook_{name}"), getattr(self, name))

    def _hook(self, pointer, method):
        def call(*arguments):
            try:
                return method(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return FAILED

        self._callbacks.append(ctypes.CFUNCTYPE(c_long, *method.__annotations__.values())(call))
        pointer.value = ctypes.cast(self._callbacks[-1], c_void_p).value
        atexit.register(setattr, pointer, "value", None)

    def _keep(self, handle, value):
        handle[0] = next(self._numbers)
        self._objects[handle[0]] = value

    def _source_file(self, code):
        """Where a code object's source is kept, since another process may load the object from the cache."""
        return self._folder / f"{hashlib.sha256(code).hexdigest()}.hip"

    def hipRuntimeGetVersion(self, version: Int):
        version[0] = VERSIONS[self._major]

    hipDriverGetVersion = hipRuntimeGetVersion

    def hipGetErrorName(self):
        return ctypes.cast(c_char_p(b"the stand-in runtime refused"), c_void_p).value

    hipGetErrorString = hiprtcGetErrorString = hipGetErrorName

    def hipGetDevice(self, device: Int):
        device[0] = 0

    def hipGetDeviceCount(self, count: Int):
        count[0] = 1

    def hipCtxGetCurrent(self, context: Handle):
        context[0] = 1

    def hipGetDeviceProperties(self, to: c_void_p):
        at, chip = OFFSETS[self._major], self.chip
        fields = bytearray(NAME.encode().ljust(at["size"], b"\0"))
        struct.pack_into("64s", fields, at["gcnArchName"], f"{chip.name}:sramecc+:xnack-".encode())
        for name, value in {
            "warpSize": chip.lanes,
            "units": chip.compute_units,
            "shared": chip.shared_bytes,
            "l2": 2**20,
        }.items():
            struct.pack_into("i", fields, at[name], value)
        ctypes.memmove(to, bytes(fields), len(fields))

    hipGetDevicePropertiesR0600 = hipGetDeviceProperties

    def hipMemGetInfo(self, free: Size, total: Size):
        free[0] = total[0] = 2**33

    def hipMalloc(self, address: Handle, size: c_size_t):
        self._memory.append(memory := np.full(size + 256, 0xFF, np.uint8))
        address[0] = memory.ctypes.data + -memory.ctypes.data % 256

    hipHostMalloc = hipHostAlloc = hipMalloc

    def hipPointerGetAttributes(self, attributes: Int):
        ctypes.memset(attributes, 0, 32)
        attributes[0] = DEVICE_MEMORY[self._major]

    def hipMemcpy(self, to: c_void_p, source: c_void_p, size: c_size_t):
        ctypes.memmove(to, source, size)

    hipMemcpyAsync = hipMemcpy

    def hipMemsetAsync(self, to: c_void_p, value: c_int, size: c_size_t):
        ctypes.memset(to, value, size)

    def hipStreamCreate(self, handle: Handle):
        self._keep(handle, None)

    hipStreamCreateWithFlags = hipStreamCreateWithPriority = hipEventCreateWithFlags = hipStreamCreate

    def hipStreamIsCapturing(self, stream: c_void_p, status: Int):
        status[0] = 0

    def hipEventRecord(self, event: c_void_p):
        self._objects[event] = time.perf_counter()

    def hipEventElapsedTime(self, milliseconds: POINTER(c_float), start: c_void_p, stop: c_void_p):
        milliseconds[0] = 1000 * (self._objects[stop] - self._objects[start])

    def hiprtcVersion(self, major: Int, minor: Int):
        major[0], minor[0] = 9, 0

    def hiprtcCreateProgram(self, program: Handle, source: c_char_p):
        self._keep(program, {"source": source.decode(), "log": b"\0"})

    def hiprtcDestroyProgram(self):
        pass

    def hiprtcCompileProgram(self, handle: c_void_p, count: c_int, options: POINTER(c_char_p)):
        """ROCm 5.0 builds for the current device, and joins the options with spaces."""
        program, options = self._objects[handle], [option.decode() for option in options[:count]]
        assert not any(" " in option or "arch" in option for option in options), options
        try:
            program["code"] = self._hiprtc.compile(program["source"], options)
        except CompileError as error:
            program["log"] = f"{error}\0".encode()
            return FAILED
        self._source_file(program["code"]).write_text(program["source"])
        return 0

    def hiprtcGetCodeSize(self, program: c_void_p, size: Size):
        size[0] = len(self._objects[program]["code"])

    def hiprtcGetCode(self, program: c_void_p, to: c_void_p):
        ctypes.memmove(to, code := self._objects[program]["code"], len(code))

    def hiprtcGetProgramLogSize(self, program: c_void_p, size: Size):
        size[0] = len(self._objects[program]["log"])

    def hiprtcGetProgramLog(self, program: c_void_p, to: c_void_p):
        ctypes.memmove(to, log := self._objects[program]["log"], len(log))

    def hipModuleLoadData(self, module: Handle, image: c_void_p):
        """The image must be, whole, a code object that hipRTC made. Its header says where its last table ends."""
        table, entry_bytes, entries = struct.unpack_from("<Q10xHH", ctypes.string_at(image, 64), 40)
        self._keep(module, self._source_file(ctypes.string_at(image, table + entry_bytes * entries)).read_text())

    def hipModuleGetFunction(self, function: Handle, module: c_void_p, name: c_char_p):
        source = "#define CK_EMULATOR\n" + self._objects[module]
        names = re.findall(r"^struct (\w+) {\n  static constexpr int M =", source, re.MULTILINE)
        for instruction, own in itertools.product(matrix_instructions(self.chip).values(), names):
            on_chip = instruction.definition(self.chip, own)
            source = source.replace(on_chip, on_chip.replace(instruction.body(), instruction.emulated_body(own)))
        self._keep(function, EmulatedKernel(source, name.decode(), self.chip))

    def hipModuleLaunchKernel(
        self,
        function: c_void_p,
        blocks: c_int,
        grid_y: c_int,
        grid_z: c_int,
        threads: c_int,
        block_y: c_int,
        block_z: c_int,
        dynamic_lds: c_int,
        stream: c_void_p,
        arguments: Handle,
    ):
        assert (grid_y, grid_z, block_y, block_z, dynamic_lds) == (1, 1, 1, 1, 0)
        assert blocks * threads < 2**32
        kernel, ranges = self._objects[function], [(x.ctypes.data, x.ctypes.data + x.size) for x in self._memory]
        kernel.run(c_void_p(arguments[0]), blocks, threads, self.chip.shared_bytes, ranges)
        self.launched.append((kernel.entry, stream))

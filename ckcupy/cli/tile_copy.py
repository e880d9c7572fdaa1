"""The tile copy example."""

import argparse

import numpy as np

from ckcupy.cli.command import Command, Parameter, at_least
from ckcupy.cli.data import poison
from ckcupy.ops.copy import DeviceTileCopy
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, DType
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.timing import StreamConfig

PRECISIONS: dict[str, DType] = {"fp16": F16, "bf16": BF16, "fp32": F32, "fp64": F64, "int8": np.dtype("int8")}
INVALID = 254  # Composable Kernel's exit status


def run(options: argparse.Namespace) -> int:
    target, shape, dtype = current_target(), (options.m, options.n), PRECISIONS[options.prec]
    target.check_size(options.m * options.n)
    with np.errstate(over="ignore"):
        host = np.tile(np.arange(1, options.n + 1).astype(dtype), (options.m, 1))
    source, copy = target.asarray(host), target.asarray(poison(shape, dtype))
    op = DeviceTileCopy(warp_id=options.id)
    warmup, repeat = (0, 1) if target.chip.emulated else (options.warmup, options.repeat)
    milliseconds = op.run(op.make_argument(source, copy), StreamConfig(time_kernel=True, warmup=warmup, repeat=repeat))
    if options.show:
        print(op.distribution())
    print(f"Perf: {milliseconds:.6g} ms, {2 * host.nbytes / 1e6 / milliseconds:.6g} GB/s")
    if not options.v:
        return 0
    is_valid = asnumpy(copy).tobytes() == host.tobytes()
    print(f"valid:{'y' if is_valid else 'n'}")
    return 0 if is_valid else INVALID


EXAMPLES = [
    Command(
        "tile_copy",
        "Copies a matrix through registers and shared memory, with one of two waves. Arguments are written -key=value.",
        [
            Parameter("-m", help="rows (default: 64)", type=at_least(1), default=64),
            Parameter("-n", help="columns (default: 8)", type=at_least(1), default=8),
            Parameter("-id", help="the wave that works, 0 or 1 (default: 0)", default=0),
            Parameter("-v", help="1, the default: verify the copy", choices=(0, 1), default=1),
            Parameter("-prec", help="the type (default: fp16)", type=str, choices=PRECISIONS, default="fp16"),
            Parameter("-warmup", help="launches before the timed ones (default: 50)", type=at_least(0), default=50),
            Parameter("-repeat", help="timed launches (default: 100)", type=at_least(1), default=100),
            Parameter("-show", help="1: print which lane moves which element", choices=(0, 1), default=0),
        ],
        run,
    )
]

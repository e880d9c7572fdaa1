"""The pooling example."""

import argparse
import math

from ckcupy.cli.command import REPEAT, VERIFY, Command, all_or_none, size
from ckcupy.cli.conv import PADDING, PADS
from ckcupy.cli.data import INIT, Filler
from ckcupy.cli.profiler import Job, run_example
from ckcupy.ops.pool import DevicePool2dFwd
from ckcupy.ops.windows import Window, outputs_of
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F16

SIZES = {
    "N": "images",
    "C": "channels",
    "Y": "rows of the window",
    "X": "columns of the window",
    "Hi": "rows of an image",
    "Wi": "columns of an image",
    "Sy": "the stride down",
    "Sx": "the stride across",
}


def run(options: argparse.Namespace) -> int:
    target = current_target()
    all_or_none(options, [*SIZES, *PADS], [2 if target.chip.emulated else 128, 192, 3, 3, 71, 71, 2, 2, 1, 1, 1, 1])
    shape = (options.N, options.Hi, options.Wi, options.C)
    window = (options.Y, options.X)
    stride = (options.Sy, options.Sx)
    padding = (options.LPy, options.RPy), (options.LPx, options.RPx)
    out_shape = options.N, *outputs_of(Window.of(window, stride, 1, padding).dims(shape[1:3])), options.C
    target.check_size(max(math.prod(shape), math.prod(out_shape) * math.prod(window)))
    x, out = target.asarray(Filler(options.init)(shape, F16, (-5.0, 5.0))), target.empty(out_shape, F16)
    argument = DevicePool2dFwd.make_argument(x, out, window, stride=stride, padding=padding)
    job = Job(DevicePool2dFwd, argument, {"in": x}, {"out": out}, names_instance=False)
    return run_example(job, options)


EXAMPLES = [
    Command(
        "pool2d",
        "Maximum pooling of f16 NHWC images. Give the first three arguments, or all. "
        "The defaults are 128 192 3 3 71 71 2 2 1 1 1 1, with fewer images on the emulator.",
        [
            *(VERIFY, INIT, REPEAT),
            *(size(name, help).optional() for name, help in SIZES.items()),
            *(parameter.optional() for parameter in PADDING),
        ],
        run,
    )
]

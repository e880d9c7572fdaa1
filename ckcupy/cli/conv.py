"""ckProfiler's convolutions."""

import argparse
import math
from collections.abc import Sequence
from functools import partial

from ckcupy import epilogues
from ckcupy.cli.command import LOG, REPEAT, VERIFY, Parameter, at_least, code, size
from ckcupy.cli.data import CENTRED, DTYPES, INIT, UNIT, Filler, image_on_device
from ckcupy.cli.profiler import Job, profiler
from ckcupy.formula.binding import Formula
from ckcupy.ops.conv import DeviceConv2dBwdData, DeviceConv2dFwd
from ckcupy.ops.windows import Window, outputs_of
from ckcupy.runtime.current import current_target
from ckcupy.runtime.target import Array

SIZES = {
    "N": "images",
    "K": "filters",
    "C": "channels of the input",
    "Y": "rows of a filter",
    "X": "columns of a filter",
    "Hi": "rows of an input image",
    "Wi": "columns of an input image",
    "Sy": "the stride down",
    "Sx": "the stride across",
    "Dy": "the dilation down",
    "Dx": "the dilation across",
}
PADS = {"LPy": "padding above", "LPx": "padding on the left", "RPy": "padding below", "RPx": "padding on the right"}
PADDING = [Parameter(name, help=help, type=at_least(0)) for name, help in PADS.items()]
PARAMETERS = [
    code("dtype", list(DTYPES)),
    *(code("inL", ["NCHW", "NHWC"]), code("weiL", ["KCYX", "KYXC"]), code("outL", ["NKHW", "NHWK"])),
    *(VERIFY, INIT, LOG, REPEAT),
    *(size(name, help) for name, help in SIZES.items()),
    *PADDING,
]


class _Tensors:
    """A command's tensors. Whatever their layout in memory, they are seen with their channels last."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.dtype = list(DTYPES.values())[options.dtype]
        self._fill = Filler(options.init)
        padding = (options.LPy, options.RPy), (options.LPx, options.RPx)
        self.geometry = {"stride": (options.Sy, options.Sx), "dilation": (options.Dy, options.Dx), "padding": padding}
        window = Window.of((options.Y, options.X), **self.geometry)
        outputs = outputs_of(window.dims((options.Hi, options.Wi)))
        self.shapes = {
            "in": (options.N, options.Hi, options.Wi, options.C),
            "wei": (options.K, options.Y, options.X, options.C),
            "out": (options.N, *outputs, options.K),
            "bias": (1, 1, 1, options.K),
            "residual": (options.N, *outputs, options.K),
        }
        self._is_last = {
            "in": options.inL,
            "wei": options.weiL,
            "bias": 1,
            "out": options.outL,
            "residual": options.outL,
        }
        multiply_adds = math.prod(self.shapes["out"][:3]) * math.prod(self.shapes["wei"])
        current_target().check_size(max(multiply_adds, math.prod(self.shapes["in"])))

    def filled(self, name: str) -> Array:
        values = self._fill(self.shapes[name], self.dtype, CENTRED if name == "wei" else UNIT)
        return image_on_device(values, not self._is_last[name])


def conv_job(
    options: argparse.Namespace,
    formula: Formula | None = None,
    addends: Sequence[str] = (),
    *,
    is_backward: bool = False,
    adds_atomically: bool = False,
) -> Job:
    tensors, operation = _Tensors(options), DeviceConv2dBwdData if is_backward else DeviceConv2dFwd
    source, result = ("out", "in") if is_backward else ("in", "out")
    inputs, out = {name: tensors.filled(name) for name in (source, "wei", *addends)}, tensors.filled(result)
    epilogue = formula(*(inputs[name] for name in addends)) if formula else None
    argument = operation.make_argument(
        inputs[source], inputs["wei"], out, **tensors.geometry, epilogue=epilogue, accumulate=adds_atomically
    )
    instances = [op.retuned(strategy="atomic") for op in DeviceConv2dFwd.instances() if adds_atomically and op.waves]
    return Job(operation, argument, inputs, {result: out}, instances=instances)


PROFILERS = [
    profiler(name, f"profile {summary}", PARAMETERS, job)
    for name, summary, job in (
        ("conv_fwd", "out = conv(in, wei)", conv_job),
        (
            "conv_fwd_bias_relu",
            "out = relu(conv(in, wei) + bias)",
            partial(conv_job, formula=epilogues.bias_relu, addends=["bias"]),
        ),
        (
            "conv_fwd_bias_relu_add",
            "out = relu(conv(in, wei) + bias) + residual",
            partial(conv_job, formula=epilogues.bias_relu_add, addends=["bias", "residual"]),
        ),
        (
            "conv_fwd_bias_relu_atomic_add",
            "out += relu(conv(in, wei) + bias), with atomics",
            partial(conv_job, formula=epilogues.bias_relu, addends=["bias"], adds_atomically=True),
        ),
        (
            "conv_bwd",
            "the gradient of a convolution's input; sizes are the forward ones",
            partial(conv_job, is_backward=True),
        ),
    )
]

"""Today's ckProfiler's convolutions: in groups, with one to three spatial axes, and in all three directions."""

import argparse
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ckcupy.cli.command import LOG, TIME, VERIFY, Parameter, UsageError, at_least, code, known_code, size
from ckcupy.cli.data import CENTRED, DTYPES, INIT, UNIT, Filler, image_on_device
from ckcupy.cli.gemm import SEARCHED_K_BATCHES, split_instances
from ckcupy.cli.profiler import CHOOSING, Job, profiler
from ckcupy.ops.conv import DeviceConvBwdData, DeviceConvBwdWeight, DeviceConvFwd
from ckcupy.ops.windows import Window, outputs_of
from ckcupy.runtime.current import current_target
from ckcupy.runtime.dtypes import F32, DType
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape

PER_AXIS = "filter", "input", "stride", "dilation", "left pad", "right pad"
WIDE_WEIGHTS = "bf16 with f32 weights"


class Layout(NamedTuple):
    name: str
    images_first: bool  # whether the channels come before the pixels in memory
    filters_first: bool


LAYOUTS = [
    Layout("GNHWC and GKYXC", False, False),
    Layout("NHWGC and GKYXC", False, False),
    Layout("NGCHW and GKYXC", True, False),
    Layout("NGCHW and GKCYX", True, True),
]
WEIGHT_LAYOUTS = [Layout("GNCHW and GKCYX", True, True), *LAYOUTS]
DATA_DTYPES = dict(enumerate(list(DTYPES)[:3]))
WEIGHT_DTYPES = {0: "f32", 1: "f16", 2: WIDE_WEIGHTS, 4: "int8", 5: "bf16"}


class _Tensors:
    """A command's tensors, which are seen with their channels last. The groups are part of the channels."""

    def __init__(self, options: argparse.Namespace, layout: Layout, dtype: DType) -> None:
        rank, groups, self._dtype, self._fill = options.ndim, options.G, dtype, Filler(options.init)
        if len(options.sizes) != len(PER_AXIS) * rank:
            raise UsageError(
                f"ndim is {rank}, and {len(options.sizes)} sizes follow C; give {rank} each for {', '.join(PER_AXIS)}"
            )
        taps, pixels, stride, dilation, *pads = map(tuple, np.reshape(options.sizes, (-1, rank)).tolist())
        geometry = {"stride": stride, "dilation": dilation, "padding": tuple(zip(*pads, strict=True))}
        outputs = outputs_of(Window.of(taps, **geometry).dims(pixels))
        self.keywords: dict[str, Any] = {**geometry, "groups": groups}
        self._arrays: dict[str, tuple[Shape, bool]] = {
            "in": ((options.N, *pixels, groups * options.C), layout.images_first),
            "wei": ((groups * options.K, *taps, options.C), layout.filters_first),
            "out": ((options.N, *outputs, groups * options.K), layout.images_first),
        }
        work = options.N * math.prod(outputs) * math.prod(self._arrays["wei"][0])
        current_target().check_size(max(work, math.prod(self._arrays["in"][0])))
        if layout.name.startswith("G") and min(groups, options.N) > 1:
            print(
                f"The groups of {layout.name.split()[0]} are timed inside the images, as ckcupy's functions take them."
            )

    def filled(self, name: str, dtype: DType | None = None) -> Array:
        shape, is_first = self._arrays[name]
        return image_on_device(self._fill(shape, dtype or self._dtype, CENTRED if name == "wei" else UNIT), is_first)

    def job(self, operation: Any, given: Sequence[str], result: dict[str, Array], k_batches: Sequence[int] = ()) -> Job:
        inputs = {name: self.filled(name) for name in given}
        argument = operation.make_argument(*inputs.values(), *result.values(), **self.keywords)
        return Job(operation, argument, inputs, result, instances=split_instances(operation, k_batches))


def forward_job(options: argparse.Namespace) -> Job:
    tensors = _Tensors(options, LAYOUTS[options.layout], list(DTYPES.values())[options.dtype])
    return tensors.job(DeviceConvFwd, ["in", "wei"], {"out": tensors.filled("out")})


def data_job(options: argparse.Namespace) -> Job:
    tensors = _Tensors(options, LAYOUTS[options.layout], DTYPES[DATA_DTYPES[options.dtype]])
    return tensors.job(DeviceConvBwdData, ["out", "wei"], {"in": tensors.filled("in")}, options.splitK)


def weight_job(options: argparse.Namespace) -> Job:
    name = WEIGHT_DTYPES[options.dtype]
    tensors = _Tensors(options, WEIGHT_LAYOUTS[options.layout], DTYPES[name.split()[0]])
    result = tensors.filled("wei", F32 if name == WIDE_WEIGHTS else None)
    return tensors.job(DeviceConvBwdWeight, ["in", "out"], {"wei": result}, options.splitK)


def split_k(text: str) -> Sequence[int]:
    """Returns the numbers of parts to try. With none, each instance splits K as the cost model chooses."""
    return SEARCHED_K_BATCHES if text == "all" else [parts] if (parts := int(text)) > 0 else []


def _layout(layouts: Sequence[Layout]) -> Parameter:
    return code("layout", [layout.name for layout in layouts])


PROBLEM = [
    *(VERIFY, INIT, LOG, TIME),
    Parameter("ndim", help="the spatial axes", choices=range(1, 4), metavar="ndim"),
    *(size("G", "groups"), size("N", "images"), size("K", "filters of a group"), size("C", "channels of a group")),
    Parameter("sizes", help=f"ndim values each for {', '.join(PER_AXIS)}", type=at_least(0), nargs="+"),
]
SPLIT_K = Parameter("splitK", help="parts into which K is split; 0 or -1: automatic; all: try several", type=split_k)
FP8_MIXES = {4: "f8", 5: "bf8", 6: "f8 x bf8", 7: "bf8 x f8", 8: "TF32"}
PROFILERS = [
    profiler(
        "grouped_conv_fwd",
        "profile out = conv(in, wei), in groups and in 1 to 3 dimensions",
        [
            known_code("dtype", dict(enumerate(DTYPES)), FP8_MIXES),
            _layout(LAYOUTS),
            code("index", ["32 bits", "64 bits; either way, the sizes decide"]),
            *PROBLEM,
            *CHOOSING,
        ],
        forward_job,
    ),
    profiler(
        "grouped_conv_bwd_data",
        "profile the gradient of that convolution's input",
        [known_code("dtype", DATA_DTYPES, {3: "TF32"}), _layout(LAYOUTS), *PROBLEM, SPLIT_K, *CHOOSING],
        data_job,
    ),
    profiler(
        "grouped_conv_bwd_weight",
        "profile the gradient of that convolution's weights",
        [
            known_code("dtype", WEIGHT_DTYPES, {3: "f16 computed in f8", 6: "TF32"}),
            _layout(WEIGHT_LAYOUTS),
            *PROBLEM,
            SPLIT_K,
            *CHOOSING,
        ],
        weight_job,
    ),
]

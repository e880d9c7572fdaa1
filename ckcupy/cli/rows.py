"""The profiler's softmax and norms, which take `reduce`'s flags."""

import argparse
from functools import partial
from typing import Any

import numpy as np

from ckcupy import epilogues
from ckcupy.cli.command import UsageError
from ckcupy.cli.profiler import Job, profiler
from ckcupy.cli.reduce import FLAGS, integer_range, read_flags
from ckcupy.ops.norm import DeviceNormalization, DeviceSoftmax
from ckcupy.runtime.current import current_target

AFFINE = {"softmax": [], "layer_norm": ["weight", "bias"], "rms_norm": ["weight"]}


def rows_job(op: str, options: argparse.Namespace) -> Job:
    target, shape, axes = current_target(), tuple(options.lengths), sorted(options.axes)
    (dtype, widen), (alpha, beta) = read_flags(options), options.scales
    if options.op or options.indices:
        raise UsageError(f"-O and -I choose among reductions, and mean nothing to {op}; leave them out")
    fill = partial(np.random.default_rng(0).integers, *integer_range(options.init), dtype=np.int8)
    host = {
        "in": fill(shape).astype(dtype),
        **{name: fill([shape[axis] for axis in axes]).astype(dtype) for name in AFFINE[op]},
    }
    inputs, out = {name: target.asarray(x) for name, x in host.items()}, target.asarray(fill(shape).astype(dtype))
    common = {
        "axis": axes,
        "pre": widen,
        "epilogue": None if (alpha, beta) == (1, 0) else epilogues.bilinear(out, alpha, beta),
    }
    x, *affine = inputs.values()
    operation: Any = DeviceNormalization if affine else DeviceSoftmax
    argument = operation.make_argument(x, out, *affine, **common, **({"op": op} if affine else {}))

    return Job(operation, argument, inputs, {"out": out}, shows_flop=False)


PROFILERS = [
    profiler(op, f"profile out = alpha * {op}(in) + beta * out, over any axes", FLAGS, partial(rows_job, op))
    for op in AFFINE
]

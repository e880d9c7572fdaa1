"""Draws a tuning. Only this module needs matplotlib."""

import functools
from typing import Any

import numpy as np

from ckcupy.functions.copies import copyto
from ckcupy.functions.matmul import matmul
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.current import asarray, emulate_if
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.timing import StreamConfig, time
from ckcupy.tuning.result import Tuning

try:
    from matplotlib import pyplot
except ImportError as error:
    raise ImportError("plots need matplotlib; install it, or ckcupy's `plot` extra") from error

BEST, OTHERS = "#c0392b", "#7f9db9"
SLOWEST_SHOWN = 4  # times the best; longer bars run off the plot


def figure(tuning: Tuning) -> Any:
    timed = [each for each in tuning.measurements if each.is_usable]
    colours = [BEST if each.instance == tuning.best else OTHERS for each in timed]
    whole, (bars, roofline) = pyplot.subplots(1, 2, figsize=(13, max(4, 1.2 + 0.22 * len(timed))), layout="constrained")
    whole.suptitle(tuning.title)

    bars.barh(
        [each.instance.removeprefix("Device") for each in timed], [each.milliseconds for each in timed], color=colours
    )
    longest = min(timed[-1].milliseconds, SLOWEST_SHOWN * timed[0].milliseconds)
    bars.set(xlabel="milliseconds", xlim=(0, 1.05 * longest), ylim=(len(timed) - 0.5, -0.5))
    bars.tick_params(axis="y", labelsize=8)

    tflops, tb_per_s = _ceilings(tuning.chip, tuning.element)
    intensity, ridge = 1000 * timed[0].tflops / timed[0].gb_per_s, tflops / tb_per_s
    across = np.array([min(intensity, ridge) / 10, ridge, max(intensity, ridge) * 10])
    label = f"a large copy, {1000 * tb_per_s:.3g} GB/s, and a large product, {tflops:.3g} TFlops"
    roofline.loglog(across, np.minimum(tflops, across * tb_per_s), color="black", label=label)
    roofline.scatter([intensity] * len(timed), [each.tflops for each in timed[::-1]], color=colours[::-1], zorder=3)
    roofline.set(xlabel="operations per byte", ylabel="TFlops")
    roofline.legend(loc="lower right", fontsize=8)
    return whole


@functools.cache
def _ceilings(chip: Chip, element: DType) -> tuple[float, float]:
    """Measures the TFlops of a large product of that type, and the TB/s of a large copy."""
    side, size = (128, 2**18) if chip.emulated else (4096, 2**28)
    config = StreamConfig(warmup=1, repeat=1 if chip.emulated else 10)
    with emulate_if(chip.name if chip.emulated else None):
        a = asarray(np.random.default_rng(0).uniform(-2, 2, (side, side)).astype(np.float32).astype(element))
        halves = asarray(np.zeros((2, size), np.uint8))
        multiplying, copying = time(matmul, a, a.T, config=config), time(copyto, halves[0], halves[1], config=config)
    return 2 * side**3 / multiplying / 1e9, 2 * size / copying / 1e9

"""The ResNet-50 example as a module, and seeded random weights for it, under timm's names."""

import runpy
from types import SimpleNamespace

import numpy as np

from tests.support import ROOT

EXAMPLE = ROOT / "docs/examples/resnet50.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def random_weights(width=64):
    random, weights = np.random.default_rng(0), {}

    def add(conv, norm, filters, channels, taps, gain=1.0):
        weights[f"{conv}.weight"] = (
            random.standard_normal((filters, channels, taps, taps), "f4") * (2 / channels) ** 0.5 / taps
        )
        for part, middle in (("weight", gain), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{norm}.{part}"] = (middle + 0.1 * random.uniform(-1, 1, filters)).astype("f4")

    add("conv1", "bn1", channels := width, 3, 7)
    for stage, count in enumerate(example.BLOCKS):
        for name, narrow in ((f"layer{stage + 1}.{block}", width << stage) for block in range(count)):
            add(f"{name}.conv1", f"{name}.bn1", narrow, channels, 1)
            add(f"{name}.conv2", f"{name}.bn2", narrow, narrow, 3)
            add(f"{name}.conv3", f"{name}.bn3", 4 * narrow, narrow, 1, gain=0.25)
            if name.endswith(".0"):
                add(f"{name}.downsample.0", f"{name}.downsample.1", 4 * narrow, channels, 1)
            channels = 4 * narrow
    weights["fc.weight"] = random.standard_normal((1000, channels), "f4") / channels**0.5
    weights["fc.bias"] = random.standard_normal(1000, "f4")
    return weights

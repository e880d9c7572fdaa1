"""Draws the README's chart of speed-ups from pytest-benchmark's JSON. It needs no GPU."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

# How a benchmark's name starts, and its label. The last is among those that do worst.
CASES = {
    "add_add_fastgelu[3840": "product + 2 adds + GELU, 3840×4096×4096",
    "add_add_fastgelu[16384": "product + 2 adds + GELU, 16384×4096×512",
    "product[4095": "product, 4095×4097×4093",
    "product[8192x32": "8,192 products of 32×32×32",
    "product[3840x4096x4096-i1": "int8 product, 3840×4096×4096",
    "whole_resnet": "ResNet-50, 128 images",
    "layer[128x3x224x64x7x2x1-backward": "its first layer, backward",
    "reduction[vector_norm": "2-norm of 64×320×80×4×128",
    "reduction[argmax-f2": "argmax of 4096×50257",
    "permutation[512x224": "NHWC to NCHW, 512×224×224×3",
    "product[256x256": "product, 256×256×65536",
    "product[1024x": "product, 1024×1024×1024",
}
FASTER, SLOWER = "#2f7d5b", "#c0392b"


def draw(results, path):
    found = [next(x["extra_info"] for x in results if x["name"].startswith(f"test_{start}")) for start in CASES]
    ratios = [x["ratio"] for x in found]
    peers = [min((time, name) for name, time in x["microseconds"].items() if name != "ckcupy")[1] for x in found]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ckcupy"})
    figure, axes = pyplot.subplots(figsize=(9, 4), layout="constrained")
    bars = axes.barh(list(CASES.values()), ratios, color=[FASTER if ratio >= 1 else SLOWER for ratio in ratios])
    labels = [f"{ratio:.2f}× {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
    axes.bar_label(bars, labels, padding=4, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set(xlim=(0, 1.25 * max(ratios)), xlabel=f"the fastest peer's time ÷ ckcupy's, on {found[0]['card']}")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="from --benchmark-json")
    parser.add_argument("chart", type=Path, help="the picture to write")
    options = parser.parse_args()
    draw(json.loads(options.results.read_bytes())["benchmarks"], options.chart)

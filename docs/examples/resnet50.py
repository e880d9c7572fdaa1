"""Classifies an image with ResNet-50, in CuPy and ckcupy alone.

    pip install pillow safetensors huggingface_hub
    python resnet50.py photo.jpg [--weights FOLDER]

Batch normalisation is folded into the filters, and every bias, residual and ReLU is fused into its convolution, so the
network is 56 calls. The weights are timm's, from https://huggingface.co/timm/resnet50.a1_in1k (Apache 2.0).
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ckcupy as ck
from ckcupy.epilogues import bias, bias_add_relu, bias_relu

MODEL = "timm/resnet50.a1_in1k"
BLOCKS = 3, 4, 6, 3
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZE, CROP = 224, 0.95


class Layer(NamedTuple):
    """A convolution, with the batch normalisation that follows it."""

    filters: Any
    shift: Any
    stride: int

    @classmethod
    def of(cls, weights: Mapping[str, Any], conv: str, norm: str, stride: int = 1) -> "Layer":
        gamma, beta, mean, variance = (
            weights[f"{norm}.{part}"].astype(np.float64) for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-5)
        filters = weights[f"{conv}.weight"].transpose(0, 2, 3, 1) * scale[:, None, None, None]
        return cls(
            ck.asarray(filters.astype(np.float16, order="C")), ck.asarray(beta - mean * scale, np.float32), stride
        )

    def __call__(self, x: Any, formula: Any, *residual: Any) -> Any:
        padding = self.filters.shape[1] // 2
        return ck.conv2d(x, self.filters, stride=self.stride, padding=padding, epilogue=formula(self.shift, *residual))


class Bottleneck:
    def __init__(self, weights: Mapping[str, Any], name: str, stride: int) -> None:
        self.narrow, self.middle, self.widen = (
            Layer.of(weights, f"{name}.conv{i}", f"{name}.bn{i}", stride if i == 2 else 1) for i in (1, 2, 3)
        )
        projects = f"{name}.downsample.0.weight" in weights
        self.shortcut = Layer.of(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride) if projects else None

    def __call__(self, x: Any) -> Any:
        residual = self.shortcut(x, bias) if self.shortcut else x
        return self.widen(self.middle(self.narrow(x, bias_relu), bias_relu), bias_add_relu, residual)


class ResNet50:
    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.stem = Layer.of(weights, "conv1", "bn1", stride=2)
        self.blocks = [
            Bottleneck(weights, f"layer{stage}.{block}", stride=2 if block == 0 and stage > 1 else 1)
            for stage, count in enumerate(BLOCKS, 1)
            for block in range(count)
        ]
        self.classes, self.shift = ck.asarray(weights["fc.weight"], np.float16), ck.asarray(weights["fc.bias"])

    def __call__(self, images: Any) -> Any:
        """The logits of float16 NHWC images."""
        x = ck.max_pool2d(self.stem(images, bias_relu), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return ck.matmul(ck.mean(x, axis=(1, 2)), self.classes.T, epilogue=bias(self.shift), dtype=np.float32)


def read_weights(folder: Path | None) -> Mapping[str, Any]:
    from safetensors.numpy import load_file

    if folder is not None:
        return load_file(folder / "model.safetensors")
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def read_image(path: Path) -> Any:
    """The middle of the picture, as the network was trained to see it."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    side = round(SIZE / CROP)
    square, margin = ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC), (side - SIZE) // 2
    pixels = np.asarray(square)[margin : margin + SIZE, margin : margin + SIZE]
    return ck.asarray((pixels[None] / 255 - MEAN) / SPREAD, np.float16)


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints an image's five likeliest ImageNet classes.")
    parser.add_argument("image", type=Path)
    parser.add_argument("--weights", type=Path, help=f"a folder with model.safetensors (default: download {MODEL})")
    parser.add_argument("--labels", type=Path, help="a file with the 1,000 classes' names, one on each line")
    options = parser.parse_args()
    try:
        image, weights = read_image(options.image), read_weights(options.weights)
        labels = options.labels.read_text(encoding="utf-8-sig").splitlines() if options.labels else []
    except (OSError, UnicodeError, ck.SetupError) as error:
        parser.error(str(error))
    [chances] = ck.asnumpy(ck.softmax(ResNet50(weights)(image)))
    for number in np.argsort(-chances)[:5]:
        print(f"{chances[number]:6.1%}  class {number}", *labels[number : number + 1])


if __name__ == "__main__":
    main()

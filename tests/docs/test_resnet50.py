import numpy as np
import pytest

import ckcupy as ck
from ckcupy import reference
from tests.resnet import EXAMPLE, example, random_weights
from tests.support import finish, sample, start_python


def in_float64(weights, x):
    """With nothing folded or fused."""

    def layer(x, conv, norm, stride=1):
        w = weights[f"{conv}.weight"].transpose(0, 2, 3, 1)
        y = reference.conv.Convolution((stride, stride), [[w.shape[1] // 2] * 2] * 2).forward(x, w, "f8").value
        y = (y - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return y * weights[f"{norm}.weight"] + weights[f"{norm}.bias"]

    x = reference.reduce.pool(layer(x, "conv1", "bn1", 2).clip(0), "max", "f8", (3, 3), (2, 2), [(1, 1)] * 2).value
    for name in [key.removesuffix(".conv2.weight") for key in weights if key.endswith(".conv2.weight")]:
        stride = 2 if name.endswith(".0") and name != "layer1.0" else 1
        y = layer(layer(x, f"{name}.conv1", f"{name}.bn1").clip(0), f"{name}.conv2", f"{name}.bn2", stride).clip(0)
        x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride) if name.endswith(".0") else x
        x = (x + layer(y, f"{name}.conv3", f"{name}.bn3")).clip(0)
    return x.mean((1, 2)) @ weights["fc.weight"].T + weights["fc.bias"]


def test_a_narrow_network_classifies_a_file_as_float64_does(either, tmp_path):
    image, safetensors = pytest.importorskip("PIL.Image"), pytest.importorskip("safetensors.numpy")
    weights = random_weights(width=8)
    safetensors.save_file(weights, tmp_path / "model.safetensors")
    image.fromarray(sample((30, 40), "u1")).save(path := tmp_path / "grey.png")
    x = example.read_image(path)
    logits, expected = ck.asnumpy(example.ResNet50(weights)(x)), in_float64(weights, ck.asnumpy(x))
    assert np.linalg.norm(logits - expected) < 3e-3 * np.linalg.norm(expected)

    lines = finish(start_python(EXAMPLE, path, "--weights", tmp_path))[0].splitlines()
    assert len(lines) == 5
    assert lines[0].endswith(f"class {expected.argmax()}")
    assert "cannot identify image" in finish(start_python(EXAMPLE, EXAMPLE, "--weights", tmp_path), status=2)[1]

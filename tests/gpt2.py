"""The GPT-2 example, and random weights for it."""

import runpy

import numpy as np

from tests.support import ROOT

GPT2 = runpy.run_path(str(ROOT / "docs/examples/gpt2.py"))["GPT2"]


def random_weights(layers, width, vocabulary, positions):
    """Returns float16 weights, under the names that the public ones have."""
    random = np.random.default_rng(0)

    def normal(scale, *shape):
        return scale * random.standard_normal(shape, np.float32)

    weights = {"wte.weight": normal(0.1, vocabulary, width), "wpe.weight": normal(0.1, positions, width)}
    products = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for name in "ln_f", *(f"h.{layer}.ln_{norm}" for layer in range(layers) for norm in (1, 2)):
        weights |= {f"{name}.weight": 1 + normal(0.1, width), f"{name}.bias": normal(0.1, width)}
    for layer in range(layers):
        for name, (rows, columns) in products.items():
            weights[f"h.{layer}.{name}.weight"] = normal((rows * width) ** -0.5, rows * width, columns * width)
            weights[f"h.{layer}.{name}.bias"] = normal(0.1, columns * width)
    return {name: x.astype(np.float16) for name, x in weights.items()}


def exact_logits(weights, tokens, xp=np):
    """Returns the logits that follow one text, in float64, with no cache."""
    w, count = {name: xp.asarray(x).astype("f8") for name, x in weights.items()}, len(tokens)

    def norm(x, name):
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt(x.var(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][tokens] + w["wpe.weight"][:count]
    for layer in (f"h.{number}" for number in range(sum(name.endswith("ln_1.bias") for name in w))):
        q, k, v = (
            dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn").reshape(count, 3, -1, 64).transpose(1, 2, 0, 3)
        )
        attention = xp.tril(xp.exp(q @ k.swapaxes(1, 2) / 8))
        attended = (attention / attention.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1)
        x = x + dense(attended, f"{layer}.attn.c_proj")
        up = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
        x = x + dense(up / 2 * (1 + xp.tanh((2 / np.pi) ** 0.5 * (up + 0.044715 * up**3))), f"{layer}.mlp.c_proj")
    return norm(x[-1], "ln_f") @ w["wte.weight"].T

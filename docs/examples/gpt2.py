"""Continues a text with GPT-2 small, in float16, with a cache of keys and values.

    pip install huggingface_hub safetensors "tokenizers>=1"
    python gpt2.py "The capital of France is"

A layer is seven kernels. Its biases, its activation and its residual additions are the epilogues of its products.
Five of the kernels are one fused function, which costs the host far less than five calls do.
"""

import argparse
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import ckcupy as ck
from ckcupy.epilogues import bias

MODEL, HEAD_SIZE = "openai-community/gpt2", 64


@ck.fuse
def attend_and_feed_forward(x: Any, q: Any, k: Any, v: Any, lengths: Any, *weights: Any) -> Any:
    mix, mix_bias, gain, shift, up, up_bias, down, down_bias = weights
    attended = ck.attention(q, k, v, causal=True, key_lengths=lengths).swapaxes(1, 2).reshape(x.shape)
    x = attended @ mix + mix_bias + x
    hidden = ck.activations.fast_gelu(ck.layer_norm(x, gain, shift) @ up + up_bias)
    return hidden @ down + down_bias + x


class Layer:
    def __init__(self, weights: Mapping[str, Any], prefix: str, cache: Any) -> None:
        names = "ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"
        self.norm, self.qkv, *others = (pair(weights, prefix + x) for x in names)
        self.other_weights, self.cache = sum(others, ()), cache
        self.q, self.k, self.v = cache.reshape(*cache.shape[:2], 3, -1, HEAD_SIZE).transpose(2, 0, 3, 1, 4)

    def __call__(self, x: Any, new: slice, lengths: Any) -> Any:
        """`x` holds the `new` positions, whose queries, keys and values go straight into the cache."""
        ck.matmul(ck.layer_norm(x, *self.norm), self.qkv[0], self.cache[:, new], epilogue=bias(self.qkv[1]))
        return attend_and_feed_forward(x, self.q[:, :, new], self.k, self.v, lengths, *self.other_weights)


class GPT2:
    def __init__(self, weights: Mapping[str, Any], batch: int, capacity: int) -> None:
        self.tokens, self.positions = (ck.asarray(weights[f"{x}.weight"], np.float16) for x in ("wte", "wpe"))
        shape = batch, capacity, 3 * self.tokens.shape[1]
        self.layers = [Layer(weights, prefix, np.empty_like(self.tokens, shape=shape)) for prefix in prefixes(weights)]
        self.norm = pair(weights, "ln_f")
        self.lengths = ck.asarray(np.zeros(batch, np.int32))

    def __call__(self, tokens: Any, start: int) -> Any:
        """Takes each text's tokens from position `start` on, and returns the logits of the one that follows them."""
        new = slice(start, start + tokens.shape[1])
        self.lengths.fill(new.stop)
        x = self.tokens.take(tokens, axis=0) + self.positions[new]
        for layer in self.layers:
            x = layer(x, new, self.lengths)
        return ck.matmul(ck.layer_norm(x[:, -1], *self.norm), self.tokens.T, dtype=np.float32)

    def generate(self, tokens: Any, steps: int, start: int = 0) -> Iterator[Any]:
        """Yields each text's likeliest next token, so many times."""
        for _ in range(steps):
            start, tokens = start + tokens.shape[1], ck.argmax(self(tokens, start), axis=1, keepdims=True)
            yield tokens


def pair(weights: Mapping[str, Any], name: str) -> tuple[Any, Any]:
    return ck.asarray(weights[f"{name}.weight"], np.float16), ck.asarray(weights[f"{name}.bias"], np.float16)


def prefixes(weights: Mapping[str, Any]) -> list[str]:
    """Returns the text with which the names of each layer's weights begin."""
    return [f"h.{number}." for number in range(sum(name.endswith("ln_1.bias") for name in weights))]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues a text with the likeliest tokens.")
    parser.add_argument("text")
    parser.add_argument("--steps", type=int, default=32, help="the number of tokens to add (default: 32)")
    options = parser.parse_args()
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_pretrained(MODEL).compile()
    prompt, capacity = tokenizer.encode(options.text).ids, len(weights["wpe.weight"])
    if not 0 < len(prompt) <= capacity - options.steps:
        parser.error(f"the text has {len(prompt)} tokens; it needs at least 1, and at most {capacity} with the steps")
    added = GPT2(weights, 1, capacity).generate(ck.asarray([prompt]), options.steps)
    print(tokenizer.decode(prompt + [token.item() for token in added]))


if __name__ == "__main__":
    main()

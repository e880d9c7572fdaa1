"""Attention against each of PyTorch's back ends, and against compiled FlexAttention, whose block mask is made once."""

from typing import NamedTuple

import cupy
import numpy as np
import pytest

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16, F32
from tests.benchmarks.data import normal
from tests.benchmarks.peers import HAS_TORCH, as_float64, on_cupy, on_torch, torch_module
from tests.benchmarks.racing import rotation

pytestmark = pytest.mark.skipif(not HAS_TORCH, reason="PyTorch is the peer")

CAP = 50
BACK_ENDS = {"cuDNN": "CUDNN_ATTENTION", "FlashAttention": "FLASH_ATTENTION", "memory-efficient": "EFFICIENT_ATTENTION"}


def softcap(s):
    return CAP * np.tanh(s / CAP)


class Case(NamedTuple):
    sizes: tuple  # the batch, the query heads, the key heads, the queries, the keys, and the head size
    bar: float
    causal: bool = False
    window: int | None = None  # keys, with the query's own
    score: str | None = None
    dtype: object = BF16

    def inputs(self):
        batch, heads, key_heads, queries, keys, size = self.sizes
        shapes = (batch, heads, queries, size), *[(batch, key_heads, keys, size)] * 2
        return tuple(normal(shape, self.dtype) for shape in shapes)

    def slopes(self):
        return 2 ** (-8 * cupy.arange(1, self.sizes[1] + 1, dtype="f4") / self.sizes[1])

    def in_ckcupy(self, **options):
        alibi = ck.epilogues.alibi(self.slopes()[:, None, None], ck.index(-2), ck.index(-1))
        formulas = {"softcap": softcap, "alibi": alibi}
        options |= {"causal": self.causal, "window": self.window and (self.window - 1, None)}
        return lambda *qkv: ck.attention(*qkv, score=formulas.get(self.score), **options)

    def is_seen(self, i, j):
        return (j <= i) & (i - j < self.window) if self.window else j <= i

    def exact(self, q, k, v):
        """Returns the result in float64, which it computes one head at a time."""
        (q, k, v), group, slopes = map(as_float64, (q, k, v)), self.sizes[1] // self.sizes[2], self.slopes()
        i, j, result = cupy.arange(q.shape[2])[:, None], cupy.arange(k.shape[2]), cupy.empty_like(q)
        for head in range(q.shape[1]):
            s = q[:, head] @ k[:, head // group].swapaxes(1, 2) / q.shape[3] ** 0.5
            s = softcap(s) if self.score == "softcap" else s + slopes[head] * (j - i) if self.score else s
            weights = cupy.exp(cupy.where(self.is_seen(i, j), s, -np.inf) if self.causal else s)
            result[:, head] = weights @ v[:, head // group] / weights.sum(-1, keepdims=True)
        return result

    def back_ends(self, sets):
        """Returns those of PyTorch's kernels that take the case."""

        def peer(name):
            def call(torch, q, k, v):
                with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, name)):
                    options = {"is_causal": self.causal, "enable_gqa": q.shape[1] != k.shape[1]}
                    return torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)

            try:
                (contender := on_torch(call, sets)).calls[0]()
            except RuntimeError:
                return None
            return contender

        return {} if self.score else {title: peer(name) for title, name in BACK_ENDS.items()}

    def flex(self, sets):
        """Its softcap has the same approximate tanh as ckcupy's."""
        from torch.nn.attention import flex_attention as flex

        from tests.benchmarks.torch_tanh import approximate_tanh

        slopes, (queries, keys) = torch_module().from_dlpack(self.slopes()), self.sizes[3:5]
        mask = self.causal and flex.create_block_mask(lambda b, h, i, j: self.is_seen(i, j), None, None, queries, keys)
        formulas = {
            "softcap": lambda s, b, h, i, j: CAP * approximate_tanh(s / CAP),
            "alibi": lambda s, b, h, i, j: s + slopes[h] * (j - i),
        }
        formula, block_mask = formulas.get(self.score), mask or None
        return on_torch(
            lambda _, *qkv: flex.flex_attention(*qkv, formula, block_mask, enable_gqa=True), sets, compiled=True
        )


LONG, GROUPED = (4, 32, 32, 4096, 4096, 128), (2, 32, 8, 8192, 8192, 128)
CASES = {
    "plain": Case(LONG, 0.95),
    "causal": Case(LONG, 0.95, causal=True),
    "grouped": Case(GROUPED, 0.95, causal=True),
    "size_64": Case((16, 16, 16, 1024, 1024, 64), 0.85),
    "short": Case((64, 12, 12, 197, 197, 64), 0.85),
    "size_256": Case((4, 16, 16, 4096, 4096, 256), 0.85),
    "softcap": Case(GROUPED, 2.5, causal=True, window=1024, score="softcap"),
    "alibi": Case(LONG, 1.3, causal=True, score="alibi"),
    "decoding_32": Case((32, 32, 8, 1, 8192, 128), 0.95),
    "decoding_1": Case((1, 32, 8, 1, 32768, 128), 0.95),
    "float32": Case((4, 8, 8, 2048, 2048, 64), 1.2, dtype=F32),
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # by which a back end says why it declines
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_attention(race, case):
    sets = rotation(case.inputs)
    peers = {**case.back_ends(sets), "FlexAttention": case.flex(sets)}
    race(on_cupy(case.in_ckcupy(), sets), peers, expected=case.exact(*sets[0]), bar=case.bar)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_portable_attention(race):
    """PyTorch's FlashAttention uses mma.sync too."""
    sets = rotation((case := CASES["plain"]).inputs)
    ours = on_cupy(case.in_ckcupy(instance="DeviceAttention_mma_128x64_stages2_waves4"), sets)
    race(ours, {"FlashAttention": case.back_ends(sets)["FlashAttention"]}, expected=case.exact(*sets[0]), bar=0.85)

import numpy as np

import ckcupy as ck
from tests.gpt2 import GPT2, exact_logits, random_weights

WEIGHTS = random_weights(layers=2, width=128, vocabulary=50, positions=32)
TEXTS = np.random.default_rng(1).integers(0, 50, (2, 22))


def test_a_prefill_and_steps_give_what_float64_does_with_no_cache(both_kernels):
    model = GPT2(WEIGHTS, 2, 32)
    for cache in (layer.cache for layer in model.layers):
        cache.fill(np.nan)
    for start, stop in (0, 20), (20, 21), (21, 22):
        logits = ck.asnumpy(model(ck.asarray(TEXTS[:, start:stop]), start))
        np.testing.assert_allclose(logits, [exact_logits(WEIGHTS, text[:stop]) for text in TEXTS], atol=0.01)


def test_each_token_follows_from_those_before(either):
    texts = TEXTS[:, :20]
    for tokens in map(ck.asnumpy, GPT2(WEIGHTS, 2, 32).generate(ck.asarray(texts), 3)):
        assert tokens.tolist() == [[exact_logits(WEIGHTS, text).argmax()] for text in texts]
        texts = np.hstack([texts, tokens])

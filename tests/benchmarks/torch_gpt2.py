"""GPT-2 in PyTorch. As the example does, it preallocates its cache, and finds only the last position's logits."""

from tests.benchmarks.peers import torch_module

HEAD_SIZE = 64


class GPT2:
    """`wrap` is given the function of one pass, which it may compile. A pass takes its positions as a tensor."""

    def __init__(self, weights, batch, capacity, wrap=lambda function: function):
        torch = self.torch = torch_module()
        self.w = {name: torch.from_numpy(x).cuda() for name, x in weights.items()}
        layers, heads = sum(name.endswith("ln_1.bias") for name in weights), len(weights["ln_f.bias"]) // HEAD_SIZE
        shape, options = (batch, heads, capacity, HEAD_SIZE), {"dtype": torch.float16, "device": "cuda"}
        self.caches = [[torch.zeros(shape, **options) for _ in "kv"] for _ in range(layers)]
        self.positions, self.run = torch.arange(capacity, device="cuda"), wrap(self._pass)

    def __call__(self, tokens, start):
        return self.run(tokens, self.positions[start : start + tokens.shape[1]].clone())

    def generate(self, tokens, steps, start):
        for position in range(start, start + steps):
            tokens = self(tokens, position).argmax(1, keepdim=True)
            yield tokens

    def _pass(self, tokens, new):
        functional, w, (batch, count) = self.torch.nn.functional, self.w, tokens.shape

        def norm(x, name):
            return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

        def dense(x, name):
            return functional.linear(x, w[f"{name}.weight"].T, w[f"{name}.bias"])

        x, is_seen = w["wte.weight"][tokens] + w["wpe.weight"][new], self.positions[None] <= new[-1:]
        for number, cache in enumerate(self.caches):
            layer = f"h.{number}"
            qkv = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
            q, k, v = qkv.view(batch, count, 3, -1, HEAD_SIZE).permute(2, 0, 3, 1, 4)
            cache[0][:, :, new], cache[1][:, :, new] = k, v
            arguments = (q, k, v, None, 0.0, True) if count > 1 else (q, *cache, is_seen)
            attended = functional.scaled_dot_product_attention(*arguments).transpose(1, 2).reshape(x.shape)
            x = x + dense(attended, f"{layer}.attn.c_proj")
            up = dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            x = x + dense(functional.gelu(up, approximate="tanh"), f"{layer}.mlp.c_proj")
        return norm(x[:, -1], "ln_f") @ w["wte.weight"].T

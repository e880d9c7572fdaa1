"""Attention, with the user's formula on the scores."""

from typing import Any

from ckcupy.functions.dispatch import drop_in
from ckcupy.ops.attention.lowering import make_attention_call
from ckcupy.ops.call import Call
from ckcupy.runtime.target import Array


@drop_in
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Array = None,
    causal: bool | str = False,
    window: tuple[int | None, int | None] | None = None,
    key_lengths: Array = None,
    scale: float | None = None,
    score: Any = None,
    return_lse: bool = False,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
) -> tuple[Call, Any]:
    """Returns `softmax(score(scale * q @ k.mT)) @ v`, over the keys that each query may see.

    The scores never reach memory, except in float64 or with a head size over 256. A query that sees no key gives zeros.

    Args:
        q, k, v: Their shapes are (..., H, Sq, D), (..., Hkv, Sk, D) and (..., Hkv, Sk, Dv), with any strides. Hkv
            divides H, and neighbouring query heads share a key head.
        mask: An array that broadcasts to (..., H, Sq, Sk). If it is bool, true lets a query see a key. If it is floats,
            it is added to the scores, after `score`.
        causal: If true, a query sees no key after its own, and the last query's own key is the last one. With
            "top_left", the first query's own key is the first one, as with PyTorch's `is_causal`.
        window: (before, after), the number of keys that a query sees on each side of its own. None is no limit.
        key_lengths: Integers on the device, which say how many of the keys each batch item has. What lies past them has
            no effect, and the last of them is the last key for `causal` and `window`.
        scale: The factor on the products, which is 1 / sqrt(D) by default.
        score: A formula of the scaled product, whose operands broadcast to (..., H, Sq, Sk); see `ck.epilogue`.
        return_lse: Whether to return the pair (result, lse), where lse is each query's log-sum-exp of its scores.
        out, dtype, instance: As for `ck.matmul`. With `return_lse`, `out` is a pair too.
    """
    masks = {"mask": mask, "causal": causal, "window": window, "key_lengths": key_lengths}
    options = {"scale": scale, "score": score, "return_lse": return_lse, "dtype": dtype}
    return make_attention_call(q, k, v, out, **masks, **options), instance

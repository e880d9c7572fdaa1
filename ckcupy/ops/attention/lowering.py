"""Reads the arguments of attention, and pairs each query head with its key head."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.binding import BuiltIn, bind
from ckcupy.formula.index import Index
from ckcupy.formula.promotion import ValueType
from ckcupy.ops.attention.problem import MAX_LENGTH, UNLIMITED, AttentionProblem, Window
from ckcupy.ops.attention.score import Score
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import one_of
from ckcupy.ops.formulas import UntypedFormula, chained
from ckcupy.ops.reduce_ops import real_type
from ckcupy.runtime.dtypes import BOOL, F64, INDEX, DType, is_float, promote, require_kernel_type
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Scalar, Shape, Tensor, next_power_of_two

LAYOUTS = "q must be (..., H, Sq, D), k (..., Hkv, Sk, D) and v (..., Hkv, Sk, Dv)"
MAX_DECODED = 16  # queries of a call whose keys are taken to be a growing cache
LEAST_CAPACITY = 2**13  # keys that are planned for, if a cache's strides do not tell its capacity


class AttentionOptions(NamedTuple):
    """These are the options of attention."""

    window: Window
    scale: float | None
    return_lse: bool
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        return _lower(spec, self)


@BuiltIn
def _masked(score: Any, mask: Any) -> Any:
    return np.where(mask, score, -np.inf) if mask.dtype == bool else score + mask


@BuiltIn
def _geometry(score: Any, key_count: Any, query: Any, key: Any) -> Any:
    """Carries the run-time arguments from which a kernel finds the keys that a query sees."""
    return score


def make_attention_call(
    q: Array,
    k: Array,
    v: Array,
    out: Any,
    *,
    mask: Array = None,
    causal: Any = False,
    window: Any = None,
    key_lengths: Array = None,
    scale: float | None = None,
    score: Any = None,
    return_lse: bool = False,
    dtype: Any = None,
) -> Call:
    options = AttentionOptions(_read_window(causal, window), _read_scale(scale), bool(return_lse), dtype)
    inputs = {"q": q, "k": k, "v": v} | ({} if key_lengths is None else {"key_lengths": key_lengths})
    masking = None if mask is None else _masked(mask)._replace(names=("mask",))
    geometry = _geometry(int((1, 1, *getattr(k, "shape", ()))[-2]), Index(-2), Index(-1))
    outs, out_names = outputs(out, is_pair=return_lse, second="lse")
    return Call(options, tuple(inputs), tuple(inputs.values()), (bind(score), masking, geometry), outs, out_names)


def _read_scale(scale: Any) -> float | None:
    try:
        return None if scale is None else float(scale)
    except (TypeError, ValueError):
        raise TypeError(f"scale is {scale!r}; pass one number, and apply any other factors with score=") from None


def _read_window(causal: Any, window: Any) -> Window:
    causal = one_of("causal", causal, (False, True, "top_left"))
    try:
        before, after = (
            UNLIMITED if x is None else operator.index(x) for x in ((None, None) if window is None else window)
        )
    except (TypeError, ValueError):
        raise TypeError(f"window is {window!r}; it must be (before, after), each a number of keys or None") from None
    if min(before, after) < 0:
        raise ValueError(f"window is {window!r}, which counts a negative number of keys; for no limit, pass None")
    return Window(min(before, UNLIMITED), 0 if causal else min(after, UNLIMITED), causal != "top_left")


def _lower(spec: CallSpec, options: AttentionOptions) -> Lowered:
    q, k, v, *lengths = spec.inputs
    heads, key_heads = _head_axes(q, k, v)
    shape = (*heads, q.shape[-2], k.shape[-2])  # of the scores
    dtype = _product_type(q, k, v)
    result = _result(spec, q, (*shape[:-1], v.shape[-1]), spec.result_type(options.dtype, dtype))
    real = real_type(dtype, result.dtype)
    lse = _lse(spec, shape[:-1], real) if options.return_lse else None
    scale = max(q.shape[-1], 1) ** -0.5 if options.scale is None else options.scale

    def grouped(x: Tensor, last: int = shape[-1]) -> Tensor:
        x = x.broadcast_to((*shape[:-1], last))
        x = x if heads else x.with_new_axis(0)
        return x.split(x.ndim - 3, key_heads, x.shape[-3] // max(key_heads, 1))

    geometry: Any = spec.formulas[2]
    key_count, query, key = geometry.operands
    score = _score(spec, scale, dtype, real)
    problem = AttentionProblem(
        grouped(q, q.shape[-1]),
        k.broadcast_to((*heads[:-1], key_heads, *k.shape[-2:])),
        v.broadcast_to((*heads[:-1], key_heads, *v.shape[-2:])),
        result=grouped(result, v.shape[-1]),
        lse=lse and grouped(lse.with_new_axis(lse.ndim), 1),
        lengths=grouped(_lengths(lengths[0], shape), 1) if lengths else None,
        key_count=key_count,
        positions=(grouped(query), grouped(key)),
        window=options.window,
        scale=scale,
        score=score
        and replace(score, operands=tuple(x if isinstance(x, Scalar) else grouped(x) for x in score.operands)),
        dtype=dtype,
        real=real,
    )
    return Lowered(_for_whole_cache(problem, has_outs=bool(spec.outs)), (result, lse) if lse else (result,))


def _head_axes(q: Tensor, k: Tensor, v: Tensor) -> tuple[Shape, int]:
    """Checks the three shapes. Returns the result's axes before the queries, and the number of key heads."""

    def refusal(fault: str) -> ValueError:
        return ValueError(f"q is {q.shape}, k is {k.shape} and v is {v.shape}, so {fault}; {LAYOUTS}")

    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise refusal(f"{min(q, k, v, key=lambda x: x.ndim).name} has too few dimensions")
    if q.shape[-1] != k.shape[-1]:
        raise refusal("q and k differ in their head size")
    if k.shape[-2] != v.shape[-2]:
        raise refusal("k and v differ in their number of keys")
    heads, k_heads, v_heads = ((1, *x.shape)[-3] for x in (q, k, v))
    if k_heads != v_heads:
        raise refusal("k and v differ in their number of heads")
    if heads % k_heads if k_heads else heads:
        raise refusal(f"k's {k_heads} heads do not divide q's {heads} (for (B, S, H, D), pass x.swapaxes(1, 2))")
    if max(heads // max(k_heads, 1) * q.shape[-2], k.shape[-2]) > MAX_LENGTH:
        raise refusal(f"a key head has more than {MAX_LENGTH} keys or queries, which is the limit")
    try:
        batch = np.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    except ValueError:
        raise refusal("their batch axes do not broadcast") from None
    return (*batch, heads) if max(q.ndim, k.ndim, v.ndim) > 2 else (), k_heads


def _product_type(*inputs: Tensor) -> DType:
    for x in inputs:
        require_kernel_type(x.name, x.dtype)
    dtype = promote(*(x.dtype for x in inputs))
    return dtype if is_float(dtype) else F64


def _result(spec: CallSpec, q: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Returns the result. A new one has its heads and its queries in the order in which q has them in memory."""
    result = spec.output(shape, dtype)
    if not is_float(dtype):
        raise TypeError(f"{result.name} would be {dtype}, but attention gives floats; choose a float type")
    require_kernel_type(result.name, dtype)
    if spec.outs or q.shape[:-1] != shape[:-1]:
        return result
    order = (*(axis for axis in q.memory_order if axis != q.ndim - 1), q.ndim - 1)
    return Tensor.packed_in_order(result.name, result.buffer, dtype, shape, order)


def _lse(spec: CallSpec, shape: Shape, real: DType) -> Tensor:
    lse = spec.output(shape, real, 1)
    if lse.dtype != real:
        raise TypeError(f"{lse.name} is {lse.dtype}, but the log-sum-exp of these types is {real}")
    return lse


def _lengths(lengths: Tensor, shape: Shape) -> Tensor:
    """Returns the key lengths, with axes of length 1 for those of the scores that are not the batch's."""
    if lengths.dtype.kind not in "iu":
        raise TypeError(f"{lengths.name} is {lengths.dtype}; it must be integers, one for each batch item")
    lengths = lengths.broadcast_to(shape[:-3])
    while lengths.ndim < len(shape):
        lengths = lengths.with_new_axis(lengths.ndim)
    return lengths


def _score(spec: CallSpec, scale: float, dtype: DType, real: DType) -> Score | None:
    """Returns the formula, then the mask. A scale that the softmax cannot apply by itself needs a formula too."""
    formula, masking, _ = spec.formulas
    for mask in masking.operands if masking else ():
        if mask.dtype != BOOL and not is_float(mask.dtype):
            raise TypeError(f"mask is {mask.dtype}; it must be bool, where true lets a key be seen, or floats to add")
    whole: UntypedFormula | None = chained(formula, masking, None if 0 < scale < math.inf else np.positive)
    return whole and Score(whole.traced(ValueType(real), real), whole.operands, is_quick=dtype.itemsize == 2)


def _for_whole_cache(problem: AttentionProblem, *, has_outs: bool) -> AttentionProblem:
    """Returns a step of decoding with all the keys that its cache has room for, so that later steps share its plan.

    No kernel reads past the true keys. But a capacity that is only assumed could seem to overlap the caller's `out`.
    """
    score, keys = problem.score, problem.keys
    arrays = [x for x in (score.operands if score else ()) if isinstance(x, Tensor) and x.dtype != INDEX]
    if not problem.is_fusable or problem.queries > MAX_DECODED or keys < 2 or any(x.strides[-1] for x in arrays):
        return problem
    assumed = keys if has_outs else max(LEAST_CAPACITY, next_power_of_two(keys))
    capacity = min(MAX_LENGTH, max(keys, min(_capacity(x) or assumed for x in (problem.k, problem.v))))

    def widened(x: Any) -> Any:
        return replace(x, shape=(*x.shape[:-1], capacity)) if isinstance(x, Tensor) else x

    k, v = (replace(x, shape=(*problem.heads, capacity, x.shape[-1])) for x in (problem.k, problem.v))
    score = score and replace(score, operands=tuple(map(widened, score.operands)))
    query, key = map(widened, problem.positions)
    return replace(problem, k=k, v=v, score=score, positions=(query, key))


def _capacity(x: Tensor) -> int:
    """Returns how many keys fit before the next axis in memory takes a step, or 0 if there is no such axis."""
    step = x.strides[-2]
    return min((stride // step for stride in x.moving_strides if stride > step > 0), default=0)

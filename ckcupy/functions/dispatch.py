"""Carries out a drop-in function's call. All that can be decided from its signature is decided once."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from ckcupy.formula.binding import BoundFormula
from ckcupy.formula.guards import NoGuardError
from ckcupy.functions.fast_path import MISSED, Arguments, Prepared, forget_fast_paths
from ckcupy.functions.store import winner
from ckcupy.ops.base import PLANS_KEPT, DeviceOperation
from ckcupy.ops.call import (
    WIDEST_ELEMENT,
    Call,
    CompoundArgument,
    Fallback,
    Lowered,
    MisalignedError,
    Signature,
    StandIn,
)
from ckcupy.ops.formulas import CallTracer, Traces
from ckcupy.ops.problem import Hazards, Problem
from ckcupy.ops.registry import default_instance, named_instance
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.current import target_if_array
from ckcupy.runtime.foreign import from_dlpack, is_foreign, sync_owner_stream
from ckcupy.runtime.host import refuse_masked
from ckcupy.runtime.target import Array, Target, element_alignment
from ckcupy.runtime.tensors import Tensor

Parameters = ParamSpec("Parameters")
Remember = Callable[[Prepared], None] | None  # is told of the plan, if a fast path could run it

FORMULAS_KEPT = 64  # for one signature
COST_MODEL = "the cost model's choice"

on_forgetting_choices: list[Callable[[], object]] = []  # these empty the other caches that hold chosen instances

# For a keyword that a function lacks: what its user may have been looking for.
_FUSED_FORMULA = (
    "write the formula and the call in a function under @ck.fuse; for a reduction, ck.reduce takes it, "
    'as in ck.reduce(x, "sum", pre=...) or ck.reduce(x, "min", return_indices=True)'
)
_HINTS = {
    "pre": _FUSED_FORMULA,
    "epilogue": _FUSED_FORMULA,
    "dim": "it is called axis, as in NumPy",
    "keepdim": "it is called keepdims, as in NumPy",
    "normalized_shape": "name those axes with axis=, such as axis=(-2, -1)",
    "is_causal": 'it is called causal, and causal="top_left" aligns the queries as PyTorch does',
    "attn_mask": "it is called mask",
    "kernel_size": "it is called window",
    "bias": "add it with epilogue=ck.epilogues.bias(b), or to attention's scores with mask=",
}


def drop_in(make_call: Callable[Parameters, tuple[Call, Any]]) -> Callable[Parameters, Any]:
    """Makes a function that describes its call, and the `instance=` that it was given, into one that carries it out."""

    signature = inspect.signature(make_call)

    def checked(args: Any, kwargs: Any) -> tuple[Call, Any]:
        try:
            return make_call(*args, **kwargs)
        except TypeError:
            for keyword in _HINTS.keys() & kwargs.keys() - signature.parameters.keys():
                raise TypeError(f"ck.{make_call.__name__} has no {keyword}=; {_HINTS[keyword]}") from None
            raise

    @functools.wraps(make_call)
    def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        target = (target_if_array(args[0]) or _target_of_parts(args)) if args else None
        try:
            arguments = Arguments(target, make_call, args, kwargs) if target and target.is_active() else None
        except NoGuardError:
            arguments = None
        if arguments and (result := arguments.run()) is not MISSED:
            return result
        if stand_in := _stand_ins((*args, *kwargs.values()))[:1]:
            return stand_in[0].tape.apply("ck", (function, *args), kwargs)
        call, instance = checked(args, kwargs)
        return _execute(call, instance, functools.partial(arguments.remember, call) if arguments else None)

    function.make_call = make_call  # type: ignore[attr-defined]
    function.__signature__ = signature.replace(return_annotation=Any)  # type: ignore[attr-defined]
    return function


def with_defaults(name: str, function: Callable[Parameters, Any], **defaults: Any) -> Callable[Parameters, Any]:
    """Returns a drop-in function under another name, with other defaults for some of its keywords."""
    make_call: Any = functools.partial(function.make_call, **defaults)  # type: ignore[attr-defined]
    given = ", ".join(f'{keyword}="{value}"' for keyword, value in defaults.items())
    make_call.__name__ = make_call.__qualname__ = name
    make_call.__module__ = function.__module__
    make_call.__doc__ = f"This is `ck.{function.__name__}`, with `{given}` by default."
    return drop_in(make_call)


def call_of(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Call, Any]:
    """Returns the call that `fn(*args, **kwargs)` would make, on arrays that kernels can use, and its `instance=`."""
    if not hasattr(fn, "make_call"):
        raise TypeError(f"fn is {fn!r}; pass one of ckcupy's functions, such as ck.matmul, and then its arguments")
    call, instance = fn.make_call(*args, **kwargs)
    return _aligned(call.map(from_dlpack)), instance


def choose(problem: Problem, chip: Chip, instance: Any) -> tuple[DeviceOperation[Any], str]:
    """Returns the instance that a call uses, and why it is that one."""
    if instance is not None:
        return named_instance(problem, chip, instance), "named by the caller"
    if stored := winner(problem, chip):
        return stored, "the tuned winner"
    return default_instance(problem, chip), COST_MODEL


def forget_choices() -> None:
    _prepared_for.cache_clear()
    forget_fast_paths()
    for forget in on_forgetting_choices:
        forget()


def _stand_ins(values: Sequence[Any]) -> list[StandIn]:
    """Returns those of a call's arguments, and of its formulas' operands, on which a fused function is being traced."""
    parts = (x.operands if type(x) is BoundFormula else x if type(x) in (tuple, list) else (x,) for x in values)
    return [x for part in parts for x in part if isinstance(x, StandIn)]


def _target_of_parts(args: Sequence[Any]) -> Target | None:
    """Returns the target of a call whose first argument holds an array, or is the subscripts of those that follow."""
    if isinstance(args[0], str) and len(args) > 1:
        return target_if_array(args[1])
    return target_if_array(args[0].parts[0]) if isinstance(args[0], CompoundArgument) else None


def _execute(call: Call, instance: Any, remember: Remember = None) -> Any:
    if any(map(is_foreign, call.values())):
        return _execute_on_views(call, instance, remember)
    target = call.target()
    if not target.is_active():
        with target.activate():
            return _execute(call, instance)
    signature, args = call.split(target)
    try:
        prepared = _prepare_once(target, signature, call, instance)
    except MisalignedError:
        return _execute_on_copies(target, call, instance)
    if isinstance(prepared, Fallback):
        return prepared.run(target, call)
    if call.outs and prepared.hazards.first(args):
        return _execute_on_copies(target, call, instance)
    results = prepared.run(target, args, call.outs)
    if remember:
        remember(prepared)
    return results if call.returns_outs else None


@functools.lru_cache(PLANS_KEPT)
def _prepared_for(target: Target, signature: Signature, instance: Any) -> list[tuple[Traces, Prepared | Fallback]]:
    """Returns the list of what has been prepared for such calls, each with the traces of its formulas."""
    return []


def _prepare_once(target: Target, signature: Signature, call: Call, instance: Any) -> Prepared | Fallback:
    try:
        known = _prepared_for(target, signature, instance)
    except TypeError:  # an argument cannot be a key
        known = []
    tracer = CallTracer(call.formulas)
    for traces, prepared in known:
        if not traces or tracer.agrees_with(traces):
            return prepared
    tracer = CallTracer(call.formulas)
    lowered = signature.lower(target, tracer)
    prepared = lowered if isinstance(lowered, Fallback) else _prepare(target, lowered, instance, tracer.traces)
    known[:] = (tracer.traces, prepared), *known[: FORMULAS_KEPT - 1]
    return prepared


def _prepare(target: Target, lowered: Lowered, instance: Any, traces: Traces) -> Prepared:
    plan = choose(lowered.problem, target.chip, instance)[0].plan(lowered.problem, target)
    allocators = [_allocator(target, result) for result in lowered.results]
    return Prepared(plan, Hazards(lowered.problem), allocators, traces)


def _allocator(target: Target, result: Tensor) -> Callable[[], Array]:
    if list(result.strides) == sorted(result.strides, reverse=True):
        return functools.partial(target.empty, result.shape, result.dtype)
    order = result.memory_order
    shape, back = result.permuted(order).shape, tuple(map(order.index, range(result.ndim)))
    return lambda: target.empty(shape, result.dtype).transpose(back)


def _aligned(call: Call) -> Call:
    """Returns the call with an aligned copy of each array whose elements do not lie on multiples of their size."""
    target = call.target()

    def aligned(x: Any) -> Any:
        refuse_masked("an argument", type(x))
        if not isinstance(x, target.xp.ndarray):
            return x
        has_whole_strides = not any(stride % x.itemsize for stride in x.strides)
        is_aligned = has_whole_strides and element_alignment(target, x) >= min(x.itemsize, WIDEST_ELEMENT)
        return x if is_aligned else target.scratch_copy(x)

    return call.map(aligned)


def _execute_on_copies(target: Target, call: Call, instance: Any) -> Any:
    """Serves outputs that overlap inputs, and misaligned arrays, through scratch arrays."""
    stand_ins = tuple(map(target.scratch_copy, call.outs))
    result = _execute(_aligned(call._replace(outs=stand_ins)), instance)
    for out, stand_in in zip(call.outs, stand_ins, strict=True):
        target.copy(out, stand_in)
    return _callers_own(result, call)


def _execute_on_views(call: Call, instance: Any, remember: Remember) -> Any:
    """Serves other libraries' arrays."""
    views = call._replace(outs=tuple(map(from_dlpack, call.outs, call.out_names))).map(from_dlpack)
    result = _execute(views, instance, remember)
    sync_owner_stream(views.target(), list(filter(is_foreign, call.values())), list(filter(is_foreign, call.outs)))
    return _callers_own(result, call)


def _callers_own(result: Any, call: Call) -> Any:
    return result if result is None or not call.outs else call.outs[0] if len(call.outs) == 1 else call.outs

"""Carries out a drop-in function's call. All that can be decided from its signature is decided once."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

from ckcupy.ops.base import PLANS_KEPT, Menu
from ckcupy.ops.call import Call, MisalignedError, Signature
from ckcupy.ops.plan import Hazards, Plan, Problem
from ckcupy.runtime.target import Array, Target, element_alignment
from ckcupy.runtime.tensors import Tensor

Parameters = ParamSpec("Parameters")


class Task(NamedTuple):
    """What a function's `pose` returns: who may run it, the problem, and the results as the user sees them."""

    menu: Menu
    problem: Problem
    results: tuple[Tensor, ...]


class Delegated(NamedTuple):
    """What `pose` returns instead, for a call that no kernel has and that CuPy's own function serves."""

    function: str
    reason: str
    options: dict[str, Any]
    arrange: Callable[..., tuple[Any, ...]] | None = None  # the inputs, then the outs, as its positional arguments

    def run(self, target: Target, call: Call) -> Any:
        function = operator.attrgetter(self.function)(target.xp)
        if self.arrange:
            return function(*self.arrange(*call.inputs, *call.outs), **self.options)
        return function(*call.inputs, **({"out": call.outs[0]} if call.outs else {}), **self.options)


class _Prepared(NamedTuple):
    plan: Plan
    hazards: Hazards
    results: tuple[Tensor, ...]


def drop_in(describe: Callable[Parameters, tuple[Call, Any]]) -> Callable[Parameters, Any]:
    """Makes a function that describes its call, and the `instance=` that it was given, into one that carries it out."""

    @functools.wraps(describe)
    def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        return _execute(*describe(*args, **kwargs))

    function.describe = describe  # type: ignore[attr-defined]
    function.__signature__ = inspect.signature(describe).replace(return_annotation=Any)  # type: ignore[attr-defined]
    return function


def _execute(call: Call, instance: Any) -> Any:
    target = call.target()
    if not target.is_active():
        with target.activate():
            return _execute(call, instance)
    signature, words = call.split(target)
    try:
        prepared = _prepare(target, signature, instance)
    except MisalignedError:
        return _execute_on_copies(target, call, instance)
    except TypeError:
        prepared = None
    if prepared is None:  # an argument that cannot be a cache key has not been looked at yet
        prepared = _prepare.__wrapped__(target, signature, instance)
    if isinstance(prepared, Delegated):
        return prepared.run(target, call)

    outs = call.outs
    if not outs:
        outs = tuple([target.empty(result.shape, result.dtype) for result in prepared.results])
        words += map(target.address, outs)
    elif prepared.hazards.first(words):
        return _execute_on_copies(target, call, instance)
    prepared.plan.run(words)
    return _returned(call, outs)


@functools.lru_cache(PLANS_KEPT)
def _prepare(target: Target, signature: Signature, instance: Any) -> _Prepared | Delegated:
    task = signature.posed(target)
    if isinstance(task, Delegated):
        return task
    plan = task.menu.choose(task.problem, target.chip, instance).plan(task.problem, target)
    return _Prepared(plan, Hazards(task.problem), task.results)


def with_aligned_arrays(target: Target, call: Call, replacement: Callable[[Array], Array]) -> Call:
    """The call with a replacement for each array whose elements no kernel could touch."""

    def aligned(x: Any) -> Any:
        is_misaligned = isinstance(x, target.xp.ndarray) and element_alignment(target, x) < min(x.itemsize, 8)
        return replacement(x) if is_misaligned else x

    formulas = tuple(
        formula and formula._replace(operands=tuple(map(aligned, formula.operands))) for formula in call.formulas
    )
    return call._replace(
        inputs=tuple(map(aligned, call.inputs)), formulas=formulas, outs=tuple(map(aligned, call.outs))
    )


def _execute_on_copies(target: Target, call: Call, instance: Any) -> Any:
    """Serves outputs that overlap inputs, and misaligned arrays, through scratch arrays."""
    stand_ins = tuple(map(target.scratch_copy, call.outs))
    result = _execute(with_aligned_arrays(target, call._replace(outs=stand_ins), target.scratch_copy), instance)
    for out, stand_in in zip(call.outs, stand_ins, strict=True):
        target.copy(out, stand_in)
    return _returned(call, call.outs) if call.outs else result


def _returned(call: Call, outs: tuple[Array, ...]) -> Any:
    return None if not call.returns_outs else outs[0] if len(outs) == 1 else outs

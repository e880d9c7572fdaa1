"""Runs the commonest warm call of a fused function with the least work on the host.

That is a call whose arguments are arrays and numbers, in no container, and whose function only returns one new array.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ckcupy.formula.guards import NoGuardError, guard
from ckcupy.functions.dispatch import on_forgetting_choices
from ckcupy.functions.fast_path import MISSED, evict_oldest
from ckcupy.fusion.arguments import SCALAR_TYPES
from ckcupy.fusion.program import PROGRAMS_KEPT, Program
from ckcupy.fusion.results import ArrayResult
from ckcupy.fusion.trace import FunctionTrace
from ckcupy.runtime.current import target_if_array
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.target import Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape

_fast_paths: dict[Hashable, tuple[FunctionTrace, Program, Shape, DType]] = {}
forget_fast_paths = _fast_paths.clear
on_forgetting_choices.append(forget_fast_paths)


def run(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Carries out the call, or returns `MISSED`."""
    if not args or not (target := target_if_array(args[0])) or not target.is_active():
        return MISSED
    key, addresses, scalars = _read(function, args, target)
    if not (fast_path := _fast_paths.get(key)):
        return MISSED
    traced, program, shape, dtype = fast_path
    if traced.scalars.values and (scalars := traced.scalars.evaluate(scalars)) is None:  # type: ignore[assignment]
        return MISSED
    result = target.empty(shape, dtype)
    program.run(target, (target.address(result), *addresses, *scalars))
    return result


def remember(
    function: Callable[..., Any], args: Sequence[Any], target: Target, traced: FunctionTrace, program: Program
) -> None:
    """Lets later calls take the fast path, if this one is of that kind. Its trace must be valid for equal guards."""
    returned, results = traced.returned, program.compilation.buffers.results
    is_one_array = (
        type(returned) is ArrayResult and returned.is_packed and results == [(returned.shape, returned.dtype)]
    )
    if is_one_array and traced.overlaps is None and not traced.constants and (key := _read(function, args, target)[0]):
        evict_oldest(_fast_paths, PROGRAMS_KEPT)
        _fast_paths[key] = traced, program, returned.shape, returned.dtype


def _read(function: Callable[..., Any], args: Sequence[Any], target: Target) -> tuple[Hashable, list[int], list[Any]]:
    """Returns the call's key, its arrays' addresses, and its scalars. The key is None if it is of another kind."""
    key: list[Any] = [target]
    addresses, scalars, array_type, address_of = [], [], target.xp.ndarray, target.address
    for x in args:
        if (kind := type(x)) is array_type:
            addresses.append(address := address_of(x))
            key += x.shape, x.strides, x.dtype, address % WIDEST_ACCESS, address < 0
        elif kind in SCALAR_TYPES:
            scalars.append(x)
            key.append(kind)
        else:
            return None, [], []
    try:
        return (guard(function), *key), addresses, scalars
    except NoGuardError:
        return None, [], []

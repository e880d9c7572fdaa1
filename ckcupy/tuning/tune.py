"""Finds the fastest instance for a call by timing them all."""

from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any

from ckcupy.functions.dispatch import call_of
from ckcupy.fusion.fused import Fused
from ckcupy.ops import registry
from ckcupy.ops.base import Argument
from ckcupy.ops.call import Fallback
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.contest import contest
from ckcupy.tuning.fused import tune_fused
from ckcupy.tuning.trial import Trial


def tune(
    fn: Callable[..., Any],
    /,
    *args: Any,
    instances: Iterable[Any] | None = None,
    config: StreamConfig | None = None,
    verify: bool = True,
    save: bool = True,
    **kwargs: Any,
) -> Any:
    """Verifies and times each instance on `fn(*args, **kwargs)`. No array is changed, not even `out`.

    Args:
        fn: One of ckcupy's functions. If it is a function under `ck.fuse`, each of its kernels is tuned, and a list of
            the results is returned. Its instances are then verified against the default one, and not against float64.
        instances: Instances to try, or their names, in place of the built-in ones.
        config: How to time. By default, 10 launches after 2 to warm up.
        verify: Whether to compare each result with float64 on the host, which for a large call takes longest.
        save: Whether later calls with these shapes, strides, types and formulas use the winner, in any process.
    """
    if isinstance(fn, MethodType):
        args, fn = (fn.__self__, *args), fn.__func__
    if isinstance(fn, Fused):
        if instances is not None:
            raise TypeError("instances is given, but each kernel of a fused function has its own; leave it out")
        return tune_fused(fn, args, kwargs, config, verify=verify, save=save)
    call, instance = call_of(fn, args, kwargs)
    if instance is not None:
        raise TypeError("instance is given, which leaves nothing to choose; to try several, pass instances=[...]")
    target, lowered = call.target(), call.lower()
    if isinstance(lowered, Fallback) or not lowered.problem.has_results:
        raise ValueError(
            f"there is nothing to tune: {lowered.reason if isinstance(lowered, Fallback) else 'the result is empty'}"
        )
    problem, chip = lowered.problem, target.chip
    target.check_size(problem.work)
    ops = (
        registry.ranked(problem, chip)
        if instances is None
        else [registry.named_instance(problem, chip, x) for x in instances]
    )
    with target.activate(config and config.stream):
        call = call._replace(outs=tuple(_stand_in(target, result) for result in lowered.results))
        trial = Trial(Argument(target, problem, call, call.split(target)[1]), verify=verify)
    return contest(trial, ops, config, save=save)


def _stand_in(target: Target, result: Tensor) -> Array:
    """Returns new memory with the result's strides and alignment, on which an instance's speed depends."""
    low, high = result.span
    first = -low + (low + result.alignment) % WIDEST_ACCESS
    strides = tuple(stride * result.dtype.itemsize for stride in result.strides)
    return target.view(target.empty((first + high,), BYTE)[first:], result.shape, strides, result.dtype)

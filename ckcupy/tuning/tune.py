"""Finds the fastest instance for a call by timing them all."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ckcupy.functions.dispatch import call_of
from ckcupy.ops import registry
from ckcupy.ops.base import Argument, DeviceOperation, UnsupportedArgumentError
from ckcupy.ops.call import Fallback
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.result import Tuning
from ckcupy.tuning.trial import Measurement, Trial, compile_in_parallel, progress

FINALIST, FINAL_ROUNDS = 1.25, 5  # those within this factor of the best are timed again, in turns, as a card warms up
WORTH_CHANGING = 1.01  # the least gain over the cost model's choice that is not taken for noise


def tune(
    fn: Callable[..., Any],
    /,
    *args: Any,
    instances: Iterable[Any] | None = None,
    config: StreamConfig | None = None,
    verify: bool = True,
    save: bool = True,
    **kwargs: Any,
) -> Tuning:
    """Verifies and times each instance on `fn(*args, **kwargs)`. No array is changed, not even `out`.

    Args:
        fn: One of ckcupy's functions.
        instances: Instances to try, or their names, in place of the built-in ones.
        config: How to time. By default, 10 launches after 2 to warm up.
        verify: Whether to compare each result with float64 on the host, which for a large call takes longest.
        save: Whether later calls with these shapes, strides, types and formulas use the winner, in any process.
    """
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
    usual = StreamConfig(warmup=0, repeat=1) if chip.emulated else StreamConfig(warmup=2, repeat=10)
    config = replace(config or usual, time_kernel=True)
    with target.activate(config.stream):
        call = call._replace(outs=tuple(_stand_in(target, result) for result in lowered.results))
        trial = Trial(Argument(target, problem, call, call.split(target)[1]), verify=verify)
    compile_in_parallel([(op, trial.argument) for op in ops])
    measured = {op: trial.measure(op, config) for op in progress(ops, "timing")}
    usable = [op for op in measured if measured[op].is_usable and op.is_repeatable]
    if not usable:
        raise _failure(list(measured.values()))
    if not chip.emulated:
        least = min(measured[op].milliseconds for op in usable)
        measured |= _final(
            [op for op in usable if measured[op].milliseconds <= FINALIST * least], trial, config, measured
        )
    default = registry.default_instance(problem, chip)
    best = min(usable, key=lambda op: measured[op].milliseconds / (WORTH_CHANGING if op == default else 1))
    if save:
        trial.save(measured[best])
    ranked = sorted(measured.values(), key=lambda each: (not each.is_usable, each.milliseconds))
    element = problem.tensors[0].dtype
    return Tuning(best.name, default.name, ranked, problem.summary, target.title, chip, element)


def _final(
    ops: Sequence[DeviceOperation[Any]],
    trial: Trial,
    config: StreamConfig,
    first: dict[DeviceOperation[Any], Measurement],
) -> dict[DeviceOperation[Any], Measurement]:
    times: dict[DeviceOperation[Any], list[float]] = {op: [] for op in ops}
    for turn in range(FINAL_ROUNDS):
        for op in ops[:: -1 if turn % 2 else 1]:
            times[op].append(op.run(trial.argument, config))
    return {
        op: replace(trial.timed(op, statistics.median(times[op])), wrong_elements=first[op].wrong_elements)
        for op in ops
    }


def _stand_in(target: Target, result: Tensor) -> Array:
    """Returns new memory with the result's strides and alignment, on which an instance's speed depends."""
    low, high = result.span
    first = -low + (low + result.alignment) % WIDEST_ACCESS
    strides = tuple(stride * result.dtype.itemsize for stride in result.strides)
    return target.view(target.empty((first + high,), BYTE)[first:], result.shape, strides, result.dtype)


def _failure(measurements: Sequence[Measurement]) -> Exception:
    if wrong := [each for each in measurements if each.wrong_elements]:
        return ArithmeticError(
            f"no instance agrees with float64: {wrong[0].instance} has {wrong[0].wrong_elements} wrong elements; "
            "if the formula magnifies rounding on purpose, pass verify=False"
        )
    reasons = [f"{each.instance}: {each.declined or 'it adds in no fixed order'}" for each in measurements]
    return UnsupportedArgumentError(
        f"none of the instances can be chosen ({'; '.join(reasons[:3]) or 'there are none'})"
    )

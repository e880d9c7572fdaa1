"""Times instances on one argument, and picks the winner."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ckcupy.ops import registry
from ckcupy.ops.base import DeviceOperation, UnsupportedArgumentError
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.result import Tuning
from ckcupy.tuning.trial import Measurement, Trial, compile_in_parallel, progress

FINALIST, FINAL_ROUNDS = 1.25, 5  # those within this factor of the best are timed again, in turns, as a card warms up
WORTH_CHANGING = 1.01  # the least gain over the cost model's choice that is not taken for noise


def contest(trial: Trial, ops: Sequence[DeviceOperation[Any]], config: StreamConfig | None, *, save: bool) -> Tuning:
    target, problem, chip = trial.argument.target, trial.argument.problem, trial.argument.target.chip
    usual = StreamConfig(warmup=0, repeat=1) if chip.emulated else StreamConfig(warmup=2, repeat=10)
    config = replace(config or usual, time_kernel=True)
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

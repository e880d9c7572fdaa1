"""Runs every operation and instance on this machine's card, and compares each result with float64."""

import argparse
import textwrap
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from ckcupy.cli.command import Command
from ckcupy.cli.info import describe_machine
from ckcupy.cli.samples import CHOICE, Case, cases
from ckcupy.ops.base import DeviceOperation
from ckcupy.runtime.current import current_target
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.trial import Trial, compile_in_parallel, progress

LONGEST_MESSAGE = 600


def run(options: argparse.Namespace) -> int:
    began, target = time.monotonic(), current_target()
    print(describe_machine(target), end="\n\n", flush=True)
    todo = [case for case in cases(target.chip, options) if case.instances]
    compile_in_parallel([(op, case.argument) for case in todo for op in case.instances])
    runs, failed = sum(len(case.instances) for case in todo), 0
    for case in progress(todo, "running"):
        failures = list(_failures(case))
        failed += len(failures)
        tqdm.write(f"{case.sample.name:<19} {len(case.instances) - len(failures):>2} of {len(case.instances):>2} right")
        for op, why in failures:
            tqdm.write(f"  FAILED {op.name}: {why}")
    print(f"\n{f'{failed} FAILED' if failed else 'Passed'}: {runs} runs in {time.monotonic() - began:.0f} s")
    return int(failed > 0)


def wrong_result(trial: Trial, op: DeviceOperation[Any]) -> str | None:
    """Runs an instance once, and describes the worst of its outputs if any differs from float64."""
    measurement = trial.measure(op, StreamConfig())
    if measurement.is_usable:
        return None
    if measurement.declined:
        return f"it declined: {measurement.declined}"
    worst = max(trial.comparisons, key=lambda found: found.wrong)
    return f"{worst.wrong} wrong elements; {worst.position} is {worst.result:g}, not {worst.reference:g}"


def _failures(case: Case) -> Iterator[tuple[DeviceOperation[Any], str]]:
    trial = Trial(case.argument, verify=True)
    for op in case.instances:
        try:
            if why := wrong_result(trial, op):
                yield op, why
        except RuntimeError as error:  # the compiler's, or the driver's
            yield op, textwrap.shorten(f"{type(error).__name__}: {error}", LONGEST_MESSAGE)


COMMAND = Command("selftest", "check every operation and instance on this card", CHOICE, run)

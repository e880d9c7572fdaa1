"""Works through the self-test, the timings and the search for smaller failures, each within its share of the time.

This process never touches the card. All that does runs in the worker.
"""

import argparse
import contextlib
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ckcupy.cli.command import Command, Parameter
from ckcupy.cli.info import describe_installation, describe_machine
from ckcupy.cli.report.check import Check
from ckcupy.cli.report.markdown import Failure, Report, Timing
from ckcupy.cli.report.timings import Benchmark, benchmarks
from ckcupy.cli.report.worker import OutOfTimeError, TaskError, Worker
from ckcupy.cli.samples import ONLY, cases, wanted_samples
from ckcupy.runtime.current import current_target
from ckcupy.tuning.trial import compile_in_parallel, progress

# The seconds from the start at which each phase is cut short.
COMPILED_BY, CHECKED_BY, TIMED_BY, SHRUNK_BY = 100, 160, 250, 285
PATIENCE = 45  # seconds for one case, with its compilation and its reference


def run(options: argparse.Namespace) -> int:
    wanted_samples(options)  # a wrong --only is a usage error, and no finding
    began = time.monotonic()
    report = Report(f"ckcupy    {describe_installation()}")
    with options.output.open("w", encoding="utf-8") as file, contextlib.closing(Worker(began + COMPILED_BY)) as worker:
        try:
            with _recorded(report, "finding the card"):
                _investigate(worker, report, options, began)
        finally:
            file.write(report.as_markdown())
    print(f"{report.summary}\nThe report is in {options.output}. Nothing has been sent anywhere.")
    return int(bool(report.failures))


def _investigate(worker: Worker, report: Report, options: argparse.Namespace, began: float) -> None:
    report.machine, report.is_emulated = worker.call(_machine, patience=PATIENCE)
    print(report.machine, end="\n\n", flush=True)
    checks = worker.call(_selftest_checks, options, patience=PATIENCE)
    with contextlib.suppress(TaskError, OutOfTimeError):  # each check compiles what is still missing
        worker.call(_compile, checks)

    worker.deadline = began + CHECKED_BY
    for check in progress(checks, "checking"):
        _verify(worker, report, check)

    worker.deadline = began + TIMED_BY
    for benchmark in progress(benchmarks(is_small=options.small or report.is_emulated), "timing"):
        with _recorded(report, benchmark.sample.name):
            _time(worker, report, benchmark)

    worker.deadline = began + SHRUNK_BY
    with contextlib.suppress(OutOfTimeError):
        for failure in progress(report.failures, "shrinking"):
            _shrink(worker, failure)


@contextlib.contextmanager
def _recorded(report: Report, title: str, check: Check | None = None) -> Iterator[None]:
    """Adds the block's failure to the report, and goes on after the block."""
    try:
        yield
    except TaskError as error:
        report.failures.append(Failure(title, str(error), check))
    except OutOfTimeError:
        report.not_reached.append(title)


def _verify(worker: Worker, report: Report, check: Check) -> bool:
    with _recorded(report, check.sample.name, check):
        if why := worker.call(check.failure, patience=PATIENCE):
            raise TaskError(why)
        report.passed += 1
        return True
    return False


def _time(worker: Worker, report: Report, benchmark: Benchmark) -> None:
    check = worker.call(benchmark.check, patience=PATIENCE)
    report.timings.append(timing := Timing(benchmark.sample.name, benchmark.peer_name, check.instance))
    if _verify(worker, report, check):
        timing.ours = worker.call(benchmark.milliseconds, patience=PATIENCE)
        try:
            timing.theirs = worker.call(benchmark.peer_milliseconds, patience=PATIENCE)
        except TaskError as error:
            report.peer_errors.append(str(error))


def _shrink(worker: Worker, failure: Failure) -> None:
    for smaller in failure.check.shrunk(partial(_fails_again, worker, failure)) if failure.check else ():
        failure.check = smaller


def _fails_again(worker: Worker, failure: Failure, check: Check) -> bool:
    """Runs a smaller check. If it fails, its message replaces the failure's."""
    try:
        why = worker.call(check.failure, patience=PATIENCE)
    except TaskError as error:
        why = str(error)
    failure.message = why or failure.message
    return bool(why)


def _machine() -> tuple[str, bool]:
    target = current_target()
    return describe_machine(target), target.chip.emulated


def _selftest_checks(options: argparse.Namespace) -> list[Check]:
    return [Check(case.sample, op.name) for case in cases(current_target().chip, options) for op in case.instances]


def _compile(checks: list[Check]) -> None:
    arguments = [check.sample.argument() for check in checks]
    compile_in_parallel([(check.op_for(x), x) for check, x in zip(checks, arguments, strict=True)])


COMMAND = Command(
    "report",
    "check and time the kernels on this card in under five minutes, and write a Markdown file for a bug report",
    [
        Parameter(
            "--output", help="the file (default: %(default)s)", type=Path, default="ckcupy-report.md", metavar="FILE"
        ),
        Parameter("--small", help="time small problems, as on a card that is short of memory", action="store_true"),
        Parameter(
            "--all", help="check every instance for as long as the time lasts", action="store_false", dest="sample"
        ),
        ONLY,
    ],
    run,
    needs_target=False,
)

"""Verifies and times instances on one problem, and prints ckProfiler's lines. An operation only supplies a `Job`."""

import argparse
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ckcupy.cli.command import Command, Parameter, UsageError, at_least
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.reference import Comparison
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.target import Array
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.trial import Measurement, Trial, compile_in_parallel, progress

CHOOSING = [
    Parameter("--list-instances", help="number the instances that take the problem, and run none", action="store_true"),
    Parameter("--instance", help="run only the instance of that number", type=at_least(0), metavar="ID"),
]


@dataclass(frozen=True)
class Job:
    operation: type[DeviceOperation[Any]]
    argument: Argument[Any]
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    shows_flop: bool = True
    time_width: int = 0  # to which an instance's time is right-aligned
    lists_declined: bool = False
    names_instance: bool = True
    names_best: bool = True
    best_heading: str = "Best Perf:"
    instances: Sequence[DeviceOperation[Any]] = ()  # to try, if not the operation's own

    def figures(self, measurement: Measurement, width: int = 0) -> str:
        tflops = f"{measurement.tflops:.6g} TFlops, " if self.shows_flop else ""
        return f"{measurement.milliseconds:>{width}.6g} ms, {tflops}{measurement.gb_per_s:.6g} GB/s"


def profiler(
    name: str, summary: str, parameters: Sequence[Parameter], make_job: Callable[[argparse.Namespace], Job]
) -> Command:
    """Returns a command that tries every instance. Its options are `verify`, `log`, and `repeat` or `time`."""

    def run(options: argparse.Namespace) -> int:
        if options.save and not stream_config(options, emulated=False).time_kernel:
            raise UsageError("--save is given, but nothing is timed; ask for timed launches")
        job = make_job(options)
        problem, chip = job.argument.problem, job.argument.target.chip
        instances = job.instances or job.operation.instances_for(chip)
        if getattr(options, "list_instances", False):
            return _list(job, instances)
        if (number := getattr(options, "instance", None)) is not None:
            instances = [_numbered(job, instances, number)]
        trial = _trial(job, options)
        measured = dict(zip(instances, measure(job, trial, instances, options), strict=True))
        usable = [op for op in instances if measured[op].is_usable]
        usable.sort(key=lambda op: (measured[op].milliseconds, op.estimate(problem, chip)))
        best = measured[usable[0]] if usable else None
        if best:
            print(f"{job.best_heading} {job.figures(best)}" + f", {best.instance}" * job.names_best)
        if options.save:
            _save(trial, [measured[op] for op in usable if op.is_repeatable])
        if options.json:
            _write_json(options, job, list(measured.values()), best)
        return int(best is None or any(each.wrong_elements for each in measured.values()))

    save = Parameter("--save", help="store the best instance, for ckcupy's functions to use", action="store_true")
    json_file = Parameter("--json", help="also write the results to this file", type=_writable, metavar="FILE")
    return Command(name, summary, [*parameters, save, json_file], run)


def run_example(job: Job, options: argparse.Namespace) -> int:
    """Runs the cost model's choice alone."""
    instance = job.operation.choose(job.argument.problem, job.argument.target.chip)
    return int(not measure(job, _trial(job, options), [instance], options)[0].is_usable)


def measure(
    job: Job, trial: Trial, instances: Sequence[DeviceOperation[Any]], options: argparse.Namespace
) -> list[Measurement]:
    compile_in_parallel([(op, job.argument) for op in instances])
    config, logs = stream_config(options, emulated=job.argument.target.chip.emulated), getattr(options, "log", False)
    if logs:
        _log(job.inputs)
    measurements = []
    for op in progress(instances, "running"):
        measurements.append(measurement := trial.measure(op, config))
        if not measurement.declined:
            tqdm.write(f"Perf: {job.figures(measurement, job.time_width)}" + f", {op.name}" * job.names_instance)
            for name, found in zip(job.outputs, trial.comparisons, strict=False):
                report(name, found)
            if logs:
                _log(job.outputs)
        elif job.lists_declined:
            tqdm.write(f"{op.name} does not support this problem")
    if getattr(options, "dump", False):
        _dump(job, trial)
    return measurements


def stream_config(options: argparse.Namespace, *, emulated: bool) -> StreamConfig:
    repeat = options.repeat if "repeat" in options else options.time * StreamConfig.repeat
    if emulated or not repeat:
        return StreamConfig(time_kernel=repeat > 0, warmup=0, repeat=1)
    if getattr(options, "iters", None) is None:
        return StreamConfig(time_kernel=True, repeat=repeat)
    flushes = bool(getattr(options, "rotatingMB", 0))
    return StreamConfig(time_kernel=True, warmup=options.warmup, repeat=options.iters, flush_cache=flushes)


def report(name: str, found: Comparison) -> None:
    """Prints how far a result is from the reference."""
    tqdm.write(f"error: {found.total_difference:.6g}")
    tqdm.write(f"max_diff: {found.max_difference:.6g}, {found.reference:.6g}, {found.result:.6g}")
    if found.wrong:
        tqdm.write(f"WRONG: {found.wrong} elements of {name}, the worst at {found.position}")


def _supporting(job: Job, instances: Sequence[DeviceOperation[Any]]) -> list[DeviceOperation[Any]]:
    return [op for op in instances if op.is_supported_argument(job.argument)]


def _list(job: Job, instances: Sequence[DeviceOperation[Any]]) -> int:
    for number, op in enumerate(able := _supporting(job, instances)):
        print(f"[{number}] {op.name}")
    print(f"Total: {len(able)} valid instances")
    return 0


def _numbered(job: Job, instances: Sequence[DeviceOperation[Any]], number: int) -> DeviceOperation[Any]:
    if number >= len(able := _supporting(job, instances)):
        raise UsageError(f"--instance is {number}, but {len(able)} instances take this problem; see --list-instances")
    return able[number]


def _trial(job: Job, options: argparse.Namespace) -> Trial:
    """Returns the job's trial, which always verifies a result that is to be saved or dumped."""
    return Trial(job.argument, verify=any(getattr(options, name, False) for name in ("verify", "save", "dump")))


def _save(trial: Trial, candidates: Sequence[Measurement]) -> None:
    if candidates:
        trial.save(candidates[0])
    print(f"Saved: {candidates[0].instance}" if candidates else "Not saved: no right instance adds in a fixed order")


def _dump(job: Job, trial: Trial) -> None:
    references = {f"{name}_host": answer.value for name, answer in zip(job.outputs, trial.expected, strict=True)}
    for name, tensor in {**job.inputs, **job.outputs, **references}.items():
        asnumpy(tensor).tofile(f"dump_{name}.bin")


def _log(tensors: Mapping[str, Array]) -> None:
    for name, tensor in tensors.items():
        tqdm.write(f"{name}: " + ",".join(f"{value:g}" for value in asnumpy(tensor).astype(float).flat))


def _writable(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text} cannot be written; name a file in a folder that exists")
    return path


def _write_json(
    options: argparse.Namespace, job: Job, measurements: Sequence[Measurement], best: Measurement | None
) -> None:
    report = {
        "operation": options.command.name,
        "arguments": {name: value for name, value in vars(options).items() if name not in ("command", "json")},
        "device": job.argument.target.title,
        "emulated": job.argument.target.chip.emulated,
        "instances": list(map(asdict, measurements)),
        "best": best and asdict(best),
    }
    options.json.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")

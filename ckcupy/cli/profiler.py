"""Verifies and times instances on one problem, and prints ckProfiler's lines. An operation only supplies a `Job`."""

import argparse
import json
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from tqdm import tqdm

from ckcupy.cli.command import Command, Parameter
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.reference import Expected
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.target import Array
from ckcupy.runtime.timing import StreamConfig


@dataclass(frozen=True)
class Job:
    operation: type[DeviceOperation[Any]]
    argument: Argument[Any]
    inputs: Mapping[str, Array]
    outputs: Mapping[str, Array]
    first_contents: Mapping[str, NDArray[Any]]  # of the outputs at each run, so that none inherits a right answer
    expected: Callable[[], Sequence[Expected]]  # for each output
    bytes: int
    flop: int = 0
    time_width: int = 0  # to which an instance's time is right-aligned
    lists_declined: bool = False
    names_instance: bool = True
    names_best: bool = True
    best_heading: str = "Best Perf:"
    instances: Sequence[DeviceOperation[Any]] = ()  # to try, if not the operation's own


@dataclass
class Measurement:
    instance: str
    declined: str | None = None  # the reason
    milliseconds: float = 0.0
    tflops: float = 0.0
    gb_per_s: float = 0.0
    wrong_elements: int | None = None  # if it was verified

    def figures(self, job: Job, width: int = 0) -> str:
        tflops = f"{self.tflops:.6g} TFlops, " if job.flop else ""
        return f"{self.milliseconds:>{width}.6g} ms, {tflops}{self.gb_per_s:.6g} GB/s"


def profiler(
    name: str, summary: str, parameters: Sequence[Parameter], make_job: Callable[[argparse.Namespace], Job]
) -> Command:
    """A command that tries every instance. Its options are `verify`, `log`, and `repeat` or `time`."""

    def run(options: argparse.Namespace) -> int:
        job = make_job(options)
        problem, chip = job.argument.problem, job.argument.target.chip
        instances = job.instances or job.operation.instances_for(chip)
        measurements = measure(job, instances, options)
        usable = [each for each in measurements if not each.declined and not each.wrong_elements]
        by_model = {op.name: op.estimate(problem, chip) for op in instances}
        best = min(usable, key=lambda each: (each.milliseconds, by_model[each.instance]), default=None)
        if best:
            print(f"{job.best_heading} {best.figures(job)}" + f", {best.instance}" * job.names_best)
        if options.json:
            _write_json(options, job, measurements, best)
        return int(best is None or any(each.wrong_elements for each in measurements))

    json_file = Parameter("--json", help="also write the results to this file", type=_writable, metavar="FILE")
    return Command(name, summary, [*parameters, json_file], run)


def run_example(job: Job, options: argparse.Namespace) -> int:
    """Runs the cost model's choice alone."""
    instance = job.operation.choose(job.argument.problem, job.argument.target.chip)
    return int(bool(measure(job, [instance], options)[0].wrong_elements))


def measure(job: Job, instances: Sequence[DeviceOperation[Any]], options: argparse.Namespace) -> list[Measurement]:
    argument = job.argument
    supported = [op for op in instances if op.is_supported_argument(argument)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        plans = pool.map(lambda op: op.plan(argument.problem, argument.target), supported)
        expected = job.expected() if options.verify else []
        for _ in _progress(plans, "compiling", len(supported)):
            pass
    logs = getattr(options, "log", False)
    if logs:
        _log(job.inputs)
    measurements = []
    for op in _progress(instances, "running", len(instances)):
        measurement = Measurement(op.name, op.is_supported_argument(argument).reason or None)
        measurements.append(measurement)
        if not measurement.declined:
            _time(job, op, stream_config(options, emulated=argument.target.chip.emulated), measurement)
            if expected:
                results = zip(job.outputs.items(), expected, strict=True)
                measurement.wrong_elements = sum(verify(name, asnumpy(x), answer) for (name, x), answer in results)
            if logs:
                _log(job.outputs)
        elif job.lists_declined:
            tqdm.write(f"{op.name} does not support this problem")
    if getattr(options, "dump", False):
        _dump(job, expected or job.expected())
    return measurements


def stream_config(options: argparse.Namespace, *, emulated: bool) -> StreamConfig:
    repeat = options.repeat if "repeat" in options else options.time * StreamConfig.repeat
    if emulated or not repeat:
        return StreamConfig(time_kernel=repeat > 0, warmup=0, repeat=1)
    return StreamConfig(time_kernel=True, repeat=repeat)


def _time(job: Job, op: DeviceOperation[Any], config: StreamConfig, measurement: Measurement) -> None:
    target = job.argument.target
    for name, contents in job.first_contents.items():
        target.copy(job.outputs[name], target.asarray(contents))
    measurement.milliseconds = milliseconds = op.run(job.argument, config)
    if milliseconds:
        measurement.tflops, measurement.gb_per_s = job.flop / 1e9 / milliseconds, job.bytes / 1e6 / milliseconds
    tqdm.write(f"Perf: {measurement.figures(job, job.time_width)}" + f", {op.name}" * job.names_instance)


def verify(name: str, result: NDArray[Any], expected: Expected) -> int:
    """Prints how far a result is from the reference, and returns how many of its elements are wrong."""
    found = expected.compare(result)
    tqdm.write(f"error: {found.total_difference:.6g}")
    tqdm.write(f"max_diff: {found.max_difference:.6g}, {found.reference:.6g}, {found.result:.6g}")
    if found.wrong:
        tqdm.write(f"WRONG: {found.wrong} elements of {name}, the worst at {found.position}")
    return found.wrong


def _dump(job: Job, expected: Sequence[Expected]) -> None:
    references = {f"{name}_host": answer.value for name, answer in zip(job.outputs, expected, strict=True)}
    for name, tensor in {**job.inputs, **job.outputs, **references}.items():
        asnumpy(tensor).tofile(f"dump_{name}.bin")


def _progress(items: Any, title: str, count: int) -> Any:
    return tqdm(items, title, count, leave=False, unit="instance", disable=None)  # None: on terminals only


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

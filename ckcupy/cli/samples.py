"""Chooses the samples and the instances that `compile`, `selftest` and `report` work through."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

from ckcupy.cli.command import Parameter, UsageError
from ckcupy.fusion.samples import SAMPLES as FUSED_SAMPLES
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.samples import Sample, all_samples
from ckcupy.runtime.chips import Chip


class Case(NamedTuple):
    sample: Sample
    argument: Argument[Any]
    instances: list[DeviceOperation[Any]]


ONLY = Parameter("--only", help="check the problems whose names start so, as gemm", type=str, nargs="+", metavar="NAME")
CHOICE = [Parameter("--sample", help="take one instance for each kind of problem, not all", action="store_true"), ONLY]


def wanted_samples(options: argparse.Namespace) -> list[Sample]:
    samples = [*all_samples(), *FUSED_SAMPLES]
    for start in options.only or ():
        if not any(sample.name.startswith(start) for sample in samples):
            names = ", ".join(dict.fromkeys(sample.name.split()[0].rstrip(",") for sample in samples))
            raise UsageError(f"--only is {start!r}, and no problem's name starts so; try {names}")
    if options.only:
        return [sample for sample in samples if sample.name.startswith(tuple(options.only))]
    return [sample for sample in samples if not (options.sample and sample.is_extra)]


def cases(chip: Chip, options: argparse.Namespace) -> Iterator[Case]:
    """Yields the cases that the options choose. Their arrays are on the current target, whatever the chip."""
    seen: set[DeviceOperation[Any]] = set()
    for sample in wanted_samples(options):
        argument = sample.argument()
        able = [op for op in sample.operation.instances_for(chip) if not op.unsupported_reason(argument.problem, chip)]
        own = [op for op in able if sample.first in op.name][:1]
        others = [] if options.sample else [op for op in able if sample.is_for_all or op not in seen]
        instances = list(dict.fromkeys(own + others))
        seen.update(instances)
        yield Case(sample, argument, instances)

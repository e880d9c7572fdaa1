"""Compiles every operation's instances for a chip, with no GPU, and shows what each kernel takes of it."""

import argparse
import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ckcupy.cli.command import Command, Parameter
from ckcupy.cli.gate import inspection_for
from ckcupy.cli.samples import CHOICE, cases
from ckcupy.runtime.chips import KNOWN_CHIPS, Chip, named_chip
from ckcupy.runtime.current import emulate
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.toolchains import toolchain
from ckcupy.tuning.trial import progress

_NAME_WIDTHS = {"problem": 19, "instance": 66, "kernel": 18}
_LEAST_WIDTH = 6  # of a figure


class Kernel(NamedTuple):
    sample: str
    instance: str
    launch: Launch


def run(options: argparse.Namespace) -> int:
    chip = named_chip(options.chip)
    tools, kernels = toolchain(chip, options.compiler), _kernels(chip, options)
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)
    failures, pool = 0, ThreadPoolExecutor(os.cpu_count())
    inspect = inspection_for(chip)
    print(_row(_NAME_WIDTHS, inspect.columns, inspect.columns))
    try:
        builds = progress(pool.map(tools.build, [kernel.launch for kernel in kernels]), "compiling", len(kernels))
        for number, (kernel, build) in enumerate(zip(kernels, builds, strict=True)):
            names = kernel.sample, kernel.instance, kernel.launch.program.entry
            inspection = inspect(kernel.launch.program, build, chip)
            faults = inspection.faults(options.allow_spills)
            tqdm.write(f"{_row(names, inspection.figures(), inspect.columns)}  {', '.join(faults)}".rstrip())
            failures += bool(faults)
            if options.output:
                stem = re.sub(r"\W+", "_", " ".join([f"{number:03}", *names]))
                (options.output / (stem + tools.suffix)).write_bytes(build.binary)
    finally:
        pool.shutdown(cancel_futures=True)
    print(f"{len(kernels)} kernels for {chip.name}, by {tools.name}: {failures or 'none'} with faults")
    return int(failures > 0)


def _row(names: Iterable[str], figures: Iterable[object], columns: Iterable[str]) -> str:
    left = (f"{name:<{width}}" for name, width in zip(names, _NAME_WIDTHS.values(), strict=True))
    right = (f"{x:>{max(len(title), _LEAST_WIDTH)}}" for x, title in zip(figures, columns, strict=True))
    return " ".join([*left, *right])


def _kernels(chip: Chip, options: argparse.Namespace) -> list[Kernel]:
    """Returns the kernels of the chosen samples. A kernel that several instances share is listed once."""
    kernels: dict[str, Kernel] = {}
    with emulate(chip.name):
        for case in cases(chip, options):
            for op in case.instances:
                for launch in op.launches(case.argument.problem, chip):
                    kernels.setdefault(launch.source(chip), Kernel(case.sample.name, op.name, launch))
    return list(kernels.values())


COMMAND = Command(
    "compile",
    "compile the kernels for a chip, with no GPU; fail on spills and other faults in their machine code",
    [
        Parameter("--chip", help=f"such as {', '.join(KNOWN_CHIPS)}", type=str, required=True),
        Parameter(
            "--compiler",
            help="for AMD: a clang, 'hiprtc', or the path of libhiprtc.so (default: ROCm's clang, or else the newest)",
            type=str,
        ),
        Parameter("--output", help="keep the code objects in this folder", type=Path, metavar="DIR"),
        Parameter("--allow-spills", help="registers that a kernel may spill (default: 0)", default=0, metavar="N"),
        *CHOICE,
    ],
    run,
    needs_target=False,
)

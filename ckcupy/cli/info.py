"""What this installation would run on, and with what."""

import argparse
import platform

import numpy as np

import ckcupy
from ckcupy.cli.command import Command
from ckcupy.ops.base import DeviceOperation
from ckcupy.runtime.cache import cache_folder
from ckcupy.runtime.chips import KB
from ckcupy.runtime.current import current_target
from ckcupy.runtime.target import Target


def describe_installation() -> str:
    return f"{ckcupy.__version__}, on Python {platform.python_version()}, {platform.platform()}"


def describe_machine(target: Target) -> str:
    chip, xp = target.chip, target.xp
    lines = {
        "ckcupy": describe_installation(),
        "arrays": f"{xp.__name__} {xp.__version__}" + f", numpy {np.__version__}" * (not chip.emulated),
        "device": target.title,
        "chip": f"{chip.name}: {chip.compute_units} units, {chip.lanes} lanes a wave, "
        f"{chip.shared_bytes // KB} KB shared",
        "compiler": target.compiler.version,
    }
    return "\n".join(f"{name:<10}{value}" for name, value in lines.items())


def run(_: argparse.Namespace) -> int:
    target = current_target()
    print(describe_machine(target))
    print(f"cache     {cache_folder()}")
    for name in ckcupy.__all__:
        operation = getattr(ckcupy, name)
        if isinstance(operation, type) and issubclass(operation, DeviceOperation):
            print(f"\n{name}", *(f"  {op.name}" for op in operation.instances_for(target.chip)), sep="\n")
    return 0


COMMAND = Command("info", "show the device, the compiler, the cache folder and the instances", [], run)

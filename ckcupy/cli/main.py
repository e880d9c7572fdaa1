"""Parses the command line, picks the GPU or the emulator, and turns errors into messages and exit statuses."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import ckcupy
from ckcupy.cli import (
    cache,
    compile,
    contraction,
    conv,
    demo,
    gemm,
    grouped_conv,
    info,
    pool,
    reduce,
    report,
    rows,
    selftest,
    tile_copy,
    tune,
)
from ckcupy.cli.command import Command
from ckcupy.runtime.current import DEFAULT_EMULATED_CHIP, current_target, emulate
from ckcupy.runtime.errors import CompileError, EmulationError, SetupError

COMMANDS = [
    *(module.COMMAND for module in (demo, info, selftest, report, compile, tune, cache)),
    *(command for module in (gemm, contraction, conv, grouped_conv, reduce, rows) for command in module.PROFILERS),
]
EXAMPLES = [*gemm.EXAMPLES, *reduce.EXAMPLES, *tile_copy.EXAMPLES, *pool.EXAMPLES]

FAILED, BAD_ARGUMENTS, INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with _any_target() if options.command.needs_target else contextlib.nullcontext():
            return int(options.command.run(options))
    except ValueError as error:
        return _complain(options, error, BAD_ARGUMENTS)
    except BrokenPipeError:  # the reader has gone; Python would try to flush to it once more
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (SetupError, CompileError, ArithmeticError, EmulationError, MemoryError, OSError) as error:
        return _complain(options, error, FAILED)
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ckcupy",
        description="Composable Kernel's operations on CuPy. The profiler's commands take ckProfiler's arguments.",
        epilog="With no GPU, kernels run on the CPU emulator. CKCUPY_EMULATE=<chip> chooses the chip that it plays.",
    )
    parser.add_argument("--version", action="version", version=f"ckcupy {ckcupy.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_commands(commands, COMMANDS)
    summary = "run one of Composable Kernel's example programs"
    examples = commands.add_parser("example", help=summary, description=summary)
    _add_commands(examples.add_subparsers(required=True, metavar="EXAMPLE"), EXAMPLES)
    return parser


def _add_commands(subparsers: Any, commands: Sequence[Command]) -> None:
    for command in commands:
        parser = subparsers.add_parser(command.name, help=command.summary, description=command.summary)
        parser.set_defaults(command=command)
        for parameter in command.parameters:
            parameter.add_to(parser)


@contextlib.contextmanager
def _any_target() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        try:
            current_target()
            why = "Emulation is switched on"
        except SetupError as error:
            stack.enter_context(emulate(DEFAULT_EMULATED_CHIP))
            why = str(error).partition(";")[0]  # the rest is advice to emulate
        if (chip := current_target().chip).emulated:
            print(f"{why}, so the CPU plays {chip.name}. All times are emulated, and say nothing of a GPU's.")
        yield


def _complain(options: argparse.Namespace, error: Exception, status: int) -> int:
    print(f"ckcupy {options.command.name}: error: {error}", file=sys.stderr)
    return status

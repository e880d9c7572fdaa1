"""How a command is declared: a name, its arguments with their help, and a function to run."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class UsageError(ValueError):
    """Arguments that parse one by one, but make no sense together."""


class Parameter:
    """Takes `argparse.add_argument`'s arguments. The default is an integer."""

    def __init__(self, *names: str, help: str, **options: Any) -> None:
        self._names, self._options = names, {"help": help, **({} if "action" in options else {"type": int}), **options}

    def optional(self, default: Any = None) -> "Parameter":
        """Returns the same positional argument, with a default so that it may be left out."""
        help = self._options["help"] + ("" if default is None else f" (default: {default})")
        return Parameter(*self._names, **{**self._options, "help": help}, nargs="?", default=default)

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(*self._names, **self._options)


class Command(NamedTuple):
    name: str
    summary: str
    parameters: Sequence[Parameter]
    run: Callable[[argparse.Namespace], int]  # returns the exit status
    needs_target: bool = True  # a GPU, or else the emulator


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        number = int(text, 16 if text.lower().startswith("0x") else 10)
        if number < least:
            raise argparse.ArgumentTypeError(f"{text} is too small; give {least} or more")
        return number

    return integer


def size(name: str, help: str) -> Parameter:
    return Parameter(name, help=help, type=at_least(1))


def numbered(meanings: Iterable[str]) -> str:
    return "; ".join(f"{number}: {meaning}" for number, meaning in enumerate(meanings))


def code(name: str, meanings: Sequence[str]) -> Parameter:
    """Returns a parameter whose number stands for one of several choices."""
    return Parameter(name, help=numbered(meanings), choices=range(len(meanings)), metavar=name)


def known_code(name: str, meanings: Mapping[int, str], lacking: Mapping[int, str]) -> Parameter:
    """Returns such a parameter. ckProfiler has the `lacking` numbers too, and those are refused by their meaning."""
    taken = "; ".join(f"{number}: {meaning}" for number, meaning in meanings.items())

    def integer(text: str) -> int:
        if (number := int(text)) in meanings:
            return number
        what = f"stands for {lacking[number]}, which ckcupy lacks" if number in lacking else "has no meaning"
        raise argparse.ArgumentTypeError(f"{number} {what}; it takes {taken}")

    return Parameter(name, help=taken, type=integer)


def all_or_none(options: argparse.Namespace, names: Sequence[str], defaults: Sequence[int]) -> None:
    """Fills in a group of optional arguments that was left out."""
    missing = [name for name in names if getattr(options, name) is None]
    if len(missing) == len(names):
        vars(options).update(zip(names, defaults, strict=True))
    elif missing:
        raise UsageError(f"{missing[0]} is missing; give all of {' '.join(names)}, or none")


VERIFY = code("verify", ["do not verify", "compare each result with float64"])
LOG = code("log", ["print no tensors", "print the tensors"])
REPEAT = Parameter("repeat", help="timed launches; 0 runs each instance once, untimed", type=at_least(0))
TIME = code("time", ["run once, untimed", "time the kernel"])

"""What a report has found, and its text, which names no user, host or path."""

import os
import platform
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from ckcupy.cli.report.check import Check
from ckcupy.cli.selftest import LONGEST_MESSAGE

_PATH = re.compile(r"""(?:\b[A-Za-z]:|~|(?<![\w)]))[/\\][^\s'":,()]+""")
_TIMES = "Each is a mean in milliseconds, with cold caches."
_EMULATED_TIMES = "These milliseconds are the CPU emulator's and NumPy's, and say nothing about a card."


@dataclass
class Failure:
    title: str
    message: str
    check: Check | None = None  # the smallest that is known to fail


@dataclass
class Timing:
    """A time is in milliseconds, or None if it was not measured."""

    problem: str
    peer: str
    instance: str = ""
    ours: float | None = None
    theirs: float | None = None


@dataclass
class Report:
    machine: str = ""
    is_emulated: bool = False
    passed: int = 0
    failures: list[Failure] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    peer_errors: list[str] = field(default_factory=list)
    not_reached: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        late = f" The time ran out before {len(self.not_reached)} more." if self.not_reached else ""
        return f"{self.passed} checks against float64 passed, and {len(self.failures) or 'none'} failed.{late}"

    def as_markdown(self) -> str:
        parts = ["# ckcupy report", _fenced(_PATH.sub("<path>", self.machine)), self.summary]
        for failure in self.failures:
            parts += [f"## Failed: {failure.title}", _fenced(_message(failure.message))]
            if failure.check:
                parts += ["The smallest call found that fails:", _fenced(failure.check.as_python(), "python")]
        if self.timings:
            parts += ["## Timings", _EMULATED_TIMES if self.is_emulated else _TIMES, self._table()]
        if self.peer_errors:
            parts += ["CuPy itself failed:", _fenced("\n".join(dict.fromkeys(map(_message, self.peer_errors))))]
        if self.not_reached:
            parts += ["## Not reached", "\n".join(f"- {title}" for title in self.not_reached)]
        return "\n\n".join(parts) + "\n"

    def _table(self) -> str:
        rows = [["Problem", "ckcupy", "CuPy", "Speed-up", "CuPy's way", "Instance"], ["-"] * 6]
        for x in self.timings:
            figures = x.ours, x.theirs, x.theirs / x.ours if x.ours and x.theirs else None
            rows.append([x.problem, *(f"{y:.3g}" if y else "-" for y in figures), x.peer, x.instance])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _fenced(text: str, language: str = "text") -> str:
    return f"```{language}\n{text}\n```"


def _message(text: str) -> str:
    """Returns a message of a compiler or a driver, on one line, and without what it says of this machine's owner."""
    if (home := Path(os.path.expanduser("~"))).name:  # whose name may have spaces
        text = text.replace(str(home), "~")
    text = _PATH.sub("<path>", text)
    for name in {home.name, os.environ.get("USER", ""), platform.node()} - {"", "root"}:
        text = re.sub(rf"\b{re.escape(name)}\b", "<name>", text)
    return textwrap.shorten(text, LONGEST_MESSAGE)

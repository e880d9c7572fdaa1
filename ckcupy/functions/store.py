"""The tuning store: which instance won each problem on each chip. docs/tuning.md gives the format.

An entry is a file of its own, replaced whole, so processes need no lock.
"""

import contextlib
import json
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ckcupy.ops.base import DeviceOperation
from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import named_instance
from ckcupy.runtime.cache import DIGEST_PATTERN, cache_folder, cache_folder_name, digest, write_whole
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.tensors import Tensor

FORMAT = 1
FOLDER = "tuned"


class Key(NamedTuple):
    chip: str
    problem: str
    arrays: str
    formulas: str

    @classmethod
    def of(cls, problem: Problem, chip: Chip) -> "Key":
        problem = problem.stored_as
        groups = problem.reads, problem.elementwise_reads, problem.writes
        return cls(
            f"{'emulated ' * chip.emulated}{chip.name} with {chip.compute_units} units",
            problem.summary,
            " | ".join("; ".join(map(_layout, group)) for group in groups),
            digest(*(line for formula in problem.formulas for line in formula.fingerprint)),
        )

    @property
    def path(self) -> Path:
        return store_folder() / f"{digest(*self)}.json"


class Entry(NamedTuple):
    key: Key
    instance: str
    milliseconds: float


_unsaved: dict[Path, Entry] = {}


def store_folder() -> Path:
    return cache_folder() / FOLDER


def save(entry: Entry) -> None:
    """Writes an entry. An unreadable file in its place is set aside, because a later version may have written it."""
    path = entry.key.path
    fields = {"format": FORMAT, **entry.key._asdict(), "instance": entry.instance, "milliseconds": entry.milliseconds}
    try:
        with contextlib.suppress(FileNotFoundError):
            if (content := path.read_bytes()) and not _parse(path, content):
                write_whole(path.with_suffix(f".{digest(content.hex())}.unread"), content)
        write_whole(path, f"{json.dumps(fields, indent=1)}\n".encode())
        _unsaved.pop(path, None)
    except OSError as error:
        _unsaved[path] = entry
        _warn(f"cannot write to {store_folder()} ({error.strerror}), so winners will be lost when this process ends")


def winner(problem: Problem, chip: Chip) -> DeviceOperation[Any] | None:
    if os.environ.get("CKCUPY_TUNED") == "0" or not (_unsaved or os.access(f"{cache_folder_name()}/{FOLDER}", os.F_OK)):
        return None
    path = Key.of(problem, chip).path
    entry = _unsaved.get(path) or _read(path)
    if not entry:
        return None
    try:
        op = named_instance(problem, chip, entry.instance)
        op.require_support(problem, chip)
        if not op.is_repeatable:
            raise ValueError(f"{op.name} adds in no fixed order, so it runs only when named")
    except ValueError as error:
        _warn(f"{path} is outdated, and is skipped; tune {problem.summary} again ({error})")
        return None
    return None if op.is_switched_off else op


def entries() -> list[Entry]:
    return sorted(filter(None, map(_read, store_folder().glob(f"{DIGEST_PATTERN}.json"))))


def stored_files() -> list[Path]:
    """Returns the store's files, including those that cannot be read."""
    return list(store_folder().glob(f"{DIGEST_PATTERN}.*"))


def _read(path: Path) -> Entry | None:
    try:
        return _parse(path, path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        _warn(f"{path} cannot be read, and is skipped ({error.strerror})")
        return None


def _parse(path: Path, content: bytes) -> Entry | None:
    try:
        fields = json.loads(content)
        if fields["format"] != FORMAT:
            _warn(f"{path} has format {fields['format']!r:.40}, and is skipped; this version of ckcupy reads {FORMAT}")
            return None
        entry = Entry(Key(*map(fields.__getitem__, Key._fields)), fields["instance"], float(fields["milliseconds"]))
        if entry.key.path != path:
            raise ValueError("its content does not match its name")
        if not all(map(str.isprintable, (*entry.key, entry.instance))):
            raise ValueError("it holds control characters")
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        _warn(f"{path} is damaged, and is skipped; tune its problem again ({error!r:.200})")
        return None
    return entry


def _layout(x: Tensor) -> str:
    strides = [stride if length > 1 else 0 for length, stride in zip(x.shape, x.strides, strict=True)]
    return f"{x.dtype} {list(x.shape)} by {strides} at {x.alignment}"


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)

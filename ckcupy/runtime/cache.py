"""Compiled kernels on disk. Deleting them is always safe.

An entry is named by a digest of all that went into it. It is the binary followed by a checksum, which loaders ignore
and which tells a damaged entry from a sound one.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
import threading
import warnings
from pathlib import Path
from typing import NamedTuple

from ckcupy.runtime.compilers import Compiler

_DIGEST_LENGTH = 32
DIGEST_PATTERN = "[0-9a-f]" * _DIGEST_LENGTH
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DRAFT_PREFIX, _WRITE_ATTEMPTS = "draft-", 100

_building: dict[str, threading.Lock] = {}
_falling_back = threading.Lock()


def cache_folder() -> Path:
    return Path(cache_folder_name())


def cache_folder_name() -> str:
    if chosen := os.environ.get("CKCUPY_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ckcupy")


class Compiled(NamedTuple):
    path: Path  # which another process may delete at any time
    content: bytes


def compiled(source: str, compiler: Compiler, chip_name: str) -> Compiled:
    """Returns the compiled source. It is built if it is missing from the cache, or damaged."""
    name = digest(source, compiler.version, chip_name, *compiler.options) + compiler.suffix
    with _building.setdefault(name, threading.Lock()):
        path = cache_folder() / name
        if content := _sound_content(path):
            return Compiled(path, content)
        binary = compiler.compile(source)
        content = binary + _checksum(path, binary)
        try:
            return Compiled(write_whole(path, content), content)
        except OSError as error:
            with _falling_back:
                stand_in = _temporary_folder(path.parent, error.strerror)
            return Compiled(write_whole(Path(stand_in.name, name), content), content)


def cached_kernels() -> list[Path]:
    """Returns the paths of the compiled kernels, and of no other file that the user keeps in the folder."""
    return [path for suffix in ("so", "cubin", "hsaco") for path in cache_folder().glob(f"{DIGEST_PATTERN}.{suffix}")]


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:_DIGEST_LENGTH]


def write_whole(path: Path, content: bytes) -> Path:
    """Writes a file atomically: a reader sees all of the old content or all of the new, even after a crash."""
    for _ in range(_WRITE_ATTEMPTS - 1):
        with contextlib.suppress(FileNotFoundError):  # another process has run `remove_drafts`
            return _write_through_draft(path, content)
    return _write_through_draft(path, content)


def remove_drafts(folder: Path) -> None:
    """Removes what `write_whole` leaves if it is killed. A folder that holds a file of the user's stays."""
    for drafts in folder.glob(f"{_DRAFT_PREFIX}*"):
        with contextlib.suppress(OSError):
            for draft in drafts.glob(f"{DIGEST_PATTERN}.*"):
                draft.unlink()
            drafts.rmdir()


def _write_through_draft(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=path.parent, ignore_cleanup_errors=True) as drafts:
        draft = Path(drafts, path.name)
        draft.write_bytes(content)
        return draft.replace(path)


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _sound_content(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if content[-_CHECKSUM_BYTES:] == _checksum(path, content[:-_CHECKSUM_BYTES]) else None


@functools.cache
def _temporary_folder(instead_of: Path, why: str | None) -> tempfile.TemporaryDirectory[str]:
    warnings.warn(
        f"cannot write to {instead_of} ({why}), so every process will compile its kernels again; "
        "set CKCUPY_CACHE_DIR to a folder that can be written",
        RuntimeWarning,
        stacklevel=2,
    )
    return tempfile.TemporaryDirectory(prefix="ckcupy-")

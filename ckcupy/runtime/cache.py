"""Compiled kernels on disk. Deleting them is always safe.

An entry is named by a digest of all that went into it. It is the binary followed by a checksum, which loaders ignore
and which tells a damaged entry from a sound one.
"""

import functools
import hashlib
import os
import tempfile
import threading
import warnings
from pathlib import Path

from ckcupy.runtime.compilers import Compiler

_DIGEST_LENGTH = 32
DIGEST_PATTERN = "[0-9a-f]" * _DIGEST_LENGTH
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_building: dict[str, threading.Lock] = {}
_falling_back = threading.Lock()


def cache_folder() -> Path:
    if chosen := os.environ.get("CKCUPY_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(chosen)))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ckcupy")


def compiled(source: str, compiler: Compiler, chip_name: str) -> Path:
    """The file that holds the compiled source. It is built if it is missing or damaged."""
    name = digest(source, compiler.version, chip_name, *compiler.options) + compiler.suffix
    with _building.setdefault(name, threading.Lock()):
        path = cache_folder() / name
        if _is_sound(path):
            return path
        binary = compiler.compile(source)
        try:
            return _write(path, binary)
        except OSError as error:
            with _falling_back:
                stand_in = _temporary_folder(path.parent, error.strerror)
            return _write(Path(stand_in.name, name), binary)


def cached_kernels() -> list[Path]:
    """The user may keep other files in the folder too."""
    return [path for suffix in ("so", "cubin", "hsaco") for path in cache_folder().glob(f"{DIGEST_PATTERN}.{suffix}")]


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:_DIGEST_LENGTH]


def write_whole(path: Path, content: bytes) -> Path:
    """Whoever reads the file sees all of its old content or all of the new, even if this process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="draft-", dir=path.parent) as drafts:
        draft = Path(drafts, path.name)
        draft.write_bytes(content)
        return draft.replace(path)


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _is_sound(path: Path) -> bool:
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return content[-_CHECKSUM_BYTES:] == _checksum(path, content[:-_CHECKSUM_BYTES])


def _write(path: Path, binary: bytes) -> Path:
    return write_whole(path, binary + _checksum(path, binary))


@functools.cache
def _temporary_folder(instead_of: Path, why: str | None) -> tempfile.TemporaryDirectory[str]:
    warnings.warn(
        f"cannot write to {instead_of} ({why}), so every process will compile its kernels again; "
        "set CKCUPY_CACHE_DIR to a folder that can be written",
        RuntimeWarning,
        stacklevel=2,
    )
    return tempfile.TemporaryDirectory(prefix="ckcupy-")

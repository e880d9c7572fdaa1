"""Lists and clears the cache folder: compiled kernels, and tuned winners."""

import argparse
from pathlib import Path

from ckcupy.cli.command import Command, Parameter
from ckcupy.functions import store
from ckcupy.runtime.cache import cache_folder, cached_kernels, remove_drafts


def run(options: argparse.Namespace) -> int:
    files = {"kernels": cached_kernels(), "winners": store.stored_files()}
    for kind in [options.only] if options.only else files:
        size = sum(map(_size, files[kind]))
        summary = f"{len(files[kind])} files of {kind}, {size / 1e6:.3g} MB, in {cache_folder()}"
        if options.action == "clear":
            for path in files[kind]:
                path.unlink(missing_ok=True)
            remove_drafts(cache_folder() if kind == "kernels" else store.store_folder())
            print(f"Deleted {summary}")
            continue
        print(summary)
        for entry in store.entries() if kind == "winners" else ():
            print(f"  {entry.key.chip}: {entry.key.problem}: {entry.instance}, {entry.milliseconds:.4g} ms")
    return 0


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # another process has cleared the cache
        return 0


COMMAND = Command(
    "cache",
    "list or clear the compiled kernels and the tuned winners",
    [
        Parameter("action", help="what to do", type=str, choices=("list", "clear")).optional("list"),
        Parameter("--only", help="leave the other kind alone", type=str, choices=("kernels", "winners")),
    ],
    run,
    needs_target=False,
)

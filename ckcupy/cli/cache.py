"""Lists and clears the cache folder: compiled kernels, and tuned winners."""

import argparse

from ckcupy.cli.command import Command, Parameter
from ckcupy.functions import winners
from ckcupy.runtime.cache import cache_folder, cached_kernels


def run(options: argparse.Namespace) -> int:
    files = {"kernels": cached_kernels(), "winners": winners.stored_files()}
    for kind in [options.only] if options.only else files:
        size = sum(path.stat().st_size for path in files[kind])
        summary = f"{len(files[kind])} files of {kind}, {size / 1e6:.3g} MB, in {cache_folder()}"
        if options.action == "clear":
            for path in files[kind]:
                path.unlink(missing_ok=True)
            print(f"Deleted {summary}")
            continue
        print(summary)
        for entry in winners.entries() if kind == "winners" else ():
            print(f"  {entry.key.chip}: {entry.key.problem}: {entry.instance}, {entry.milliseconds:.4g} ms")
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

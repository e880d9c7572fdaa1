"""Tunes each problem of a CSV file."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

import ckcupy as ck
from ckcupy.cli.command import Command, Parameter, UsageError, numbered
from ckcupy.cli.data import CENTRED, DTYPES, Filler
from ckcupy.cli.gemm import LAYOUTS
from ckcupy.cli.lists.columns import ignored_columns
from ckcupy.cli.lists.problems import KINDS, Listed, Operand
from ckcupy.cli.lists.table import Row, distinct_lines, plain, read_lines, read_table
from ckcupy.cli.lists.tunable_op import read_tunable_ops
from ckcupy.ops.reduce_ops import OPERATORS
from ckcupy.runtime.current import current_target
from ckcupy.runtime.target import Array
from ckcupy.tuning.result import Tuning
from ckcupy.tuning.trial import progress


def run(options: argparse.Namespace) -> int:
    for call, row in progress(list(read_calls(options).items()), "problems"):
        with _blaming(row):
            tuning = _tune(call, verify=not options.no_verify)
        best, default = (tuning.measurement(name).milliseconds for name in (tuning.best, tuning.default))
        tqdm.write(f"{tuning.problem}: {tuning.best}, {best:.4g} ms (the cost model's choice: {default:.4g} ms)")
    return 0


def read_calls(options: argparse.Namespace) -> dict[Listed, Row]:
    """Returns each call of the file once, with its first row. So all rows are checked before any is tuned."""
    path, target = options.file, current_target()
    lines = read_lines(path)
    needed = {name: kind.needed for name, kind in KINDS.items()}
    rows = read_tunable_ops(path, distinct_lines(path, lines)) or read_table(path, lines, needed)
    allowed = {plain(name) for names in options.ignore or () for name in names.split(",")}
    if ignored := ignored_columns(rows, allowed):
        print(f"These columns are not read: {', '.join(ignored)}")
    calls: dict[Listed, Row] = {}
    for row in rows:
        with _blaming(row):
            for name in allowed:
                row.cells.pop(name, None)
            call = KINDS[row.kind].read(row, options)
            target.check_size(max(call.work, *(x.span for x in (*call.inputs, call.out) if x)))
        calls.setdefault(call, row)
    return calls


def _tune(call: Listed, *, verify: bool) -> Tuning:
    fill = Filler(init=2)

    def array(x: Operand) -> Array:
        byte_strides = tuple(stride * x.dtype.itemsize for stride in x.strides)
        return current_target().view(ck.asarray(fill(x.span, x.dtype, CENTRED)), x.shape, byte_strides, x.dtype)

    out, epilogue = call.out and array(call.out), call.bias and ck.epilogues.bias(array(call.bias))
    inputs = map(array, call.inputs)
    tuning: Tuning = ck.tune(call.function, *inputs, out=out, epilogue=epilogue, verify=verify, **dict(call.options))
    return tuning


@contextlib.contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, TypeError, MemoryError) as error:
        raise UsageError(f"{row.place}: {error}") from None


COMMAND = Command(
    "tune",
    "tune each problem of a CSV file, and store the winners",
    [
        Parameter(
            "file",
            help="a table with the columns m, n, k; or shape (as 64x4x280) and axes (as 0 2); or n, c, h, w, k, r, s; "
            "or a log of hipblaslt-bench, or a file of PyTorch's TunableOp. The manual lists the optional columns",
            type=Path,
        ),
        Parameter("--dtype", help="for rows with no type (default: f16)", type=str, choices=DTYPES, default="f16"),
        Parameter(
            "--layout",
            help=f"for products with no layout (default: 0); {numbered(LAYOUTS)}",
            choices=range(len(LAYOUTS)),
            default=0,
        ),
        Parameter("--op", help="for reductions with no op (default: sum)", type=str, choices=OPERATORS, default="sum"),
        Parameter("--ignore", help="do not read these columns", action="append", metavar="COLUMN,..."),
        Parameter(
            "--no-verify",
            help="skip the comparison with float64, which is slow for large problems",
            action="store_true",
        ),
    ],
    run,
)

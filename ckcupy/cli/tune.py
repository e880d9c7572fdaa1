"""Tunes each problem of a CSV file."""

import argparse
import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

import ckcupy as ck
from ckcupy.cli.command import Command, Parameter, UsageError
from ckcupy.cli.data import CENTRED, DTYPES, Filler
from ckcupy.cli.gemm import LAYOUTS
from ckcupy.cli.table import Row, read_table
from ckcupy.ops.reduce.operators import OPERATORS
from ckcupy.ops.windows import Window
from ckcupy.runtime.current import current_target
from ckcupy.runtime.tensors import Shape
from ckcupy.tuning.trial import progress


class Listed(NamedTuple):
    """A call, before its arrays are made."""

    function: Callable[..., Any]
    shapes: list[Shape]
    options: dict[str, Any]
    work: int
    transposed: tuple[bool, ...] = (False, False)  # whether each matrix is stored by columns


def _gemm(row: Row, _: argparse.Namespace) -> Listed:
    m, n, k = (row.number(side, 1) for side in "mnk")
    if (layout := row.number("layout", 0, default=0)) >= len(LAYOUTS):
        raise ValueError(f"layout is {layout}; the profiler's codes are 0 to {len(LAYOUTS) - 1}")
    transposed = tuple(order == "col" for order in list(LAYOUTS.values())[layout])
    return Listed(ck.matmul, [(m, k), (k, n)], {}, m * n * k, transposed)


def _conv(row: Row, _: argparse.Namespace) -> Listed:
    n, c, h, w, k, r, s = (row.number(side, 1) for side in "nchwkrs")
    options = {
        option: tuple(row.number(f"{column}_{side}", least, default=least) for side in "hw")
        for option, column, least in (("stride", "stride", 1), ("padding", "pad", 0), ("dilation", "dilation", 1))
    }
    window = Window.of((r, s), **options)
    pixels = window.sweep(0, h).outputs * window.sweep(1, w).outputs
    return Listed(ck.conv2d, [(n, h, w, c), (k, r, s, c)], options, n * c * max(pixels * k * r * s, h * w))


def _reduce(row: Row, options: argparse.Namespace) -> Listed:
    shape, axes = row.numbers("shape", 1), row.numbers("axes", 0)
    if max(axes) >= len(shape) or len(set(axes)) < len(axes):
        raise ValueError(f"axes is {axes}; they must differ, and be below the shape's {len(shape)}")
    return Listed(ck.reduce, [shape], {"op": options.op, "axis": axes}, math.prod(shape))


READERS = {"convolutions": _conv, "products": _gemm, "reductions": _reduce}
COLUMNS = {"convolutions": list("nchwkrs"), "products": list("mnk"), "reductions": ["shape", "axes"]}


def run(options: argparse.Namespace) -> int:
    """Every row is read before any is tuned."""
    (kind, rows), target, dtype = read_table(options.file, COLUMNS), current_target(), DTYPES[options.dtype]
    calls = []
    for row in rows:
        with _blaming(row):
            calls.append(READERS[kind](row, options))
            target.check_size(calls[-1].work)
    for row, call in progress(list(zip(rows, calls, strict=True)), "problems"):
        with _blaming(row):
            fill = Filler(init=2)
            arrays = [
                ck.asarray(fill(shape[::-1], dtype, CENTRED)).T
                if by_columns
                else ck.asarray(fill(shape, dtype, CENTRED))
                for shape, by_columns in zip(call.shapes, call.transposed, strict=False)
            ]
            tuning = ck.tune(call.function, *arrays, verify=not options.no_verify, **call.options)
        best, default = (tuning.measurement(name).milliseconds for name in (tuning.best, tuning.default))
        tqdm.write(f"{tuning.problem}: {tuning.best}, {best:.4g} ms (the cost model's choice: {default:.4g} ms)")
    return 0


@contextlib.contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, MemoryError) as error:
        raise UsageError(f"{row.place}: {error}") from None


COMMAND = Command(
    "tune",
    "tune each problem of a CSV file, and store the winners",
    [
        Parameter(
            "file",
            help="with the columns m, n, k, and perhaps layout; or shape (as 64x4x280) and axes (as 0 2); or "
            "n, c, h, w, k, r, s, and perhaps stride_h, stride_w, pad_h, pad_w, dilation_h, dilation_w",
            type=Path,
        ),
        Parameter("--dtype", help="the arrays' type (default: f16)", type=str, choices=DTYPES, default="f16"),
        Parameter("--op", help="the reductions' operation (default: sum)", type=str, choices=OPERATORS, default="sum"),
        Parameter(
            "--no-verify",
            help="skip the comparison with float64, which is slow for large problems",
            action="store_true",
        ),
    ],
    run,
)

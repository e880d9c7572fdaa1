"""How the portable kernel reads a factor. Other kinds of factor register their own ways."""

import functools
import math
from typing import NamedTuple

from ckcupy.ops.gemm.loop import Loader
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.runtime.launch import Address
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import round_up

MAX_TILE_SIDE = 256


class Reading(NamedTuple):
    """Of one factor's tiles."""

    tile: str  # the type in shared memory
    threads: int
    rows: int
    read: int  # elements at once


@functools.singledispatch
def read_width(factor: Matrix, chunk: int) -> int:
    """The most elements of a chunk that can be read at once.

    Only along K may a line end inside a read, unless the line is in a workspace, and so padded.
    """
    lines = factor.in_memory_order
    may_end_anywhere = factor.is_row_major or factor.slot < 0
    return math.gcd(lines.aligned_run(chunk), 0 if may_end_anywhere else lines.columns) if _is_near(lines) else 1


@functools.singledispatch
def loader(factor: Matrix, reading: Reading) -> Loader:
    is_near, readable_rows = (
        _is_near(factor.in_memory_order),
        round_up(factor.rows, 1 if factor.is_row_major else reading.read),
    )
    return Loader(
        "gemm/portable/dense_loader.h",
        template("DenseLoader", factor.dtype, reading.tile, reading.threads, reading.read, is_near),
        (Address.of(factor), factor.batch_strides[::-1], factor.strides[-2:], readable_rows, factor.columns),
    )


def _is_near(lines: Matrix) -> bool:
    return lines.has_aligned_rows(1) and 0 <= lines.strides[-2] < 2**31 // MAX_TILE_SIDE

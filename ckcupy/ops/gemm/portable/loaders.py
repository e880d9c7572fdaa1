"""How the portable kernel reads a factor. Other kinds of factor register their own ways."""

import functools
import math
from typing import NamedTuple

from ckcupy.ops.gemm.mainloop import Loader
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.runtime.launch import Address
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import round_up

MAX_TILE_SIDE = 256


class LoadConfig(NamedTuple):
    """Of one factor's tiles."""

    tile: str  # the type in shared memory
    threads: int
    rows: int
    read: int  # elements at once


@functools.singledispatch
def load_width(operand: Matrix, chunk: int) -> int:
    """The most elements of a chunk that can be read at once.

    Only along K may a line end inside a read, unless the line is in a workspace, and so padded.
    """
    lines = operand.in_memory_order
    may_end_anywhere = operand.is_row_major or operand.arg_index < 0
    return math.gcd(lines.vector_width(chunk), 0 if may_end_anywhere else lines.columns) if _is_near(lines) else 1


@functools.singledispatch
def loader(operand: Matrix, config: LoadConfig) -> Loader:
    is_near, readable_rows = (
        _is_near(operand.in_memory_order),
        round_up(operand.rows, 1 if operand.is_row_major else config.read),
    )
    return Loader(
        "tile/dense_loader.h",
        template("DenseLoader", operand.dtype, config.tile, config.threads, config.read, is_near, len(operand.batches)),
        (Address.of(operand), operand.batch_strides[::-1], operand.strides[-2:], readable_rows, operand.columns),
    )


def _is_near(lines: Matrix) -> bool:
    return lines.has_aligned_rows(1) and 0 <= lines.strides[-2] < 2**31 // MAX_TILE_SIDE

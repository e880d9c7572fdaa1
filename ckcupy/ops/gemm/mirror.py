"""Configures kernels/gemm/mirror.hip, which completes a symmetric product from its lower triangle."""

import math

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.strided import Grid, divisors
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import ceil_div

TILE, THREADS = 32, 256


def mirror_launch(e: Matrix) -> Launch:
    axes = ceil_div(e.columns, TILE), ceil_div(e.rows, TILE), *e.batches[::-1]
    tiles, size = math.prod(axes), e.dtype.itemsize
    grid, (step, row_stride, *batch_strides) = Grid.of(tiles, THREADS, tiles), (x * size for x in e.strides[::-1])
    program = Program(
        entry="gemm_mirror",
        file="gemm/mirror.hip",
        threads=THREADS,
        definitions={"TILE": TILE, "THREADS": THREADS, "RANK": len(axes), "Element": e.dtype, "Index": grid.index_type},
    )
    parameters: Struct = {
        "axes": divisors(axes),
        "tiles": tiles,
        "side": e.rows,
        "row_stride": row_stride,
        "matrices": {"data": Address.of(e), "step": step, "strides": batch_strides},
    }
    return Launch(program, grid.blocks, TILE * (TILE + 1) * size, parameters)

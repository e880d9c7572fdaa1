"""Configures kernels/copy/elementwise.hip and kernels/copy/transpose.hip."""

from collections.abc import Sequence

from ckcupy.ops.copy.tiling import COLUMN, ROW, Tiling
from ckcupy.ops.strided import Grid, count, counter, divisors
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Part, Program, template
from ckcupy.runtime.tensors import ceil_div

SMALL_PATCH = 32  # elements, up to which a thread gets fewer registers, for the sake of occupancy


def patch_launch(
    entry: str,
    threads: int,
    tiling: Tiling,
    formula: str,
    outputs: Sequence[Part],
    inputs: Sequence[Part],
    shared_bytes: int = 0,
    *,
    alternates: bool = False,
) -> Launch:
    """Returns a launch in which each item is a thread's patch or, if it has shared memory, a block's tile.

    `formula` is the C++ that defines `Formula`. kernels/copy/elementwise.hip explains `alternates`.
    """
    items = count(tiling.axes)
    grid = Grid.of(items if shared_bytes else ceil_div(items, threads), threads, items)
    is_light = not shared_bytes and tiling.down.length * tiling.across.length <= SMALL_PATCH
    resident_threads = 768 if is_light else 512  # 80 registers for each, or 128
    program = Program(
        entry=entry,
        file="copy/transpose.hip" if shared_bytes else "copy/elementwise.hip",
        threads=threads,
        blocks_per_unit=max(1, resident_threads // threads),
        headers=sorted({x.header for x in (*outputs, *inputs)}),
        code=[formula],
        definitions={
            "THREADS": threads,
            "SHARED_BYTES": shared_bytes,
            "Index": grid.index_type,
            "RANK": len(tiling.axes),
            "ALTERNATES": alternates,
            "ROWS": tiling.down.length,
            "COLUMNS": tiling.across.length,
            "LEAD": tiling.lead,
            "Outputs": template("List", *(x.definition for x in outputs)),
            "Inputs": template("List", *(x.definition for x in inputs)),
        },
    )
    parameters: Struct = {
        "axes": divisors(axis.length for axis in tiling.axes),
        "items": items,
        "rows": tiling.rows,
        "columns": tiling.columns,
        "row": counter(ROW, tiling.across, tiling.axes),
        "column": counter(COLUMN, tiling.across, tiling.axes),
        "outputs": [x.fields for x in outputs],
        "inputs": [x.fields for x in inputs],
    }
    return Launch(program, grid.blocks, shared_bytes, parameters)

"""Configures kernels/filter/reductions.h and kernels/filter/merge.hip."""

from collections.abc import Sequence

from ckcupy.ops.reduce_ops import WholeReduction
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import Tensor

THREADS = 1024
MOST_WAVES = THREADS // 32


def operator_list(reductions: Sequence[WholeReduction]) -> str:
    return template("List", *(each.reduce_op.definition("u32") for each in reductions))


def merge_launch(reductions: Sequence[WholeReduction], partials: Tensor) -> Launch:
    """Returns the launch that finishes the reductions, whose results all have one type.

    `partials` has a row for each reduction, and a column for each tile.
    """
    shared_bytes = MOST_WAVES * (len(reductions) + 1) * partials.dtype.itemsize
    program = Program(
        entry="filter_merge",
        file="filter/merge.hip",
        threads=THREADS,
        headers=["reduce/ops.h"],
        definitions={
            "THREADS": THREADS,
            "SHARED_BYTES": shared_bytes,
            "Acc": partials.dtype,
            "Result": reductions[0].result.dtype,
            "Reductions": operator_list(reductions),
        },
    )
    parameters: Struct = {
        "partials": Address.of(partials),
        "tile_count": partials.shape[1],
        "divisors": [each.divisor for each in reductions],
        "results": [Address.of(each.result) for each in reductions],
    }
    return Launch(program, 1, shared_bytes, parameters)

"""Configures `TileEpilogue` of kernels/tile/epilogue.h, which all the GEMM kernels share."""

from collections.abc import Sequence
from typing import NamedTuple

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.operand import MAX_ROW_BYTES
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.strided import divisors, index_type, origin
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.tensors import Scalar


class AuxLoad(NamedTuple):
    """How an epilogue's input is loaded: a member of the kernel's `AuxLoad`, and its place in shared memory."""

    name: str
    shared_offset: int = 0


def tile_epilogue(problem: GemmProblem, loads: Sequence[AuxLoad] | None = None) -> Part:
    """Returns the epilogue, whose formula must be defined as `Formula`. By default, arrays come from global memory."""
    e, inputs = problem.e, problem.epilogue_inputs
    loads = loads or [AuxLoad("SCALAR" if isinstance(x, Scalar) else "ELEMENTS") for x in inputs]
    if problem.updates_atomically:
        loads = [*loads[:-1], AuxLoad("ATOMIC")]
    types = zip(inputs, problem.epilogue.formula.inputs[1:], loads, strict=True)
    aux = [
        template("Aux", i, x.stored_type if isinstance(x, Scalar) else x.dtype, value, f"AuxLoad::{name}", offset)
        for i, (x, value, (name, offset)) in enumerate(types)
    ]
    layout = template("ResultLayout", len(e.batches), e.row_rank, index_type(problem.m))
    fields: Struct = {
        "extent": {"rows": problem.m, "columns": problem.n, "row_axes": divisors(e.row_lengths[::-1])},
        "views": [_view(x, e) for x in (e, *inputs)],
    }
    return Part(template("TileEpilogue", layout, e.dtype, "Formula", *aux), fields, "tile/epilogue.h")


def aligned_epilogue(problem: GemmProblem, vector: int) -> Part | None:
    """Returns the epilogue of kernels/tile/aligned_epilogue.h, or None if an array's rows are not aligned vectors."""

    def load(x: Matrix | Scalar) -> str | None:
        if isinstance(x, Scalar):
            return "SCALAR"
        if not 0 <= x.strides[-2] * x.dtype.itemsize < MAX_ROW_BYTES:
            return None
        return "ELEMENTS" if x.has_aligned_rows(vector) else None if x.strides[-1] else "COL_BROADCAST"

    names = [name for x in (problem.e, *problem.epilogue_inputs) if (name := load(x))]
    is_whole = problem.e.row_rank == 1 and problem.n % vector == 0 and not problem.updates_atomically
    if not is_whole or len(names) <= len(problem.epilogue_inputs):
        return None
    general = tile_epilogue(problem, [AuxLoad(name) for name in names[1:]])
    return Part(
        general.definition.replace("TileEpilogue", "AlignedEpilogue"), general.fields, "tile/aligned_epilogue.h"
    )


def _view(x: Matrix | Scalar, e: Matrix) -> Struct:
    column_stride, *outer = (0,) * e.ndim if isinstance(x, Scalar) else x.strides[::-1]
    return {
        "data": origin(x),
        "batches": {"strides": outer[e.row_rank :]},
        "rows": {"strides": outer[: e.row_rank]},
        "column_stride": column_stride,
    }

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
    loads = loads or [AuxLoad("SCALAR" if isinstance(x, Scalar) else "ELEMENTS") for x in problem.epilogue_inputs]
    if problem.updates_atomically:
        loads = [*loads[:-1], AuxLoad("ATOMIC")]
    return _epilogue("TileEpilogue", "tile/epilogue.h", problem, loads)


def aligned_epilogue(problem: GemmProblem, vector: int) -> Part | None:
    """Returns the epilogue of kernels/tile/aligned_epilogue.h, or None if an array's rows are not aligned vectors."""
    if problem.e.row_rank != 1 or problem.n % vector or problem.updates_atomically:
        return None
    loads = [_aligned_load(x, vector) for x in problem.epilogue_inputs]
    if not (_aligned_load(problem.e, vector) and all(loads)):
        return None
    return _epilogue("AlignedEpilogue", "tile/aligned_epilogue.h", problem, [load for load in loads if load])


def _aligned_load(x: Matrix | Scalar, vector: int) -> AuxLoad | None:
    """Returns how the aligned epilogue reaches an array or a scalar, or None if it cannot."""
    if isinstance(x, Scalar):
        return AuxLoad("SCALAR")
    if not 0 <= x.strides[-2] * x.dtype.itemsize < MAX_ROW_BYTES:
        return None
    if x.has_aligned_rows(vector):
        return AuxLoad("ELEMENTS")
    return None if x.strides[-1] else AuxLoad("COL_BROADCAST")


def _epilogue(kind: str, header: str, problem: GemmProblem, loads: Sequence[AuxLoad]) -> Part:
    e, inputs = problem.e, problem.epilogue_inputs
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
    return Part(template(kind, layout, e.dtype, "Formula", *aux), fields, header)


def _view(x: Matrix | Scalar, e: Matrix) -> Struct:
    column_stride, *outer = (0,) * e.ndim if isinstance(x, Scalar) else x.strides[::-1]
    return {
        "data": origin(x),
        "batches": {"strides": outer[e.row_rank :]},
        "rows": {"strides": outer[: e.row_rank]},
        "column_stride": column_stride,
    }

"""Describes a problem to the headers that the fused kernels share, and to the merging kernel."""

import math
from typing import NamedTuple

from ckcupy.formula.codegen import identity
from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.attention.schedule import Jobs
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.strided import TensorOrScalar, divisor, divisors, origin
from ckcupy.runtime.dtypes import F32, I32, INDEX, DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition, Program, template
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, Tensor, ceil_div

MERGING_THREADS = 128


class Partials(NamedTuple):
    """What the splits leave in the workspace, one after the other: each row's means, and its maximum and sum."""

    means: Tensor
    statistics: Tensor

    @classmethod
    def of(cls, jobs: Jobs) -> "Partials":
        problem, rows = jobs.problem, (jobs.splits, *jobs.problem.heads, jobs.problem.queries, jobs.problem.group)
        order = (*range(len(rows) - 2), len(rows) - 1, len(rows) - 2, len(rows))
        sizes = {"partial means": problem.value_size, "partial statistics": 2}
        return cls(*(Tensor.packed(name, name, F32, (*rows, size)).permuted(order) for name, size in sizes.items()))


class Description(NamedTuple):
    """The definitions, the generated code and the `Problem` of a fused kernel."""

    definitions: dict[str, Definition]
    code: list[str]
    fields: Struct


def describe(jobs: Jobs, element: DType) -> Description:
    """`element` is the type of the queries in shared memory."""
    problem, score, is_split = jobs.problem, jobs.problem.score, jobs.splits > 1
    result, statistics = Partials.of(jobs) if is_split else (problem.result, problem.lse)
    formula, operands = (score.fused, score.operands) if score else (identity(F32), ())
    types = enumerate(zip(operands, formula.inputs[1:], strict=True))
    definitions: dict[str, Definition] = {
        "TILE_M": jobs.tile[0],
        "TILE_N": jobs.tile[1],
        "SPLITS_KEYS": is_split,
        "STORES_LSE": problem.lse is not None and not is_split,
        "HAS_LENGTHS": problem.lengths is not None,
        "HAS_FORMULA": score is not None,
        "HAS_ALIGNED_QUERIES": problem.q.dtype == element and _vector(problem.q) * element.itemsize == WIDEST_ACCESS,
        "RESULT_VEC": _vector(result),
        "SCORE_OPERANDS": len(operands),
        "Layout": _layout(problem),
        "Element": element,
        "Query": problem.q.dtype,
        "Result": result.dtype,
        "Length": problem.lengths.dtype if problem.lengths else I32,
        "ScoreOperands": template("List", *(_operand(index, *pair) for index, pair in types)),
    }
    fields: Struct = {
        "extent": _extent(problem),
        "q": _view(problem, problem.q),
        "result": _view(problem, result),
        "statistics": _view(problem, statistics),
        "lengths": _view(problem, problem.lengths),
        "operands": [_view(problem, x) for x in (*operands, None)],
        "head_size": problem.head_size,
        "queries": problem.queries,
        "keys": problem.key_count,
        **{name: int(value) for name, value in problem.window._asdict().items()},
        "scale": problem.scale,
        "order": jobs.order(),
        "heads": divisors(problem.heads[::-1]),
        "section": jobs.section,
        "last_tile": jobs.row_tiles - 1,
        "result_split_stride": result.strides[0] if is_split else 0,
        "statistics_split_stride": statistics.strides[0] if statistics and is_split else 0,
    }
    return Description(definitions, [formula.definition("Formula")], fields)


def merging_launch(jobs: Jobs) -> Launch:
    problem, partials, rows = jobs.problem, Partials.of(jobs), jobs.problem.head_count * jobs.problem.rows
    program = Program(
        entry="attention_merge",
        file="attention/merge.hip",
        threads=MERGING_THREADS,
        headers=["tile/coordinates.h"],
        definitions={
            "THREADS": MERGING_THREADS,
            "STORES_LSE": problem.lse is not None,
            "Layout": _layout(problem),
            "Result": problem.result.dtype,
        },
    )
    parameters: Struct = {
        "extent": _extent(problem),
        "result": _view(problem, problem.result),
        "lse": _view(problem, problem.lse),
        "heads": divisors(problem.heads[::-1]),
        "columns": divisor(problem.value_size),
        "head_rows": divisor(problem.rows),
        "rows": rows,
        "splits": jobs.splits,
        "means": Address.of(partials.means),
        "statistics": Address.of(partials.statistics),
    }
    return Launch(program, ceil_div(rows * problem.value_size, MERGING_THREADS), 0, parameters)


def _row_axes(problem: AttentionProblem) -> tuple[int, ...]:
    """Returns the axes along which the rows run, innermost first."""
    return (-3, -2) if problem.group > 1 else (-2,)


def _layout(problem: AttentionProblem) -> str:
    return template("ResultLayout", len(problem.heads), len(_row_axes(problem)), "u32")


def _extent(problem: AttentionProblem) -> Struct:
    row_axes = divisors(problem.q.shape[axis] for axis in _row_axes(problem))
    return {"rows": problem.rows, "columns": problem.value_size, "row_axes": row_axes}


def _view(problem: AttentionProblem, x: TensorOrScalar | None) -> Struct:
    strides = x.strides[-problem.q.ndim :] if isinstance(x, Tensor) else (0,) * problem.q.ndim
    return {
        "data": origin(x) if x else 0,
        "batches": {"strides": strides[:-3][::-1]},
        "rows": {"strides": [strides[axis] for axis in _row_axes(problem)]},
        "column_stride": strides[-1],
    }


def _vector(x: Tensor) -> int:
    """Returns the most elements that one access can move, anywhere in its rows."""
    return math.gcd(Matrix.of(x).vector_width(WIDEST_ACCESS // x.dtype.itemsize), x.shape[-1])


def _operand(index: int, x: TensorOrScalar, value: DType) -> str:
    if isinstance(x, Scalar):
        return template("ScoreOperand", index, x.stored_type, value, "OperandKind::SCALAR")
    kind = "ROW_CONSTANT" if not x.strides[-1] else "KEY_INDEX" if x.dtype == INDEX else "ELEMENTS"
    return template("ScoreOperand", index, x.dtype, value, f"OperandKind::{kind}")

"""The Python side of the parts that both main loops share: tiles, the scheduler and the epilogue."""

from collections.abc import Sequence
from typing import NamedTuple

from ckcupy.ops.gemm.problem import GemmProblem, Matrix
from ckcupy.runtime.launch import Fields
from ckcupy.runtime.program import Definition, template
from ckcupy.runtime.tensors import Scalar, ceil_div

MAX_COUNT = 2**31 - 1  # of tiles, and of K steps


class Tile(NamedTuple):
    m: int
    n: int
    k: int


class Schedule(NamedTuple):
    """As `DataParallel::Params` in kernels/gemm/scheduler.h."""

    tile_rows: int
    tile_columns: int
    band: int
    tiles: int
    steps: int

    @classmethod
    def of(cls, problem: GemmProblem, tile: Tile, band_rows: int) -> "Schedule":
        rows, columns = ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n)
        return cls(rows, columns, max(1, min(band_rows // tile.m, rows)), rows * columns, ceil_div(problem.k, tile.k))

    def objection(self) -> str | None:
        if max(self.tiles, self.steps) > MAX_COUNT:
            return f"it has {self.tiles} tiles of {self.steps} steps, and neither may reach 2^31"
        return None


class Route(NamedTuple):
    """As `Route` in kernels/gemm/epilogue.h."""

    name: str
    shared_offset: int = 0


def epilogue_definitions(problem: GemmProblem, routes: Sequence[Route]) -> dict[str, Definition]:
    types = [x.stored_type if isinstance(x, Scalar) else x.dtype for x in problem.formula_operands]
    operands = [
        template("Operand", index, stored, value, f"Route::{route.name}", route.shared_offset)
        for index, (stored, value, route) in enumerate(zip(types, problem.formula.inputs[1:], routes, strict=True))
    ]
    return {"Sum": problem.sums, "Result": problem.e.dtype, "Operands": template("List", *operands)}


def epilogue_parameters(problem: GemmProblem) -> Fields:
    """As `EpilogueParams` in kernels/gemm/epilogue.h."""
    operands = (x.view if isinstance(x, Matrix) else (x, 0, 0, 0) for x in problem.formula_operands)
    return (problem.m, problem.n), problem.e.view, *operands

"""What a main loop offers, and the Python side of the epilogue that all GEMM kernels share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.ops.strided import MAX_SHORT_INDEX, divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Address, Fields, Launch
from ckcupy.runtime.program import Definition, template
from ckcupy.runtime.tensors import Scalar, ceil_div


class Loader(NamedTuple):
    """The part of a kernel that brings one factor's tiles to shared memory."""

    header: str
    definition: str
    fields: Fields


class Mainloop(ABC):
    group_rows: ClassVar[int]  # of the result, that are worked down before moving across

    @property
    @abstractmethod
    def cluster_tile(self) -> Tile:
        """What a worker multiplies in a step."""

    @abstractmethod
    def runs_on(self, chip: Chip) -> bool: ...

    @abstractmethod
    def unsupported_types_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        """Why it cannot run the problem, however its operands were laid out."""

    @abstractmethod
    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        """The problem as it is, or with operands repacked: whichever are worth considering."""

    @abstractmethod
    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        """Why it cannot run one of its preparations."""

    @abstractmethod
    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        """How many run at once."""

    @abstractmethod
    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float: ...

    @abstractmethod
    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> Launch: ...

    def steps(self, problem: GemmProblem) -> int:
        return ceil_div(problem.k, self.cluster_tile.k)

    def schedule(self, problem: GemmProblem, chip: Chip, group_m: int | None = None) -> Schedule:
        """Of whole tiles."""
        tile = self.cluster_tile
        rows, columns, steps = ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n), self.steps(problem)
        group_m = max(1, min(group_m or self.group_rows // tile.m, rows))
        return Schedule(tile, problem.acc_dtype, problem.e.batches, rows, columns, group_m, steps)


class Route(NamedTuple):
    """As `Route` in kernels/tile/epilogue.h."""

    name: str
    shared_offset: int = 0


def epilogue_definitions(problem: GemmProblem, routes: Sequence[Route] | None = None) -> dict[str, Definition]:
    """By default, every array is read from global memory."""
    routes = routes or [Route("SCALAR" if isinstance(x, Scalar) else "ELEMENTS") for x in problem.epilogue_inputs]
    if problem.updates_atomically:
        routes = [*routes[:-1], Route("ATOMIC")]
    types = [x.stored_type if isinstance(x, Scalar) else x.dtype for x in problem.epilogue_inputs]
    operands = [
        template("Aux", index, stored, value, f"AuxLoad::{route.name}", route.shared_offset)
        for index, (stored, value, route) in enumerate(zip(types, problem.formula.inputs[1:], routes, strict=True))
    ]
    row_index = "u32" if problem.m <= MAX_SHORT_INDEX else "u64"
    layout = template("ResultLayout", len(problem.e.batches), problem.e.row_rank, row_index)
    return {"Epilogue": template("TileEpilogue", layout, problem.e.dtype, "Formula", *operands)}


def epilogue_parameters(problem: GemmProblem) -> Fields:
    """As `EpilogueParams` in kernels/tile/epilogue.h."""

    def view(x: Matrix | Scalar) -> Fields:
        if isinstance(x, Scalar):
            return x, (0,) * problem.e.ndim
        return Address.of(x), x.batch_strides[::-1], x.row_strides[::-1], x.strides[-1]

    extent = problem.m, problem.n, divisors(problem.e.row_lengths[::-1])
    return extent, *map(view, (problem.e, *problem.epilogue_inputs))

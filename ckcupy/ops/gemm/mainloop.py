"""What a main loop offers to the planner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Part
from ckcupy.runtime.tensors import ceil_div


class Sink(NamedTuple):
    """Holds the `Epilogue` that takes a kernel's accumulators, and the generated C++ which that epilogue needs."""

    epilogue: Part
    code: Sequence[str]


class Mainloop(ABC):
    group_rows: ClassVar[int]  # the rows of the result in one group of the default rasterisation
    splits_floats: ClassVar[bool] = False  # whether it multiplies float32 as pieces of bfloat16

    @property
    @abstractmethod
    def cluster_tile(self) -> Tile:
        """Returns the tile that one worker, a block or a cluster, multiplies in a step."""

    @abstractmethod
    def runs_on(self, chip: Chip) -> bool: ...

    @abstractmethod
    def unsupported_types_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        """Returns why it could not run the problem in any layout of the operands, or None if it could."""

    @abstractmethod
    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        """Returns the forms of the problem that are worth estimating, with and without repacked operands."""

    @abstractmethod
    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        """Returns why it cannot run one of its candidates, or None if it can."""

    @abstractmethod
    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        """Returns the number of workers that run at once."""

    @abstractmethod
    def multiplying_threads(self, chip: Chip) -> int:
        """Returns the number of a block's threads that hold accumulators."""

    @abstractmethod
    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float: ...

    @abstractmethod
    def least_cycles(self, problem: GemmProblem, chip: Chip, *, is_split: bool) -> float:
        """Returns a quick lower bound on any candidate's time, or infinity if it cannot multiply such types."""

    @abstractmethod
    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip, reduction: Sink | None = None) -> Launch:
        """Returns the launch that stores the product, or that hands it to a reduction."""

    def steps(self, problem: GemmProblem) -> int:
        return ceil_div(problem.k, self.cluster_tile.k)

    def tiles(self, problem: GemmProblem) -> int:
        rows, columns, _ = self._grid(problem)
        return problem.batch_count * rows * columns

    def schedule(self, problem: GemmProblem, chip: Chip, group_m: int | None = None) -> Schedule:
        """Returns the data-parallel schedule, in which no tile is split."""
        tile, (rows, columns, triangle_side) = self.cluster_tile, self._grid(problem)
        group_m, steps = max(1, min(group_m or self.group_rows // tile.m, rows)), self.steps(problem)
        return Schedule(tile, problem.acc_dtype, problem.e.batches, rows, columns, group_m, steps, None, triangle_side)

    def _grid(self, problem: GemmProblem) -> tuple[int, int, int]:
        """Returns the rows and columns of tiles, and the side of the triangle that is folded into them, or else 0."""
        m, n, _ = self.cluster_tile
        rows, columns = ceil_div(problem.m, m), ceil_div(problem.n, n)
        if problem.is_symmetric and m == n and rows > 1:
            return ceil_div(rows, 2), rows | 1, rows
        return rows, columns, 0

"""DeviceTileCopy, which configures kernels/copy/tile_copy.hip."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Call, CallSpec, Lowered
from ckcupy.ops.checks import integer, positive_pair
from ckcupy.ops.copy.distribution import Distribution
from ckcupy.ops.copy.problem import CopyProblem, lower_copy
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.strided import Access, Grid, axes_of
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.current import current_target
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import ceil_div

GROUPS, MAX_THREADS = 2, 1024


class DeviceTileCopy(DeviceOperation[CopyProblem]):
    """Composable Kernel's tile-distribution copy of a matrix. It is for teaching; `ck.copyto` is the fast copy.

    Its method `distribution()` shows which wave and lane moves each element.

    Args:
        block_waves: The grid of waves in a block, as (M, N). The waves form two groups, and a group has half as many
            waves along each axis, rounded up.
        block_tile: The (M, N) that a block copies in one step.
        wave_tile: The (M, N) that a wave copies at a time.
        vector: The (M, N) of the neighbouring elements that one lane moves together.
        warp_id: The group that does the work, 0 or 1. In a block of two waves, it is a wave's number.
    """

    problem_type = CopyProblem
    name_format: ClassVar = {
        "block_waves": "waves",
        "block_tile": "block",
        "wave_tile": "wave",
        "vector": "vector",
        "warp_id": "id",
    }

    def __init__(
        self,
        *,
        block_waves: Sequence[int] = (2, 1),
        block_tile: Sequence[int] = (64, 8),
        wave_tile: Sequence[int] = (64, 8),
        vector: Sequence[int] = (1, 4),
        warp_id: int = 0,
    ) -> None:
        self.block_waves = positive_pair("block_waves", block_waves)
        self.block_tile = positive_pair("block_tile", block_tile)
        self.wave_tile, self.vector = positive_pair("wave_tile", wave_tile), positive_pair("vector", vector)
        self.warp_id = integer("warp_id", warp_id)
        self._group = ceil_div(self.block_waves[0], GROUPS), ceil_div(self.block_waves[1], GROUPS)

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceTileCopy"]:
        return cls(), cls(block_waves=(8, 1), block_tile=(32, 256), wave_tile=(8, 64), vector=(1, 8))

    @staticmethod
    def make_argument(src: Array, dst: Array) -> Argument[CopyProblem]:
        """Returns the argument for a copy between two matrices of one shape and type, with any strides."""
        return Argument.of(Call(_TileCopyOptions(), ("src",), (src,), (), (dst,), ("dst",)))

    def distribution(self, lanes: int | None = None) -> Distribution:
        """Returns which lane moves which element. `lanes` is by default the current device's wave size."""
        lanes = lanes or current_target().chip.lanes
        if unsupported_reason := self._unsupported_shape_reason(lanes):
            raise ValueError(f"{self.name} has no distribution: {unsupported_reason}")
        row, column = np.indices(self.block_tile)
        (wave_row, row), (wave_column, column) = np.divmod(row, self.wave_tile[0]), np.divmod(column, self.wave_tile[1])
        (repeat_row, wave_row), (repeat_column, wave_column) = map(np.divmod, (wave_row, wave_column), self._group)
        across = self.wave_tile[1] // self.vector[1]
        lane_rows = self.wave_tile[0] * across // lanes
        return Distribution(
            wave=(self.warp_id * self._group[0] + wave_row) * self._group[1] + wave_column,
            lane=row // lane_rows * across + column // self.vector[1],
            access=(repeat_row * (repeat_column.max() + 1) + repeat_column) * lane_rows + row % lane_rows,
        )

    def unsupported_reason(self, problem: CopyProblem, chip: Chip) -> str | None:
        if problem.destination.ndim != 2 or [x.dtype for x in problem.inputs] != [problem.destination.dtype]:
            return "it copies a matrix as it is"
        if (needed := self._shared_bytes(problem)) > chip.shared_bytes:
            return f"block_tile needs {needed} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        return self._unsupported_shape_reason(chip.lanes)

    def estimate(self, problem: CopyProblem, chip: Chip) -> float:
        return problem.work / self.vector[1] / math.prod(self._group)

    def build(self, problem: CopyProblem, plan: PlanBuilder) -> None:
        tensors = problem.inputs[0], problem.destination
        rows, columns = axes_of(problem.destination.shape, tensors)
        source, destination = (Access.of(x, i, columns.split(self.vector[1])[0], [rows]) for i, x in enumerate(tensors))
        threads, shared_bytes = math.prod(self.block_waves) * plan.chip.lanes, self._shared_bytes(problem)
        grid = Grid.of(ceil_div(rows.length, self.block_tile[0]), threads, rows.length)
        pairs = {"WAVES": self._group, "BLOCK": self.block_tile, "WAVE": self.wave_tile}
        program = Program(
            entry="tile_copy",
            file="copy/tile_copy.hip",
            threads=threads,
            headers=["core/strided.h"],
            definitions={
                **{
                    f"{name}_{side}": size
                    for name, pair in pairs.items()
                    for side, size in zip("MN", pair, strict=True)
                },
                "VECTOR_N": self.vector[1],
                "WORKING_GROUP": self.warp_id,
                "SHARED_BYTES": shared_bytes,
                "Index": grid.index_type,
                "From": source.accessor(0, problem.destination.dtype),
                "To": destination.accessor(0, problem.destination.dtype),
            },
        )
        parameters: Struct = {"rows": rows.length, "columns": columns.length}
        parameters = {**parameters, "from": source.fields(), "to": destination.fields()}
        plan.launch(Launch(program, grid.blocks, shared_bytes, parameters))

    def _shared_bytes(self, problem: CopyProblem) -> int:
        return math.prod(self.block_tile) * problem.destination.dtype.itemsize

    def _unsupported_shape_reason(self, lanes: int) -> str | None:
        waves, (wave_m, wave_n), (vector_m, vector_n) = math.prod(self.block_waves), self.wave_tile, self.vector
        if GROUPS * math.prod(self._group) != waves or waves * lanes > MAX_THREADS:
            return f"block_waves is {self.block_waves}; give 1 and an even number up to {MAX_THREADS // lanes}"
        if self.warp_id not in range(GROUPS):
            return f"warp_id is {self.warp_id}, but the groups are 0 and 1"
        covered = tuple(count * size for count, size in zip(self._group, self.wave_tile, strict=True))
        if any(size % step for size, step in zip(self.block_tile, covered, strict=True)):
            return f"block_tile is {self.block_tile}, which is no multiple of the {covered} that a group's waves cover"
        if vector_n not in (1, 2, 4, 8, 16) or wave_n % vector_n or lanes % (wave_n // vector_n):
            return f"vector must be 1, 2, 4, 8 or 16 wide, and cut {wave_n} columns into a divisor of {lanes} lanes"
        if wave_m % (vector_m * (down := lanes // (wave_n // vector_n))):
            return f"wave_tile has {wave_m} rows, which {down} lanes cannot share in vectors of {vector_m}"
        return None


class _TileCopyOptions(NamedTuple):
    def lower(self, spec: CallSpec) -> Lowered:
        (source,), (out,) = spec.inputs, spec.outs
        if source.ndim != 2:
            raise ValueError(f"src has shape {source.shape}, but the tile copy takes matrices; reshape it")
        if source.dtype != out.dtype:
            raise TypeError(
                f"src is {source.dtype} and dst is {out.dtype}; the tile copy does not convert, but ck.copyto does"
            )
        return Lowered(lower_copy(source, spec.output(source.shape, out.dtype)), spec.outs)

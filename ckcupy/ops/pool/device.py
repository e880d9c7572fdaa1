"""DevicePool2dFwd, which configures kernels/pool/pool.hip."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Request
from ckcupy.ops.checks import one_of
from ckcupy.ops.pool.problem import Pooling, PoolProblem, describe_pool, pose_pool
from ckcupy.ops.strided import Access, Axis, Grid, axes_of, count, divisors
from ckcupy.ops.windows import Sweep
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Fields, Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div, largest_divisor

MAX_BATCH = 9  # taps whose reads start together
MAX_SCATTERED_RUN = 4  # channels that a thread takes when it cannot read them at once
FULL_UNIT = 1024  # threads


class DevicePool2dFwd(DeviceOperation[PoolProblem]):
    """One instance of max pooling and average pooling.

    Args:
        threads: The number of threads in a block.
        vector: The largest number of channels that one thread handles.
    """

    problem_type = PoolProblem
    spelling: ClassVar = {"threads": "threads", "vector": "vector"}

    def __init__(self, *, threads: int = 128, vector: int = 8) -> None:
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))
        self.vector = one_of("vector", vector, (1, 2, 4, 8, 16))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DevicePool2dFwd"]:
        return cls(vector=8), cls(vector=4), cls(vector=1)

    @staticmethod
    def make_argument(x: Array, out: Any, window: Any, **options: Any) -> Argument[PoolProblem]:
        """Returns the argument for `op="max"` or `op="avg"`. It takes the keywords of that pooling function.

        `out` may be the pair (values, indices).
        """
        options.setdefault("return_indices", isinstance(out, tuple))
        return Argument.of(describe_pool(_pose, x, out, window, **options))

    def objection(self, problem: PoolProblem, chip: Chip) -> str | None:
        return None

    def estimate(self, problem: PoolProblem, chip: Chip) -> float:
        run = self._run(problem)
        threads = max(problem.writes[0].size / run, chip.units * FULL_UNIT / 4)
        return threads * (4 + run) * problem.sweeps[0].taps * problem.sweeps[1].taps / chip.units / 64

    def launches(self, problem: PoolProblem, chip: Chip) -> Sequence[Launch]:
        x, (down, across) = problem.x, problem.sweeps
        batch, rows, columns, channels = _axes(problem)
        run, channels = channels.split(self._run(problem))
        is_channels_last = abs(x.strides[3]) <= abs(x.strides[2])
        axes = [channels, columns, rows, batch] if is_channels_last else [columns, rows, channels, batch]
        image, items = _image(problem, run, axes), count(axes)
        outputs, output_fields = problem.results.part(run, axes)
        padded = down.reach * across.reach
        grid = Grid.of(ceil_div(items, self.threads), self.threads, items, padded)
        batch_columns = largest_divisor(across.taps, MAX_BATCH)
        batch_rows = largest_divisor(down.taps, MAX_BATCH // batch_columns)
        program = Program(
            entry="pool",
            file="pool/pool.hip",
            threads=self.threads,
            blocks_per_unit=max(1, FULL_UNIT // self.threads // (2 if problem.fold.is_located else 1)),
            headers=["reduce/folds.h", "reduce/results.h"],
            code=[problem.results.epilogue.formula.definition("Formula")],
            definitions={
                "THREADS": self.threads,
                "Index": grid.index_type,
                "RUN": run.length,
                "COLUMN_AXIS": int(is_channels_last),
                "ROW_AXIS": int(is_channels_last) + 1,
                "BATCH_ROWS": batch_rows,
                "ONE_BATCH": down.taps * across.taps <= MAX_BATCH,
                "BATCH_COLUMNS": batch_columns,
                "Fold": problem.fold.definition(grid.index_type),
                "Image": image.stream(0, x.dtype),
                "Outputs": outputs,
            },
        )
        steps = [stride * x.dtype.itemsize for stride in x.strides[1:3]]
        sides = _side(problem, down, steps[0]), _side(problem, across, steps[1])
        taps = tuple(
            row * down.dilation * steps[0] + column * across.dilation * steps[1]
            for row, column in itertools.product(range(batch_rows), range(batch_columns))
        )
        image_fields = Access.of(x, 0, run, axes).fields()
        parameters = divisors(axis.length for axis in axes), items, sides, taps, image_fields, output_fields
        return [Launch(program, grid.blocks, 0, parameters)]

    def _run(self, problem: PoolProblem) -> int:
        axes = _axes(problem)
        widest = math.gcd(axes[3].length, self.vector, WIDEST_ACCESS // problem.x.dtype.itemsize)
        width = _image(problem, axes[3].split(widest)[0], axes[:3]).width
        return width if width > 1 else largest_divisor(axes[3].length, min(self.vector, MAX_SCATTERED_RUN))


def _pose(request: Request, options: Pooling) -> PoolProblem:
    return pose_pool(request, options)[0]


def _axes(problem: PoolProblem) -> list[Axis]:
    """The result's. The image moves along its batch and channels alone; the sweeps do the rest."""
    axes = axes_of(problem.writes[0].shape, problem.results.tensors)
    strides = problem.x.strides[0], 0, 0, problem.x.strides[3]
    return [Axis(axis.length, (stride, *axis.strides)) for axis, stride in zip(axes, strides, strict=True)]


def _image(problem: PoolProblem, run: Axis, axes: Sequence[Axis]) -> Access:
    """With every stride that an address may be made of."""
    return Access.of(problem.x, 0, run, [*axes, *axes_of(problem.x.shape, [problem.x])[1:3]])


def _side(problem: PoolProblem, sweep: Sweep, step: int) -> Fields:
    counted = (-sweep.before, sweep.length + sweep.after) if problem.counts_padding else (0, sweep.length)
    return sweep.fields(step), counted

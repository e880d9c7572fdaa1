"""DevicePoolFwd, which configures kernels/pool/pool.hip."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.pool.lowering import make_pool_call
from ckcupy.ops.pool.problem import PoolProblem
from ckcupy.ops.registry import register
from ckcupy.ops.strided import Access, Axis, Grid, axes_of, count, divisors
from ckcupy.ops.windows import WindowDim, tap_count
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div, largest_divisor

MAX_BATCH = 9  # taps whose reads start together
MAX_BATCH_BYTES = 176  # that those reads may bring; more would spill registers
MAX_SCATTERED_VECTOR = 4  # channels that a thread takes when it cannot read them at once
FULL_UNIT = 1024  # threads


@register
class DevicePoolFwd(DeviceOperation[PoolProblem]):
    """One instance of max pooling and average pooling.

    Args:
        threads: The number of threads in a block.
        vector: The largest number of channels that one thread handles.
    """

    problem_type = PoolProblem
    name_format: ClassVar = {"threads": "threads", "vector": "vector"}

    def __init__(self, *, threads: int = 128, vector: int = 8) -> None:
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))
        self.vector = one_of("vector", vector, (1, 2, 4, 8, 16))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DevicePoolFwd"]:
        return cls(vector=8), cls(vector=4), cls(vector=1)

    @classmethod
    def is_candidate_for(cls, problem: PoolProblem) -> bool:
        return len(problem.window_dims) > 2

    @staticmethod
    def make_argument(x: Array, out: Any, window: Any, **options: Any) -> Argument[PoolProblem]:
        """Returns the argument for `op="max"` or `op="avg"`. It takes the keywords of that pooling function.

        `out` may be the pair (values, indices).
        """
        options.setdefault("return_indices", isinstance(out, tuple))
        return Argument.of(make_pool_call(x, out, window, **options))

    def estimate(self, problem: PoolProblem, chip: Chip) -> float:
        vector = self._vector_length(problem)
        threads = max(problem.writes[0].size / vector, chip.compute_units * FULL_UNIT / 4)
        return threads * (4 + vector) * tap_count(problem.window_dims) / chip.compute_units / 64

    def build(self, problem: PoolProblem, plan: PlanBuilder) -> None:
        x, dims = problem.x, problem.window_dims
        (batch, *spatial, channels), (h, w) = _axes(problem), dims[-2:]
        vector, channels = channels.split(self._vector_length(problem))
        is_channels_last = abs(x.strides[-1]) <= abs(x.strides[-2])
        axes = [channels, *spatial[::-1], batch] if is_channels_last else [*spatial[::-1], channels, batch]
        image, items = _image(problem, vector, axes), count(axes)
        epilogue = problem.epilogue.strided(vector, axes)
        grid = Grid.of(ceil_div(items, self.threads), self.threads, items, math.prod(dim.reach for dim in dims))
        batch_rows, batch_columns = _batch(problem)
        program = Program(
            entry="pool",
            file="pool/pool.hip",
            threads=self.threads,
            blocks_per_unit=max(1, FULL_UNIT // self.threads // (2 if problem.reduce_op.has_index else 1)),
            headers=["reduce/ops.h", "reduce/epilogue.h"],
            code=[problem.epilogue.formula.definition("Formula")],
            definitions={
                "THREADS": self.threads,
                "Index": grid.index_type,
                "VEC": vector.length,
                "COLUMN_AXIS": int(is_channels_last),
                "WINDOW_RANK": len(dims),
                "HAS_DIVISOR": problem.divisor is not None,
                "BATCH_ROWS": batch_rows,
                "ONE_BATCH": h.taps * w.taps <= MAX_BATCH,
                "BATCH_COLUMNS": batch_columns,
                "ReduceOp": problem.reduce_op.definition(grid.index_type),
                "Image": image.accessor(0, x.dtype),
                "Outputs": epilogue.definition,
            },
        )
        *_, h_step, w_step = steps = [stride * x.dtype.itemsize for stride in x.strides[1:-1]]
        taps = itertools.product(range(batch_rows), range(batch_columns))
        parameters: Struct = {
            "axes": divisors(axis.length for axis in axes),
            "items": items,
            "divisor": problem.divisor or 0,
            "sides": [_dim_fields(problem, dim, step) for dim, step in zip(dims[::-1], steps[::-1], strict=True)],
            "tap_offsets": [row * h.dilation * h_step + column * w.dilation * w_step for row, column in taps],
            "image": Access.of(x, 0, vector, axes).fields(),
            "outputs": epilogue.fields,
        }
        plan.launch(Launch(program, grid.blocks, 0, parameters))

    def _vector_length(self, problem: PoolProblem) -> int:
        axes = _axes(problem)
        widest = math.gcd(axes[-1].length, self.vector, WIDEST_ACCESS // problem.x.dtype.itemsize)
        width = _image(problem, axes[-1].split(widest)[0], axes[:-1]).width
        channel_bytes = math.prod(_batch(problem)) * problem.x.dtype.itemsize
        most = min(self.vector, MAX_SCATTERED_VECTOR, MAX_BATCH_BYTES // channel_bytes)
        return width if width > 1 else largest_divisor(axes[-1].length, most)


@register
class DevicePool2dFwd(DevicePoolFwd):
    """This is `DevicePoolFwd`, under the name that the functions give it for images and signals."""

    @classmethod
    def is_candidate_for(cls, problem: PoolProblem) -> bool:
        return len(problem.window_dims) == 2

    @staticmethod
    def make_argument(x: Array, out: Any, window: Any, **options: Any) -> Argument[PoolProblem]:
        """Returns the argument for `op="max"` or `op="avg"`, with the keywords of that 2-D pooling function."""
        return DevicePoolFwd.make_argument(x, out, window, **{"layout": "NHWC", **options})


def _batch(problem: PoolProblem) -> tuple[int, int]:
    """Returns the rows and the columns of the part of a window whose reads start together."""
    h, w = problem.window_dims[-2:]
    columns = largest_divisor(w.taps, MAX_BATCH)
    return largest_divisor(h.taps, MAX_BATCH // columns), columns


def _axes(problem: PoolProblem) -> list[Axis]:
    """Returns the result's axes. The image has strides along N and C alone; the window supplies the others.

    Evenly spaced planes of all the images count as channels, so that a thread can take several even if C is odd.
    """
    axes = axes_of(problem.writes[0].shape, problem.epilogue.tensors)
    strides = problem.x.strides[0], *(0 for _ in problem.window_dims), problem.x.strides[-1]
    batch, *spatial, channels = (Axis(x.length, (stride, *x.strides)) for x, stride in zip(axes, strides, strict=True))
    if channels.continues_as(batch):
        batch, channels = batch._replace(length=1), channels._replace(length=batch.length * channels.length)
    return [batch, *spatial, channels]


def _image(problem: PoolProblem, vector: Axis, axes: Sequence[Axis]) -> Access:
    """Returns the image's access, whose width allows for every stride that an address may contain."""
    return Access.of(problem.x, 0, vector, [*axes, *axes_of(problem.x.shape, [problem.x])[1:-1]])


def _dim_fields(problem: PoolProblem, dim: WindowDim, step: int) -> Struct:
    first, end = (-dim.before, dim.length + dim.after) if problem.counts_padding else (0, dim.length)
    return {**dim.fields(step), "counted_from": first, "counted_to": end}

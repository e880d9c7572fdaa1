"""Configures kernels/conv/depthwise.hip."""

import math
from dataclasses import dataclass

from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.operands import FilterOperand
from ckcupy.ops.conv.planes import faster_as_filter
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.costs import Costs
from ckcupy.ops.gemm.planner import GemmPlan
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.strided import Access, Axis, Grid, axes_of, count, divisors, have_short_offsets
from ckcupy.ops.windows import WindowDim, dim_fields
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, largest_divisor

IMAGE, FILTER = 0, 1  # their places among each axis's strides
THREADS, RESIDENT_THREADS = 128, 384  # in a block, and on a compute unit
OUTPUTS = 7  # of a thread (H200, 256 channels of 56², 3x3: 10% faster than 4, and 9% faster than 8)
MAX_TAPS, MAX_VECTOR_BYTES = 7, 32
NEAR_VECTORS = 8  # of one pixel, that neighbouring threads take before they move to the next pixel
LEAD = 0.75  # how far ahead pixels are prefetched, as a fraction of the threads that run at once (5% on that problem)


@dataclass(frozen=True)
class DepthwiseCosts(Costs):
    launch: float = 5000.0
    multiply_add: float = 1 / 40  # for each one that a compute unit does
    byte: float = 1 / 18  # for each byte that a compute unit moves


@record
class DepthwisePlan(GemmPlan):
    problem: ImplicitGemm
    chip: Chip

    @property
    def cycles(self) -> float:
        costs, gemm = DepthwiseCosts.of(self.chip), self.problem
        busiest = max(gemm.work * costs.multiply_add, gemm.distinct_bytes * costs.byte) / self.chip.compute_units
        return costs.launch + busiest

    def build(self, plan: PlanBuilder) -> None:
        super().build(plan)
        if image_filter := faster_as_filter(self.problem, outputs_in_thread(self.problem.a.window_dims[-2]), self.chip):
            plan.add(image_filter)
        else:
            self._add_launch(plan)

    def _add_launch(self, plan: PlanBuilder) -> None:
        """Adds the launch, after a copy of the filters in which each tap's weights are contiguous."""
        rank = len(self.problem.a.window_dims)
        taps = self.problem.b.permuted((*range(1, rank + 1), 0, rank + 1, rank + 2))
        by_taps = plan.workspace("filters by taps", taps.shape, taps.dtype)
        plan.add(lower_copy(taps, by_taps))
        gemm = replace(self.problem, b=FilterOperand.of(by_taps.permuted((rank, *range(rank), rank + 1, rank + 2))))
        plan.launch(_launch(gemm.with_rising_taps(), plan.chip))  # outputs share inputs only if taps run downward


def outputs_in_thread(h: WindowDim) -> int:
    """Returns how many outputs, one below the other, a thread takes. It takes several if they share their inputs."""
    return OUTPUTS if h.dilation == 1 and h.stride <= 2 and h.taps > 1 else 1


def _launch(gemm: ImplicitGemm, chip: Chip) -> Launch:
    images, taps, dims = gemm.a, gemm.b, gemm.a.window_dims
    unmoved, h = (0,) * len(dims), dims[-2]
    own = [
        replace(images, strides=(*images.strides[:2], *unmoved, 0)),
        replace(taps, strides=(taps.strides[0], 0, *unmoved, taps.strides[-2])),
    ]
    groups, batch, *planes, rows, columns, multiples = axes_of(gemm.e.shape, [*own, *gemm.epilogue.tensors])
    channels, others = (groups, multiples) if multiples.length == 1 else (multiples, groups)

    is_channels_last = abs(channels.strides[2]) <= abs(columns.strides[2])
    widest = min(WIDEST_ACCESS // images.dtype.itemsize, MAX_VECTOR_BYTES // gemm.acc_dtype.itemsize)
    vector, channels = channels.split(math.gcd(channels.length, widest) if is_channels_last else 1)
    near, far = channels.split(largest_divisor(channels.length, NEAR_VECTORS) if is_channels_last else 1)
    inner = [far, others, rows, *planes] if is_channels_last else [rows, *planes, far, others]
    axes = [near, columns, *inner, batch]
    row_axis = 4 if is_channels_last else 2
    outputs = outputs_in_thread(h)
    counted = [axis.split(outputs)[1] if place == row_axis else axis for place, axis in enumerate(axes)]
    grid = Grid.of(ceil_div(count(counted), THREADS), THREADS, count(counted), *(dim.reach for dim in dims))

    def accessor(number: int, x: Tensor, steps: tuple[int, ...]) -> str:
        """Returns a tensor's accessor, whose width allows for every stride that an address may contain."""
        return Access.of(x, number, vector, [*axes, *(Axis(2, (step, step)) for step in steps)]).accessor(0, x.dtype)

    epilogue = gemm.epilogue.strided(vector, axes)
    program = Program(
        entry="conv_depthwise",
        file="conv/depthwise.hip",
        threads=THREADS,
        blocks_per_unit=RESIDENT_THREADS // THREADS,
        headers=["reduce/ops.h", "reduce/epilogue.h"],
        has_short_offsets=have_short_offsets([images, taps, *gemm.epilogue.tensors]),
        code=[gemm.epilogue.formula.definition("Formula")],
        definitions={
            "THREADS": THREADS,
            "Index": grid.index_type,
            "VEC": vector.length,
            "OUTPUTS": outputs,
            "STRIDE": h.stride if outputs > 1 else 1,
            "TAPS": largest_divisor(h.taps, MAX_TAPS),
            "ROW_AXIS": row_axis,
            "WINDOW_RANK": len(dims),
            "Image": accessor(IMAGE, images, images.pixel_strides),
            "Filter": accessor(FILTER, taps, taps.strides[1:-2]),
            "ReduceOp": ReduceOp("Sum", gemm.acc_dtype).definition(grid.index_type),
            "Outputs": epilogue.definition,
        },
    )
    image_bytes, tap_bytes = images.dtype.itemsize, taps.dtype.itemsize
    parameters: Struct = {
        "axes": divisors(axis.length for axis in counted),
        "items": count(counted),
        "rows": rows.length,
        "lead": int(LEAD * chip.compute_units * RESIDENT_THREADS),
        "dims": dim_fields(dims, (stride * image_bytes for stride in images.pixel_strides)),
        "image": Access.of(images, IMAGE, vector, axes).fields(),
        "filter": Access.of(taps, FILTER, vector, axes).fields(),
        "tap_steps": [stride * tap_bytes for stride in taps.strides[-3:0:-1]],
        "outputs": epilogue.fields,
    }
    return Launch(program, grid.blocks, 0, parameters)

"""Configures kernels/conv/weights.hip, which sums the weights' gradient of groups of few channels."""

import math
from dataclasses import dataclass

from ckcupy.ops.conv.depthwise import (
    MAX_TAPS,
    MAX_VECTOR_BYTES,
    NEAR_VECTORS,
    RESIDENT_THREADS,
    THREADS,
    outputs_in_thread,
)
from ckcupy.ops.conv.weight_gradient import WeightGemm
from ckcupy.ops.costs import Costs
from ckcupy.ops.gemm.planner import Declined, GemmPlan
from ckcupy.ops.gemm.repack import copying_cycles
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.strided import Access, Axis, Grid, count, divisors, have_short_offsets, joined
from ckcupy.ops.windows import dim_fields
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, largest_divisor

IMAGE, GRADIENT, SUMS = range(3)  # their places among each axis's strides
MAX_GROUP_WEIGHTS = 1024  # at one tap
LEAST_STRIPS = 2  # that a thread adds up, so that the partial sums are fewer than the inputs


@dataclass(frozen=True)
class DirectWeightsCosts(Costs):
    launch: float = 11000.0  # of both kernels
    strip: float = 900.0  # for which a thread waits on each strip's loads
    multiply_add: float = 1 / 50  # for each one that a compute unit does, if it loads whole vectors
    narrow_load: float = 1 / 24  # added to that for each load of one element
    byte: float = 1 / 18  # for each byte that a compute unit moves


@record
class DirectWeightsPlan(GemmPlan):
    """The outputs are dealt out to several threads for each weight, and a reduction adds those threads' sums."""

    problem: WeightGemm
    chip: Chip

    @classmethod
    def of(cls, gemm: WeightGemm, chip: Chip) -> GemmPlan:
        if reason := gemm.b.needs_tma_reason():
            return Declined(gemm, reason, gemm.work)
        if (weights := gemm.m * gemm.b.shape[-1]) > MAX_GROUP_WEIGHTS:
            reason = f"it is for groups of at most {MAX_GROUP_WEIGHTS} weights at a tap, and these have {weights}"
            return Declined(gemm, reason, gemm.work)
        return cls(gemm, None, chip)

    @property
    def cycles(self) -> float:
        costs, gemm, threads = DirectWeightsCosts.of(self.chip), self.problem, self._threads
        narrow_loads = sum(x.step != 0 and x.width == 1 for x in threads.accesses[:SUMS]) / threads.taps
        multiplying = gemm.work * (costs.multiply_add + costs.narrow_load * narrow_loads)
        busiest = max(multiplying, gemm.distinct_bytes * costs.byte) / self.chip.compute_units
        return costs.launch + costs.strip * threads.split_strips + busiest + copying_cycles(gemm, self.chip)

    def build(self, plan: PlanBuilder) -> None:
        super().build(plan)
        gemm, sums = self.problem, self._threads.sums
        plan.reserve(sums)
        plan.launch(self._threads.launch())
        plan.add(ReduceProblem.sum_of_last_axes(sums.with_last_axis(0), 1, gemm.acc_dtype, gemm.epilogue))

    @cached_property
    def _threads(self) -> "_Threads":
        return _Threads(self.problem, self.chip)


def _sums_of_one_split(gemm: WeightGemm) -> Tensor:
    """Lays the sums out so that a thread's vector is contiguous. If a group has one channel, the taps lie outermost."""
    order = (0, 3, 1, 2) if gemm.b.transposed.columns == 1 else (0, 1, 2, 3)
    return Tensor.packed_in_order("the workspace", "partial weights", gemm.acc_dtype, (1, *gemm.e.shape), order)


class _Threads:
    """Deals the weights and the outputs to threads.

    Attributes:
        outputs, taps: The rows of outputs in a strip, and the rows of the filter that one thread takes.
        strips: The lengths of the axes that number the strips, innermost first.
        split_strips: The number of strips that one thread adds up.
        sums: The partial sums. Its axes are (split, group, filter, tap and channel).
    """

    def __init__(self, gemm: WeightGemm, chip: Chip) -> None:
        self._gemm, self._images, self._dy = gemm, gemm.b.transposed, gemm.a
        (images, *planes, rows, columns), h = self._images.outputs, self._images.window_dims[-2]
        self.outputs, self.taps = outputs_in_thread(h), largest_divisor(h.taps, MAX_TAPS)
        self.strips = [columns, ceil_div(rows, self.outputs), *planes, images]
        self._split = _sums_of_one_split(gemm)
        self._tap_row_step = self._images.taps[-1] * self._images.columns * self._split.strides[-1]
        self._vector, self._weights = self._weight_axes()
        wanted = chip.compute_units * RESIDENT_THREADS // count(self._weights)  # so that all blocks run at once
        self.split_strips = max(LEAST_STRIPS, ceil_div(math.prod(self.strips), max(1, wanted)))
        self._splits = ceil_div(math.prod(self.strips), self.split_strips)
        self.sums = replace(self._split, shape=(self._splits, *gemm.e.shape))

    def _weight_axes(self) -> tuple[Axis, list[Axis]]:
        """Returns a thread's vector, and the axes of the threads' weights, innermost first.

        Neighbouring threads take one cache line of a pixel's channels, then the taps, and then the other channels.
        """
        gemm, images, dy = self._gemm, self._images, self._dy
        _, group_step, filter_step, channel_step = self._split.strides
        channels = Axis(images.columns, (images.strides[-1], 0, channel_step))
        filters = Axis(gemm.m, (0, dy.strides[1], filter_step))
        groups = Axis(gemm.batch_count, (images.strides[0], dy.strides[0], group_step))
        first, *others = joined([channels, filters, groups], 3)
        widest = min(WIDEST_ACCESS // images.dtype.itemsize, MAX_VECTOR_BYTES // gemm.acc_dtype.itemsize)
        is_contiguous = max(map(abs, first.strides[:SUMS])) == 1
        vector, first = first.split(math.gcd(first.length, widest) if is_contiguous else 1)
        near, far = first.split(largest_divisor(first.length, NEAR_VECTORS) if is_contiguous else 1)
        taps, tap_step = images.taps[::-1], images.columns * channel_step
        columns, rows, *planes = (Axis(n, (0, 0, tap_step * math.prod(taps[:i]))) for i, n in enumerate(taps))
        return vector, [near, columns, rows.split(self.taps)[1], *planes, far, *others]

    @property
    def accesses(self) -> list[Access]:
        """Returns how the images, the gradient and the sums are addressed: along the weights, and then elsewhere."""
        images, dy = self._images, self._dy
        elsewhere = images.strides[1:-1], dy.strides[2:], (self._gemm.e.size, self._tap_row_step)
        return [
            Access.of(x, number, self._vector, [*self._weights, *(Axis(2, (step,) * 3) for step in steps)])
            for number, (x, steps) in enumerate(zip((images, dy, self.sums), elsewhere, strict=True))
        ]

    def launch(self) -> Launch:
        gemm, images, dy, dims = self._gemm, self._images, self._dy, self._images.window_dims
        items, strips = count(self._weights) * self._splits, math.prod(self.strips)
        grid = Grid.of(ceil_div(items, THREADS), THREADS, items, strips + self.split_strips, *(x.reach for x in dims))
        tensors = images, dy, self.sums
        accessors = [access.accessor(0, x.dtype) for access, x in zip(self.accesses, tensors, strict=True)]
        program = Program(
            entry="conv_weights",
            file="conv/weights.hip",
            threads=THREADS,
            blocks_per_unit=RESIDENT_THREADS // THREADS,
            headers=["core/strided.h"],
            has_short_offsets=have_short_offsets(tensors),
            definitions={
                "THREADS": THREADS,
                "Index": grid.index_type,
                "Acc": gemm.acc_dtype,
                "VEC": self._vector.length,
                "OUTPUTS": self.outputs,
                "STRIDE": dims[-2].stride if self.outputs > 1 else 1,
                "TAPS": self.taps,
                "WINDOW_RANK": len(dims),
                "RANK": len(self._weights),
                **dict(zip(("Image", "Gradient", "Sums"), accessors, strict=True)),
            },
        )
        image, gradient, sums = (Access.of(x, i, self._vector, self._weights) for i, x in enumerate(tensors))
        size, pixel_bytes, outputs = images.dtype.itemsize, dy.strides[2] * dy.dtype.itemsize, images.outputs[::-1]
        parameters: Struct = {
            "threads": divisors([count(self._weights), items]),
            "weights": divisors(axis.length for axis in self._weights),
            "strips": divisors(self.strips),
            "items": items,
            "split_strips": self.split_strips,
            "strip_count": strips,
            "rows": dims[-2].outputs,
            "dims": dim_fields(dims, (stride * size for stride in images.pixel_strides)),
            "image_step": images.strides[1] * size,
            "gradient_steps": [pixel_bytes * math.prod(outputs[:axis]) for axis in range(len(outputs))],
            "split_step": gemm.e.size * gemm.acc_dtype.itemsize,
            "tap_row_step": self._tap_row_step * gemm.acc_dtype.itemsize,
            "image": image.fields(),
            "gradient": gradient.fields(),
            "sums": sums.fields(),
        }
        return Launch(program, grid.blocks, 0, parameters, use_pdl=False)  # the blocks are few, and run for long

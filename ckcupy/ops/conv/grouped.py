"""Configures kernels/conv/grouped.hip, the direct convolution for groups of few channels."""

import math

from ckcupy.ops.conv.grouped_layout import MAX_CHANNELS, THREADS, GroupedLayout
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.gemm.instructions.fma import MultiplyAdd
from ckcupy.ops.gemm.planner import Declined, GemmPlan
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.strided import Access, divisor, divisors, have_short_offsets
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div


@record
class GroupedPlan(GemmPlan):
    layout: GroupedLayout

    @property
    def cycles(self) -> float:
        return self.layout.estimate()

    def build(self, plan: PlanBuilder) -> None:
        super().build(plan)
        plan.launch(_launch(self.layout))


def plan_grouped(gemm: ImplicitGemm, chip: Chip) -> GemmPlan:
    if max(gemm.a.columns, gemm.n) > MAX_CHANNELS:
        reason = f"it is for groups of at most {MAX_CHANNELS} channels, and these have {max(gemm.a.columns, gemm.n)}"
        return Declined(gemm, reason, gemm.work)
    if len(gemm.a.window_dims) > 2:
        return Declined(gemm, "it takes a volume only if each group has one channel", gemm.work)
    layout = GroupedLayout(gemm, chip)
    return GroupedPlan(gemm, layout.unsupported_reason(), layout)


def _launch(layout: GroupedLayout) -> Launch:
    gemm, chip, h, w = layout.gemm, layout.chip, layout.h, layout.w
    images, taps, (channels, *outer) = gemm.a, gemm.b, layout.result_axes
    image, filters = _image_access(layout), _filter_access(layout)
    widest = max(WIDEST_ACCESS // gemm.e.dtype.itemsize, 1)
    vector, vectors = channels.split(math.gcd(channels.length, layout.wave_groups * layout.filters, min(widest, 8)))
    epilogue = gemm.epilogue.strided(vector, [vectors, *outer])
    program = Program(
        entry="conv_grouped",
        file="conv/grouped.hip",
        threads=THREADS,
        blocks_per_unit=layout.occupancy,
        uses_matrix_instructions=not isinstance(layout.mma, MultiplyAdd),
        headers=["reduce/ops.h", "reduce/epilogue.h", "tile/fma.h"],
        has_short_offsets=have_short_offsets([images, taps, *gemm.epilogue.tensors]),
        code=[layout.mma.definition(chip), gemm.epilogue.formula.definition("Formula")],
        definitions={
            "THREADS": THREADS,
            "SHARED_BYTES": layout.shared_bytes,
            "CHANNELS": layout.channels,
            "FILTERS": layout.filters,
            "TAP_ROWS": h.dim.taps,
            "TAP_COLUMNS": w.dim.taps,
            "WAVE_GROUPS": layout.wave_groups,
            "SLICES": layout.slices,
            "HALO_PIXELS": layout.halo_pixels,
            "PIXEL_BYTES": layout.pixel_bytes,
            "FILTER_BYTES": layout.filter_bytes,
            "IMAGE_VEC": image.vector,
            "FILTER_VEC": filters.vector,
            "RESULT_VEC": vector.length,
            "K_VEC": layout.k_vector,
            "IMAGE_CHANNELS_FIRST": layout.is_channels_first[0],
            "RESULT_CHANNELS_FIRST": layout.is_channels_first[1],
            "Image": image.accessor(0, images.dtype),
            "Filter": filters.accessor(0, layout.mma.a.dtype),
            "ReduceOp": ReduceOp("Sum", gemm.acc_dtype).definition("u32"),
            "Outputs": epilogue.definition,
        },
    )
    parameters: Struct = {
        "tiles": divisors([w.tiles, h.tiles, images.shape[1]]),
        "group_blocks": divisor(layout.group_blocks),
        "tile_columns": divisor(w.tile),
        "halo_columns": divisor(w.halo),
        "tile_count": layout.tiles,
        "tile_rows": h.tile,
        "halo_pixels": h.halo * w.halo,
        "rows": h.dim.outputs,
        "columns": w.dim.outputs,
        "groups": layout.groups,
        "h": h.dim.fields(images.strides[2] * images.dtype.itemsize),
        "w": w.dim.fields(images.strides[3] * images.dtype.itemsize),
        "image": Access(images, image.vector, image.step, image.strides[:2]).fields(),
        "filter": filters.fields(),
        "outputs": epilogue.fields,
    }
    at_once = max(1, chip.compute_units * layout.occupancy // layout.group_blocks)
    blocks = layout.group_blocks * ceil_div(layout.tiles, ceil_div(layout.tiles, at_once))
    return Launch(program, blocks, layout.shared_bytes, parameters)


def _image_access(layout: GroupedLayout) -> Access:
    """Returns vectors of channels. The strides of rows and columns come last."""
    images, vector = layout.gemm.a, layout.image_vector
    _, *outer, channel = images.strides
    return Access(images, vector, channel, (vector * channel, *outer))


def _filter_access(layout: GroupedLayout) -> Access:
    taps = layout.gemm.b
    group, row, column, filter_, channel = taps.strides
    vector = math.gcd(layout.channels, layout.mma.k, WIDEST_ACCESS // layout.size)
    return Access(taps, vector, channel, (vector * channel, column, row, filter_, group))

"""Configures kernels/conv/depthwise.hip."""

import math
from dataclasses import replace

from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.operands import FilterOperand
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.repack import copy_launches, free_slot
from ckcupy.ops.reduce.operators import ReduceOp
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.strided import Access, Axis, Grid, axes_of, count, divisors, have_short_offsets
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, largest_divisor

IMAGE, FILTER = 0, 1  # among the tensors of the walk
THREADS, RESIDENT_THREADS = 128, 384  # in a block, and on a unit
OUTPUTS = 7  # of a thread (H200, 256 channels of 56², 3x3: 10% over 4, and 9% over 8, which divides the rows too)
MAX_TAPS, MAX_VECTOR_BYTES = 5, 32
NEAR_VECTORS = 8  # of one pixel, before a block's threads move on to the next
LEAD = 0.75  # how far ahead pixels are prefetched, as a share of the threads that run at once (5%, on the same)


def depthwise_unsupported_reason(gemm: ImplicitGemm) -> str | None:
    if gemm.a.columns != 1:
        return f"it is for groups of one channel, and these have {gemm.a.columns}"
    return "it does not add atomically" if gemm.updates_atomically else None


def depthwise_cycles(gemm: ImplicitGemm, chip: Chip) -> float:
    return 5000 + max(gemm.work / 40, gemm.distinct_bytes / 18) / chip.compute_units


def depthwise_launches(gemm: ImplicitGemm, chip: Chip) -> list[Launch]:
    """A tap's weights for neighbouring channels are first made neighbours."""
    taps = gemm.b.permuted((1, 2, 0, 3, 4))
    copy = Tensor.packed(taps.name, free_slot(gemm.copies), taps.dtype, taps.shape)
    gemm = replace(
        gemm, b=FilterOperand.of(copy.permuted((2, 0, 1, 3, 4))), copies=(*gemm.copies, lower_copy(taps, copy, None))
    )
    return [*copy_launches(gemm, chip), _launch(gemm, chip)]


def _launch(gemm: ImplicitGemm, chip: Chip) -> Launch:
    images, (h, w) = gemm.a, gemm.a.window_dims
    taps: Tensor = gemm.b
    if h.dilation < 0:  # the kernel's outputs share inputs only if taps run downward
        taps = taps.sliced(1, h.taps - 1, h.taps, -1)
        h = h._replace(dilation=-h.dilation, before=h.before - (h.taps - 1) * h.dilation)
    results = Results(gemm.e, None, Epilogue(gemm.formula, gemm.epilogue_inputs))
    own = [
        replace(images, strides=(*images.strides[:2], 0, 0, 0)),
        replace(taps, strides=(taps.strides[0], 0, 0, 0, taps.strides[3])),
    ]
    groups, batch, rows, columns, multiples = axes_of(gemm.e.shape, [*own, *results.tensors])
    channels, others = (groups, multiples) if multiples.length == 1 else (multiples, groups)

    is_channels_last = abs(channels.strides[2]) <= abs(columns.strides[2])
    widest = min(WIDEST_ACCESS // images.dtype.itemsize, MAX_VECTOR_BYTES // gemm.acc_dtype.itemsize)
    vector, channels = channels.split(math.gcd(channels.length, widest) if is_channels_last else 1)
    near, far = channels.split(largest_divisor(channels.length, NEAR_VECTORS) if is_channels_last else 1)
    axes = [near, columns, far, others, rows, batch] if is_channels_last else [near, columns, rows, far, others, batch]
    row_axis = 4 if is_channels_last else 2
    outputs = OUTPUTS if h.dilation == 1 and h.stride <= 2 and h.taps > 1 else 1
    counted = [axis.split(outputs)[1] if place == row_axis else axis for place, axis in enumerate(axes)]
    grid = Grid.of(ceil_div(count(counted), THREADS), THREADS, count(counted), h.reach, w.reach)

    def accessor(number: int, x: Tensor, steps: tuple[int, ...]) -> str:
        """With every stride that an address may be made of."""
        return Access.of(x, number, vector, [*axes, *(Axis(2, (step, step)) for step in steps)]).accessor(0, x.dtype)

    sink, sink_fields = results.part(vector, axes)
    program = Program(
        entry="conv_depthwise",
        file="conv/depthwise.hip",
        threads=THREADS,
        blocks_per_unit=RESIDENT_THREADS // THREADS,
        headers=["reduce/ops.h", "reduce/epilogue.h"],
        has_short_offsets=have_short_offsets([images, taps, *results.tensors]),
        code=[gemm.formula.definition("Formula")],
        definitions={
            "THREADS": THREADS,
            "Index": grid.index_type,
            "VEC": vector.length,
            "OUTPUTS": outputs,
            "STRIDE": h.stride if outputs > 1 else 1,
            "TAPS": largest_divisor(h.taps, MAX_TAPS),
            "ROW_AXIS": row_axis,
            "Image": accessor(IMAGE, images, images.strides[2:4]),
            "Filter": accessor(FILTER, taps, taps.strides[1:3]),
            "ReduceOp": ReduceOp("Sum", gemm.acc_dtype).definition(grid.index_type),
            "Outputs": sink,
        },
    )
    parameters = (
        divisors(axis.length for axis in counted),
        (count(counted), rows.length, int(LEAD * chip.compute_units * RESIDENT_THREADS)),
        tuple(
            dim.fields(stride * images.dtype.itemsize) for dim, stride in zip((h, w), images.strides[2:], strict=False)
        ),
        (
            Access.of(images, IMAGE, vector, axes).fields(),
            Access.of(taps, FILTER, vector, axes).fields(*taps.strides[1:3]),
        ),
        sink_fields,
    )
    return Launch(program, grid.blocks, 0, parameters)

"""Configures kernels/conv/depthwise.hip."""

import math
from dataclasses import replace

from ckcupy.ops.conv.factors import Taps
from ckcupy.ops.conv.product import ConvProduct
from ckcupy.ops.copy.problem import pose_copy
from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.gemm.repack import copy_launches, free_slot
from ckcupy.ops.reduce.operators import Fold
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.strided import Access, Axis, Grid, axes_of, count, divisors, have_short_offsets
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, ceil_div, largest_divisor

IMAGE, FILTER = 0, 1  # among the tensors of the walk
THREADS, RESIDENT_THREADS = 128, 384  # in a block, and on a unit
OUTPUTS = 7  # of a thread (H200, 256 channels of 56², 3x3: 10% over 4, and 9% over 8, which divides the rows too)
MAX_TAPS, MAX_RUN_BYTES = 5, 32
NEAR_RUNS = 8  # of one pixel, before a block's threads move on to the next
LEAD = 0.75  # how far ahead pixels are prefetched, as a share of the threads that run at once (5%, on the same)


def depthwise_objection(product: ConvProduct) -> str | None:
    if product.a.columns != 1:
        return f"it is for groups of one channel, and these have {product.a.columns}"
    return "it does not add atomically" if product.updates_atomically else None


def depthwise_cycles(product: ConvProduct, chip: Chip) -> float:
    return 5000 + max(product.work / 40, product.distinct_bytes / 18) / chip.units


def depthwise_launches(product: ConvProduct, chip: Chip) -> list[Launch]:
    """A tap's weights for neighbouring channels are first made neighbours."""
    taps = product.b.permuted((1, 2, 0, 3, 4))
    copy = Tensor.packed(taps.name, free_slot(product.copies), taps.dtype, taps.shape)
    product = replace(
        product, b=Taps.of(copy.permuted((2, 0, 1, 3, 4))), copies=(*product.copies, pose_copy(taps, copy, None))
    )
    return [*copy_launches(product, chip), _launch(product, chip)]


def _launch(product: ConvProduct, chip: Chip) -> Launch:
    images, (down, across) = product.a, product.a.sweeps
    taps: Tensor = product.b
    if down.dilation < 0:  # the kernel's outputs share inputs only if taps run downward
        taps = taps.sliced(1, down.taps - 1, down.taps, -1)
        down = down._replace(dilation=-down.dilation, before=down.before - (down.taps - 1) * down.dilation)
    results = Results(product.e, None, Epilogue(product.formula, product.formula_operands))
    own = [
        replace(images, strides=(*images.strides[:2], 0, 0, 0)),
        replace(taps, strides=(taps.strides[0], 0, 0, 0, taps.strides[3])),
    ]
    groups, batch, rows, columns, multiples = axes_of(product.e.shape, [*own, *results.tensors])
    channels, others = (groups, multiples) if multiples.length == 1 else (multiples, groups)

    is_channels_last = abs(channels.strides[2]) <= abs(columns.strides[2])
    widest = min(WIDEST_ACCESS // images.dtype.itemsize, MAX_RUN_BYTES // product.sums.itemsize)
    run, channels = channels.split(math.gcd(channels.length, widest) if is_channels_last else 1)
    near, far = channels.split(largest_divisor(channels.length, NEAR_RUNS) if is_channels_last else 1)
    axes = [near, columns, far, others, rows, batch] if is_channels_last else [near, columns, rows, far, others, batch]
    row_axis = 4 if is_channels_last else 2
    outputs = OUTPUTS if down.dilation == 1 and down.stride <= 2 and down.taps > 1 else 1
    counted = [axis.split(outputs)[1] if place == row_axis else axis for place, axis in enumerate(axes)]
    grid = Grid.of(ceil_div(count(counted), THREADS), THREADS, count(counted), down.reach, across.reach)

    def stream(number: int, x: Tensor, steps: tuple[int, ...]) -> str:
        """With every stride that an address may be made of."""
        return Access.of(x, number, run, [*axes, *(Axis(2, (step, step)) for step in steps)]).stream(0, x.dtype)

    sink, sink_fields = results.part(run, axes)
    program = Program(
        entry="conv_depthwise",
        file="conv/depthwise.hip",
        threads=THREADS,
        blocks_per_unit=RESIDENT_THREADS // THREADS,
        headers=["reduce/folds.h", "reduce/results.h"],
        has_short_offsets=have_short_offsets([images, taps, *results.tensors]),
        code=[product.formula.definition("Formula")],
        definitions={
            "THREADS": THREADS,
            "Index": grid.index_type,
            "RUN": run.length,
            "OUTPUTS": outputs,
            "STRIDE": down.stride if outputs > 1 else 1,
            "TAPS": largest_divisor(down.taps, MAX_TAPS),
            "ROW_AXIS": row_axis,
            "Image": stream(IMAGE, images, images.strides[2:4]),
            "Filter": stream(FILTER, taps, taps.strides[1:3]),
            "Fold": Fold("Total", product.sums).definition(grid.index_type),
            "Outputs": sink,
        },
    )
    parameters = (
        divisors(axis.length for axis in counted),
        (count(counted), rows.length, int(LEAD * chip.units * RESIDENT_THREADS)),
        tuple(
            sweep.fields(stride * images.dtype.itemsize)
            for sweep, stride in zip((down, across), images.strides[2:], strict=False)
        ),
        (Access.of(images, IMAGE, run, axes).fields(), Access.of(taps, FILTER, run, axes).fields(*taps.strides[1:3])),
        sink_fields,
    )
    return Launch(program, grid.blocks, 0, parameters)

"""Describes matrices to TMA. kernels/tile/tma_loader.h is the other side of this file."""

import functools
import math

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.runtime.launch import UNUSED_MAP, Fields
from ckcupy.runtime.tensor_map import TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, round_up

LINE_BYTES = 128
MAX_LENGTH = 2**31 - 1024  # TMA's coordinates are int32, and a tile may overhang
MAX_STRIDE = 2**36


@functools.lru_cache(64)
def tma_unsupported_reason(lines: Matrix) -> str | None:
    """Why TMA cannot address a batch of matrices row by row, if it cannot."""
    down, across = lines.strides[-2:]
    if lines.row_rank > 1 or (across != 1 and lines.columns > 1):
        return f"{lines.name} is not contiguous along the axis that TMA needs"
    if lines.alignment < WIDEST_ACCESS:
        return f"{lines.name} starts on a multiple of {lines.alignment} bytes, and TMA needs 16"
    if not lines.has_aligned_rows(WIDEST_ACCESS) or (lines.rows > 1 and not lines.columns <= down < MAX_STRIDE):
        return (
            f"{lines.name} has lines of {lines.columns} elements and strides of {lines.strides}, "
            "and TMA needs positive multiples of 16 bytes with no overlap"
        )
    apart, layers = _layers(lines)
    if min(lines.batch_strides) < 0 or layers > MAX_LENGTH or apart >= MAX_STRIDE:
        return f"{lines.name} has batch strides of {lines.batch_strides}, which TMA cannot follow"
    return None


def mapped(lines: Matrix | None, box: tuple[int, int], batch_rank: int) -> Fields:
    """As `MappedBatch`."""
    return (tiled_map(lines, box), batch_coord_strides(lines)) if lines else (UNUSED_MAP, (0,) * batch_rank)


def tiled_map(lines: Matrix, box: tuple[int, int]) -> TensorMap:
    size, (apart, layers) = lines.dtype.itemsize, _layers(lines)
    pitch = lines.strides[-2] * size or round_up(lines.columns * size, WIDEST_ACCESS)
    return TensorMap(
        lines.arg_index, lines.offset, size, (lines.columns, lines.rows, layers), (pitch, apart * size or pitch), box
    )


def batch_coord_strides(lines: Matrix) -> Shape:
    """Innermost first."""
    return tuple(stride // (_layers(lines)[0] or 1) for stride in lines.batch_strides[::-1])


def _layers(lines: Matrix) -> tuple[int, int]:
    """The elements from one layer to the next, and the count of layers."""
    apart = math.gcd(*lines.batch_strides)
    reach = sum((n - 1) * stride for n, stride in zip(lines.batches, lines.batch_strides, strict=True))
    return apart, 1 + reach // (apart or 1)

"""Describes a batch of matrices to TMA. kernels/tile/tma_loader.h uses these tensor maps."""

import functools

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.tensor_map import TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, round_up

SWIZZLE_BYTES = 128  # the longest line of a box
MAX_LENGTH = 2**31 - 1024  # TMA's coordinates are int32, and a tile may overhang
MAX_STRIDE = 2**36


@functools.lru_cache(64)
def tma_unsupported_reason(lines: Matrix) -> str | None:
    """Returns why TMA cannot address these matrices row by row, or None if it can."""
    row_stride, column_stride = lines.strides[-2:]
    if lines.row_rank > 1 or (column_stride != 1 and lines.columns > 1):
        return f"{lines.name} is not contiguous along the axis that TMA needs"
    if lines.alignment < WIDEST_ACCESS:
        return f"{lines.name} starts on a multiple of {lines.alignment} bytes, and TMA needs 16"
    if not lines.has_aligned_rows(WIDEST_ACCESS) or (lines.rows > 1 and not lines.columns <= row_stride < MAX_STRIDE):
        return (
            f"{lines.name} has lines of {lines.columns} elements and strides of {lines.strides}, "
            "and TMA needs positive multiples of 16 bytes with no overlap"
        )
    stride, length = lines.batch_axis
    if min(lines.batch_strides) < 0 or length > MAX_LENGTH or stride >= MAX_STRIDE:
        return f"{lines.name} has batch strides of {lines.batch_strides}, which TMA cannot follow"
    return None


def tiled_map(lines: Matrix, box: tuple[int, int]) -> TensorMap:
    size, (stride, length) = lines.dtype.itemsize, lines.batch_axis
    pitch = lines.strides[-2] * size or round_up(lines.columns * size, WIDEST_ACCESS)
    lengths = lines.columns, lines.rows, length
    return TensorMap(lines.buffer, lines.offset, size, lengths, (pitch, stride * size or pitch), box)


def batch_coord_strides(lines: Matrix) -> list[int]:
    """Returns how far each batch axis, innermost first, moves along the tensor map's one batch axis."""
    return [stride // (lines.batch_axis[0] or 1) for stride in lines.batch_strides[::-1]]


def batch_coords(lines: Matrix) -> Struct:
    return {"strides": batch_coord_strides(lines)}

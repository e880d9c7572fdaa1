"""Copies an operand into a workspace, in the layout and type that a main loop reads fastest."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ckcupy.ops.copy import DevicePermute
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import Copy, GemmProblem
from ckcupy.runtime.chips import LINE_BYTES, Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

PARTS_SLOT, SUMS_SLOT = -1, -2  # for stream-K's partial tiles, and for sums on their way; the copies have those below
SMALL_COPY = 2**20  # elements

# The cost model's figures, fitted to times on an H200.
LAUNCH = 2500.0
COPY = 1.07  # times the copy's own estimate


def free_slot(copies: Sequence[Copy]) -> int:
    return SUMS_SLOT - 1 - len(copies)


def with_operand(problem: GemmProblem, side: int, operand: Matrix, *copies: Copy) -> GemmProblem:
    a, b = (problem.a, operand) if side else (operand, problem.b)
    return replace(problem, a=a, b=b, copies=(*problem.copies, *copies))


@functools.lru_cache(64)
def repacked(problem: GemmProblem, side: int, *, k_major: bool) -> GemmProblem | None:
    """With aligned lines, which run along K if `k_major`, or else as they did. None if the copy would be far larger.

    A matrix that the batches share is copied once.
    """
    operand = problem.ab[side]
    lines = operand if k_major else operand.in_memory_order
    counts = (n if stride else 1 for n, stride in zip(lines.batches, lines.batch_strides, strict=True))
    source = replace(lines, shape=(*counts, *lines.row_lengths, lines.columns))
    size = problem.ab_dtype.itemsize
    pitch = round_up(lines.columns * size, LINE_BYTES if lines.columns * size > 4 * LINE_BYTES else WIDEST_ACCESS)
    padded = Tensor.packed(lines.name, free_slot(problem.copies), problem.ab_dtype, (*source.shape[:-1], pitch // size))
    if not operand.size or padded.size > max(SMALL_COPY, 2 * min(source.size, source.span[1] - source.span[0])):
        return None
    destination = replace(padded, shape=source.shape)
    copy = replace(lines, **vars(destination.broadcast_to(lines.shape)))
    return with_operand(
        problem, side, copy if lines is operand else copy.transposed, lower_copy(source, destination, None)
    )


@functools.singledispatch
def copier(copy: Any, chip: Chip) -> Any:
    """What has the `estimate` and the `launches` for a copy. Other kinds of copy register their own."""
    return DevicePermute.choose(copy, chip)


@functools.lru_cache(64)
def _estimate(copy: Copy, chip: Chip) -> float:
    return float(copier(copy, chip).estimate(copy, chip))


def copy_cycles(copy: Copy, chip: Chip) -> float:
    return LAUNCH + COPY * _estimate(copy, chip) if copy.destination.size else 0


def copy_launches(problem: GemmProblem, chip: Chip) -> list[Launch]:
    """A workspace is taken to end on a multiple of 16 bytes, so that its last line can be read in whole chunks."""
    return [
        replace(launch, workspace=(_whole(copy.destination),))
        for copy in problem.copies
        if copy.destination.size
        for launch in copier(copy, chip).launches(copy, chip)
    ]


def _whole(x: Tensor) -> Tensor:
    return Tensor.packed(x.name, x.arg_index, x.dtype, (round_up(x.span[1], WIDEST_ACCESS) // x.dtype.itemsize,))

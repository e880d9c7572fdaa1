"""Copies an operand into the workspace, in the layout and type that a main loop loads fastest."""

import functools
from dataclasses import dataclass

from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.costs import Costs
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import default_instance
from ckcupy.runtime.chips import LINE_BYTES, SECTOR_BYTES, Chip
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor, round_up

SMALL_COPY = 2**20  # elements


@dataclass(frozen=True)
class RepackCosts(Costs):
    launch: float = 2500.0
    copy: float = 1.07  # times the copy's own estimate


@functools.lru_cache(64)
def repacked(problem: GemmProblem, side: int, *, k_major: bool) -> GemmProblem | None:
    """Returns the problem with an aligned copy of one operand, or None if that copy would be far larger.

    The copy's lines run along K if `k_major`, and otherwise, or if the operand is images, as the operand's did. A
    matrix that the batch shares is copied once.
    """
    operand, dtype = problem.ab[side], problem.ab_dtypes[side]
    lines = operand if k_major and operand.row_rank == 1 else operand.in_memory_order
    counts = (n if stride else 1 for n, stride in zip(lines.batches, lines.batch_strides, strict=True))
    source = replace(lines, shape=(*counts, *lines.row_lengths, lines.columns))
    pitch = aligned_pitch(lines.columns, dtype)
    padded = Tensor.packed(lines.name, f"{lines.name}, repacked", dtype, (*source.shape[:-1], pitch))
    if not operand.size or padded.size > max(SMALL_COPY, 2 * min(source.size, source.span[1] - source.span[0])):
        return None
    destination = replace(padded, shape=source.shape)
    copy = replace(lines, **vars(destination.broadcast_to(lines.shape)))
    return problem.with_operand(side, copy if lines is operand else copy.transposed, lower_copy(source, destination))


def aligned_pitch(length: int, dtype: DType) -> int:
    """Returns the elements between a copy's lines. The longer the lines are, the more padding they can afford."""
    size = length * dtype.itemsize
    alignment = LINE_BYTES if size > 4 * LINE_BYTES else SECTOR_BYTES if size > 2 * SECTOR_BYTES else WIDEST_ACCESS
    return round_up(size, alignment) // dtype.itemsize


def copying_cycles(problem: GemmProblem, chip: Chip) -> float:
    return sum([copy_cycles(copy, chip) for copy in problem.copies]) if problem.copies else 0


@functools.lru_cache(64)
def copy_cycles(copy: Problem, chip: Chip) -> float:
    if not copy.has_results:
        return 0
    costs = RepackCosts.of(chip)
    return costs.launch + costs.copy * default_instance(copy, chip).estimate(copy, chip)

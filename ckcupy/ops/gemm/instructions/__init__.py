"""The matrix instructions, one record each, and the C++ wrappers that are generated from them."""

import functools

from ckcupy.ops.gemm.instructions import amd, dot, nvidia
from ckcupy.ops.gemm.instructions.mma import Instruction
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType


@functools.lru_cache(32)
def matrix_instructions(chip: Chip) -> dict[tuple[DType, DType], Instruction]:
    """Returns a chip's widest instructions for one wave, by the types of A and B. An unknown chip has none."""
    return {(record.a.dtype, record.b.dtype): record for record in _records(chip)}


def matrix_instructions_for(chip: Chip, dtypes: tuple[DType, DType]) -> list[Instruction]:
    """Returns all of a chip's instructions for those types of A and B, the widest first."""
    return [record for record in _records(chip)[::-1] if (record.a.dtype, record.b.dtype) == dtypes]


def _records(chip: Chip) -> tuple[Instruction, ...]:
    if not chip.is_amd:
        return nvidia.by_generation(chip.sm)
    return amd.BY_CHIP.get(chip.name) or dot.BY_CHIP.get(chip.name, ())

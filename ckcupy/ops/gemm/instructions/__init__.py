"""The matrix instructions, one record each, and the C++ wrappers that are generated from them."""

from ckcupy.ops.gemm.instructions import amd, nvidia
from ckcupy.ops.gemm.instructions.mma import Instruction
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType


def matrix_instructions(chip: Chip) -> dict[tuple[DType, DType], Instruction]:
    """Returns a chip's instructions for one wave, by the types of A and B. An unknown chip has none."""
    records = amd.BY_CHIP.get(chip.name, ()) if chip.is_amd else nvidia.by_generation(chip.sm)
    return {(record.a.dtype, record.b.dtype): record for record in records}

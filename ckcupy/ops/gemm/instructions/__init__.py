"""The matrix instructions, one record each, and the C++ wrappers that are generated from them."""

from ckcupy.ops.gemm.instructions import amd, nvidia
from ckcupy.ops.gemm.instructions.mma import Instruction
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType


def matrix_instructions(chip: Chip) -> dict[DType, Instruction]:
    """By element type. A chip that is not known to have any gets none."""
    records = amd.BY_CHIP.get(chip.name, ()) if chip.is_amd else nvidia.by_generation(chip.sm)
    return {record.ab_dtype: record for record in records}

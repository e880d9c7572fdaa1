"""Six bfloat16 instructions on the pieces of float32 operands, described as one. kernels/tile/split.h runs them."""

import functools
import os

from ckcupy.ops.gemm.instructions import matrix_instructions_for
from ckcupy.ops.gemm.instructions.mma import FragmentLayout, Instruction, Swizzle
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BF16, F32
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import WIDEST_ACCESS

PIECES, PIECE_PRODUCTS = 3, 6

# These chips multiply bfloat16 16 times as fast as float32, which pays for six products and for the splitting.
SPLITTING_CHIPS = "sm_80", "sm_90", "gfx950"


@record
class SplitInstruction(Instruction):
    """Its fragments hold float32, in the lanes of the instruction that multiplies their pieces."""

    on_pieces: Instruction

    def swizzle(self, operand: FragmentLayout, *, k_major: bool) -> Swizzle:
        """Returns the swizzle for lanes that read 8 bytes along K, four of which share a row, or else the usual one."""
        return Swizzle(grain=2 if k_major and operand.k_vector == 2 else 1)

    def definition(self, chip: Chip, name: str = "Mma") -> str:
        return self.on_pieces.definition(chip, name)


@functools.lru_cache(32)
def split_instructions(chip: Chip) -> list[Instruction]:
    """Returns one for each of the chip's bfloat16 instructions, the widest first."""
    return list(map(_split, matrix_instructions_for(chip, (BF16, BF16))))


def is_splitting_switched_off() -> bool:
    return os.environ.get("CKCUPY_SPLIT_FLOAT32") == "0"


def _split(x: Instruction) -> SplitInstruction:
    most = WIDEST_ACCESS // F32.itemsize
    a, b = (FragmentLayout(F32, y.elements, y.row, y.k, min(y.k_vector, most)) for y in (x.a, x.b))
    return SplitInstruction(F32, x.m, x.n, x.k, x.lanes, a, b, x.acc_row, x.acc_column, x.rate // PIECE_PRODUCTS, x)

"""How many waves an AMD chip runs at once, given the registers and the LDS that a kernel takes.

A compute unit has four SIMDs. On RDNA, HIP calls a workgroup processor a compute unit, and that has four SIMDs too.
"""

from typing import NamedTuple

from ckcupy.runtime.chips import Chip
from ckcupy.runtime.tensors import ceil_div, round_up

SIMDS = 4


class Simd(NamedTuple):
    registers: int  # for each lane, which the waves divide among them
    granule: int  # a wave's registers are rounded up to a multiple of this
    max_waves: int
    has_separate_accumulators: bool = False  # whether MFMA's accumulators have as many registers again


_CDNA2, _LARGE_RDNA = Simd(512, 8, 8), Simd(1536, 24, 16)
_BY_LANES = {64: Simd(256, 4, 10), 32: Simd(1024, 16, 16)}
_BY_CHIP = {
    "gfx908": Simd(256, 4, 10, has_separate_accumulators=True),
    **dict.fromkeys(("gfx90a", "gfx940", "gfx941", "gfx942", "gfx950"), _CDNA2),
    **dict.fromkeys(("gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"), _LARGE_RDNA),
}


def simd_of(chip: Chip) -> Simd:
    return _BY_CHIP.get(chip.name) or _BY_LANES[chip.lanes]


def resident_blocks(chip: Chip, threads: int, registers: int, shared_bytes: int) -> int:
    """Returns the number of blocks that a compute unit runs at once. On RDNA it has twice the LDS of one block."""
    simd, unit_bytes = simd_of(chip), chip.shared_bytes * (2 if chip.lanes == 32 else 1)
    waves = SIMDS * min(simd.max_waves, simd.registers // round_up(max(registers, 1), simd.granule))
    return min(waves // ceil_div(threads, chip.lanes), unit_bytes // max(shared_bytes, 1))


def waves_per_simd(chip: Chip, threads: int, blocks: int) -> int:
    """Returns the waves on the busiest SIMD of a compute unit that runs so many blocks."""
    return ceil_div(blocks * threads, SIMDS * chip.lanes)

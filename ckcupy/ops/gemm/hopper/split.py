"""Configures kernels/gemm/hopper_split.hip, which multiplies float32 as pieces of bfloat16."""

import functools

from ckcupy.ops.gemm.hopper.epilogue import CONSUMERS, MBARRIER_BYTES
from ckcupy.ops.gemm.hopper.mainloop import HopperMainloop, Kernel
from ckcupy.ops.gemm.instructions.nvidia import wgmma
from ckcupy.ops.gemm.instructions.split import PIECES
from ckcupy.ops.gemm.operand import Multicast, Operand, SwizzledTile
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BF16, F32
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import round_up

LINE = 32  # floats in the longest line of TMA's swizzle
MAX_COLUMNS = {128: 128, 256: 32}  # by a tile's rows; a thread holds two sets of accumulators, and two of A's pieces
SHALLOW_TILE = 128, 128, 16  # for a K that would leave half of each line empty
PIECE_STAGES = 3


@record
class HopperSplitMainloop(HopperMainloop):
    splits_floats = True
    warpgroups = 2 + CONSUMERS
    element_bytes = F32.itemsize

    def __post_init__(self) -> None:
        m, n, k = self.tile
        if n % LINE or not 0 < n <= MAX_COLUMNS.get(m, 0) or (k != LINE and self.tile != SHALLOW_TILE):
            raise ValueError(
                f"tile is {tuple(self.tile)}; this method needs 256x32x32, 128x128x16, "
                "or 128xNx32 with N of 32, 64, 96 or 128"
            )

    @property
    def pipeline_bytes(self) -> int:
        """Returns the stages' bytes, and those of B's pieces, each with its two mbarriers and its flags."""
        pieces = PIECES * self.tile.n * self.tile.k * BF16.itemsize + 3 * MBARRIER_BYTES
        return super().pipeline_bytes + PIECE_STAGES * pieces

    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        """Returns the transposed forms too, if few rows would leave much of a tile empty."""
        own, transposed = super().candidates(problem, chip), _with_short_side_last(problem)
        return own + super().candidates(transposed, chip) if transposed else own

    def _operand_tile(self, operand: Operand, rows: int, multicast: Multicast) -> SwizzledTile:
        return SwizzledTile(operand, rows, self.tile.k, multicast, is_filled=True)  # stale values could seem unsafe

    def _kernel(self, problem: GemmProblem, chip: Chip) -> Kernel:
        mma = wgmma(self.tile.n, BF16, b_k_major=problem.b.is_row_major, a_in_registers=True)
        return Kernel(
            "gemm_wgmma_bf16x6", "gemm/hopper_split.hip", mma.definition(chip), {"PIECE_STAGES": PIECE_STAGES}
        )


@functools.lru_cache(16)
def _with_short_side_last(problem: GemmProblem) -> GemmProblem | None:
    is_plain = problem.a.row_rank == problem.b.row_rank == problem.e.row_rank == 1
    is_short = problem.m < problem.n and 4 * problem.m <= 3 * round_up(problem.m, min(MAX_COLUMNS))
    return problem.transposed if is_plain and is_short else None

"""How an instance of the portable kernel lays one problem's types over a chip's threads, registers and LDS."""

from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.ops.gemm.instructions.fma import multiply_add
from ckcupy.ops.gemm.operand import LoadConfig
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Tile
from ckcupy.runtime.chips import REGISTER_FILE, Chip
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.tensors import WIDEST_ACCESS

MAX_THREADS, MAX_OCCUPANCY = 1024, 32
MAX_DATA_REGISTERS = 224  # for accumulators and fragments; addresses need the rest of 256
OTHER_REGISTERS = 56  # that a thread usually takes beside those
MAX_STEP_WORDS = 64  # that one thread loads
MAX_FMA_RDNA_REGISTERS = 128  # with more, clang spills the multiply-add kernel of float64
SIDES = 0, 1  # A and B


class BlockLayout:
    """Methods that take a `side` are about A if it is 0, and about B if it is 1."""

    def __init__(
        self, tile: Tile, stages: int, waves: tuple[int, int], uses_mma: bool, problem: GemmProblem, chip: Chip
    ) -> None:
        self.tile, self._problem, self._chip = tile, problem, chip
        self.waves = waves[0] * waves[1]
        self.threads = self.waves * chip.lanes
        self.wave_tile = wave_m, wave_n = tile.m // waves[0], tile.n // waves[1]
        k_major = problem.a.is_row_major, problem.b.is_row_major
        self.mma = mma = (
            matrix_instructions(chip)[problem.ab_dtypes]
            if uses_mma
            else multiply_add(problem.acc_dtype, chip.lanes, self.wave_tile, k_major)
        )
        self._fragments = mma.a, mma.b
        # The lanes' vector is as wide as the result allows. Their stores are coalesced only if each is one access.
        self.epilogue_vector = problem.e.vector_width(8 if problem.e.dtype.itemsize <= 2 else 4)

        pipeline_bytes = stages * sum(map(self.tile_bytes, SIDES))
        shuffle_bytes = self.waves * mma.m * (wave_n * problem.acc_dtype.itemsize + WIDEST_ACCESS)
        self.shared_bytes = max(pipeline_bytes, shuffle_bytes)
        fragment_bytes = wave_m // mma.m * mma.a.bytes + wave_n // mma.n * mma.b.bytes
        self._data_registers = (wave_m * wave_n // chip.lanes * problem.acc_dtype.itemsize + 2 * fragment_bytes) // 4
        is_fma_on_rdna = chip.is_amd and chip.lanes == 32 and not uses_mma
        self._max_registers = MAX_FMA_RDNA_REGISTERS if is_fma_on_rdna else MAX_DATA_REGISTERS

    @property
    def occupancy(self) -> int:
        """Returns the number of blocks that a compute unit runs at once."""
        block_registers = self.threads * (self._data_registers + OTHER_REGISTERS)
        by_registers = REGISTER_FILE * self._chip.lanes // 32 // block_registers
        return max(1, min(by_registers, self._chip.shared_bytes // self.shared_bytes, MAX_OCCUPANCY))

    def unsupported_reason(self) -> str | None:
        tile, chip, dtype = self.tile, self._chip, self.mma.a.dtype
        if self.threads > MAX_THREADS:
            return f"it has {self.threads} threads on {chip.name}, and a block may have {MAX_THREADS}"
        if min(self.wave_tile) < 16 or tile.k < 2 * self.mma.k:
            return f"a wave's tile of {dtype} must be at least 16x16x{2 * self.mma.k}"
        if not all(max(tile[x], tile.k) <= self.threads * self._chunk(x) <= tile[x] * tile.k for x in SIDES):
            return f"its {self.threads} threads cannot share a tile of {dtype} evenly, at 16 bytes each"
        if self.shared_bytes > chip.shared_bytes:
            return f"it needs {self.shared_bytes} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        if self._data_registers > min(self._max_registers, 2 * REGISTER_FILE // self.threads):
            return (
                f"its accumulators and fragments of {dtype} alone would take {self._data_registers} registers a thread"
            )
        if (words := self._thread_words(*SIDES)) > MAX_STEP_WORDS:
            return f"each thread would load {words} words of {dtype} in a step, and spill their addresses"
        return None

    def narrow_load_reason(self) -> str | None:
        """Returns a reason if narrow loads, which cannot use cp.async, would spill registers."""
        narrow = [side for side in SIDES if self.loads_in_chunk(side) > 1]
        if narrow and self._data_registers + self._thread_words(*narrow) >= MAX_DATA_REGISTERS:
            return "an operand cannot be loaded 16 bytes at a time, and narrower loads would spill its registers"
        return None

    def row_bytes(self, side: int) -> int:
        """Returns the size of one row of a tile in shared memory."""
        return self.tile.k * self._fragments[side].dtype.itemsize

    def tile_bytes(self, side: int) -> int:
        return self.tile[side] * self.row_bytes(side)

    def loads_in_chunk(self, side: int) -> int:
        return self._chunk(side) // self._problem.ab[side].load_width(self._chunk(side))

    def has_narrow_fragments(self, side: int) -> bool:
        """Returns whether an operand's fragments would be read from shared memory in less than whole words."""
        fragment = self._fragments[side]
        return (
            fragment.dtype.itemsize < (2 if fragment.uses_ldmatrix else 4) and not self._problem.ab[side].is_row_major
        )

    def loader(self, side: int) -> Part:
        operand, fragment, rows = self._problem.ab[side], self._fragments[side], self.tile[side]
        swizzle = self.mma.swizzle(fragment, k_major=operand.is_row_major)
        tile = template("SharedTile", fragment.dtype, rows, self.tile.k, operand.is_row_major, *swizzle)
        return operand.loader(LoadConfig(tile, self.threads, rows, operand.load_width(self._chunk(side))))

    def _chunk(self, side: int) -> int:
        return WIDEST_ACCESS // self._fragments[side].dtype.itemsize

    def _thread_words(self, *sides: int) -> int:
        """Returns the words that one thread loads of these operands in a step."""
        return sum(map(self.tile_bytes, sides)) // (4 * self.threads)

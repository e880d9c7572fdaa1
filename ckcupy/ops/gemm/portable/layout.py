"""How an instance of the portable kernel lays one problem's types over a chip's threads, registers and LDS."""

from collections.abc import Sequence

from ckcupy.ops.gemm.instructions.dot import DotProduct
from ckcupy.ops.gemm.instructions.fma import MultiplyAdd
from ckcupy.ops.gemm.instructions.mma import Instruction
from ckcupy.ops.gemm.instructions.split import SplitInstruction
from ckcupy.ops.gemm.portable.staging import BufferStaging, Staging
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Tile
from ckcupy.runtime.chips import MAX_REGISTERS, REGISTER_FILE, Chip
from ckcupy.runtime.dtypes import F32
from ckcupy.runtime.occupancy import SIMDS, resident_blocks, simd_of
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

MAX_THREADS, MAX_OCCUPANCY = 1024, 32
MAX_DATA_REGISTERS = 224  # for accumulators and fragments; addresses need the rest
OTHER_REGISTERS = 56  # that a thread usually takes beside those
ADDRESS_REGISTERS = 32  # the same without cp.async, where the registers that loads pass through are counted apart
DOT_REGISTERS = 8  # that a kernel of dot products takes beyond those
SPARE_ACCUMULATORS = 4  # without which ROCm 5.0's compiler spills an MFMA's result
AMD_WAVES = 2  # for each SIMD, so that one multiplies while the other waits
STAGGERED_STARTS = 4  # steps
USUAL_LDS_BYTES = 2**16
MAX_EPILOGUE_VECTOR = 8
LONG_K, SUM_K = 4096, 1024  # a K beyond the first is summed in parts as long as the second
MAX_TOTALS = 64  # in one thread, beside as many accumulators
IMAGE_ROW_RANK = 3  # the axes of a gathered operand's rows: images, their rows and their columns
MAX_GATHERED_WORDS = 16  # that a thread loads in one step
MAX_STEP_WORDS = 64  # that one thread loads
MAX_FMA_RDNA_REGISTERS = 128  # with more, clang spills the multiply-add kernel of float64


def block_layout(
    tile: Tile, stages: int, waves: tuple[int, int], mmas: Sequence[Instruction], problem: GemmProblem, chip: Chip
) -> "BlockLayout":
    """Returns the layout with the first instruction for which the tile has room, or else with the last."""
    *wider, narrowest = (BlockLayout(tile, stages, waves, mma, problem, chip) for mma in mmas)
    return next((x for x in wider if not x.unsupported_reason() and x.live_registers <= MAX_DATA_REGISTERS), narrowest)


class BlockLayout:
    """`stagings` has one item for A and one for B, as has `wave_tile`.

    Attributes:
        sum_steps: The steps after which the accumulators are added to the totals of a long K in float32, or else 0.
        spills_totals: Whether the registers have no room for those totals.
    """

    def __init__(
        self, tile: Tile, stages: int, waves: tuple[int, int], mma: Instruction, problem: GemmProblem, chip: Chip
    ) -> None:
        self.tile, self.stages, self.mma, self._chip = tile, stages, mma, chip
        self.waves = waves[0] * waves[1]
        self.threads = self.waves * chip.lanes
        self.wave_tile = wave_m, wave_n = tile.m // waves[0], tile.n // waves[1]
        self._splits = splits = isinstance(mma, SplitInstruction)
        stagings = (
            Staging(
                *(x, fragment, mma.swizzle(fragment, k_major=x.is_row_major), rows, tile.k, self.threads),
                skips_rows=not splits and (problem.is_small or x.rows % rows > 0),  # stale values could seem unsafe
            )
            for x, fragment, rows in zip(problem.ab, (mma.a, mma.b), tile, strict=False)
        )
        self.stagings = [staging.best_on(chip, stages) for staging in stagings]
        # The lanes' vector is as wide as the result allows. Their stores are coalesced only if each is one access.
        self.epilogue_vector = problem.e.vector_width(
            min(MAX_EPILOGUE_VECTOR, WIDEST_ACCESS // problem.e.dtype.itemsize)
        )

        pipeline_bytes = stages * sum(x.tile_bytes for x in self.stagings)
        shuffle_bytes = self.waves * mma.m * (wave_n * problem.acc_dtype.itemsize + WIDEST_ACCESS)
        self.shared_bytes = max(pipeline_bytes, shuffle_bytes)
        fragment_bytes = wave_m // mma.m * mma.a.bytes + wave_n // mma.n * mma.b.bytes
        self._acc_registers = wave_m * wave_n // chip.lanes * problem.acc_dtype.itemsize // 4
        self._data_registers = self._acc_registers + 2 * fragment_bytes // 4
        is_long = problem.k > LONG_K and mma.a.dtype == F32 and not splits
        totals, self.sum_steps = (self._acc_registers, ceil_div(SUM_K, tile.k)) if is_long else (0, 0)
        self.spills_totals = totals > MAX_TOTALS or not self._has_registers_for(totals)
        self._data_registers += 0 if self.spills_totals else totals

    @property
    def live_registers(self) -> int:
        """Returns the registers of the accumulators, fragments and loads in flight, on a chip without cp.async."""
        return self._data_registers + sum(x.registers for x in self.stagings)

    @property
    def occupancy(self) -> int:
        """Returns the number of blocks that a compute unit runs at once."""
        if self._chip.is_amd:
            return max(1, resident_blocks(self._chip, self.threads, self._amd_registers, self.shared_bytes))
        by_registers = REGISTER_FILE // (self.threads * (self._data_registers + OTHER_REGISTERS))
        return max(1, min(by_registers, self._chip.shared_bytes // self.shared_bytes, MAX_OCCUPANCY))

    @property
    def promised_blocks(self) -> int:
        """Returns the blocks that the compiler must leave registers for.

        AMD's compilers take all that they are allowed. So does NVIDIA's, for the values that cannot be split.
        """
        if self._chip.is_amd:
            return min(self.occupancy, ceil_div(AMD_WAVES * SIMDS, self.waves))
        return self.occupancy if self._splits else 1

    @property
    def stage(self) -> str:
        """Returns the type of kernels/tile/pipeline.h that pairs the two loaders."""
        if not all(isinstance(x, BufferStaging) for x in self.stagings):
            return template("OperandPair", "LoaderA", "LoaderB")
        is_staggered = any(x.operand.gains_from_stagger for x in self.stagings)
        return template("BufferPair", "LoaderA", "LoaderB", STAGGERED_STARTS if is_staggered else 1)

    def unsupported_reason(self) -> str | None:
        tile, chip, dtype = self.tile, self._chip, self.mma.a.dtype
        if self.threads > MAX_THREADS:
            return f"it has {self.threads} threads on {chip.name}, and a block may have {MAX_THREADS}"
        least_k = self.mma.k if self._splits else 2 * self.mma.k
        if min(self.wave_tile) < 16 or tile.k < least_k:
            return f"a wave's tile of {dtype} must be at least 16x16x{least_k}"
        if not all(max(x.rows, x.k) <= self.threads * x.chunk <= x.rows * x.k for x in self.stagings):
            return f"its {self.threads} threads cannot share a tile of {dtype} evenly, at 16 bytes each"
        if self.shared_bytes > chip.shared_bytes:
            return f"it needs {self.shared_bytes} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        if not self._has_registers_for(0):
            return (
                f"its accumulators and fragments of {dtype} alone would take {self._data_registers} registers a thread"
            )
        if isinstance(self.mma, DotProduct) and not resident_blocks(chip, self.threads, self._amd_registers, 0):
            return f"{chip.name} has too few registers for {self.threads} threads that take {self._amd_registers} each"
        if (words := sum(x.thread_words for x in self.stagings)) > MAX_STEP_WORDS:
            return f"each thread would load {words} words of {dtype} in a step, and spill their addresses"
        return None

    def narrow_load_reason(self) -> str | None:
        """Returns a reason if narrow loads, which cannot use cp.async, would spill registers."""
        words = sum(x.thread_words for x in self.stagings if x.loads_in_chunk > 1)
        if words and self._data_registers + words >= MAX_DATA_REGISTERS:
            return "an operand cannot be loaded 16 bytes at a time, and narrower loads would spill its registers"
        return None

    def gather_reason(self) -> str | None:
        """Returns a reason if the addresses of a convolution's pixels would be spilled."""
        for x in self.stagings:
            if x.operand.row_rank > 1 and self._spills_gathering(x):
                return f"threads must gather {x.operand.name}'s pixels, whose addresses would spill their registers"
        return None

    def _spills_gathering(self, x: Staging) -> bool:
        """Only gfx950's largest tiles spill for an A of images. A volume, or a B, takes more registers."""
        is_buffered, is_b = isinstance(x, BufferStaging), not x.operand.is_row_major
        if x.operand.row_rank == IMAGE_ROW_RANK and not is_b:
            is_largest = self.shared_bytes > USUAL_LDS_BYTES and self.threads * self._acc_registers >= REGISTER_FILE
            return self._chip.is_amd and is_largest and not is_buffered
        reads_bytes = is_b and x.fragment.dtype.itemsize == 1
        if isinstance(self.mma, DotProduct) and (reads_bytes or self.threads > MAX_THREADS // 4):
            return True
        words = sum(each.thread_words for each in self.stagings) if self._chip.is_amd or reads_bytes else x.thread_words
        return words > MAX_GATHERED_WORDS and not is_buffered

    @property
    def may_spill(self) -> bool:
        """Returns whether the loads and their addresses seem to need too many registers, on a chip without cp.async."""
        return self._chip.sm < 80 and self._registers > MAX_REGISTERS

    def _has_registers_for(self, more: int) -> bool:
        is_fma_on_rdna = self._chip.is_amd and self._chip.lanes == 32 and isinstance(self.mma, MultiplyAdd)
        most = MAX_FMA_RDNA_REGISTERS if is_fma_on_rdna else MAX_DATA_REGISTERS
        return self._data_registers + more <= min(most, 2 * REGISTER_FILE // self.threads)

    @property
    def _registers(self) -> int:
        """Returns an estimate of a thread's registers. Without buffer loads, a thread keeps more addresses."""
        addresses = sum(x.thread_words * x.loads_in_chunk for x in self.stagings if not isinstance(x, BufferStaging))
        return self.live_registers + ADDRESS_REGISTERS + addresses

    @property
    def _amd_registers(self) -> int:
        """Returns the registers that decide a kernel's occupancy, with those that AMD's compilers waste."""
        registers = self._registers
        if isinstance(self.mma, DotProduct):
            return registers + DOT_REGISTERS
        if isinstance(self.mma, MultiplyAdd):  # ROCm 5.0's compiler reads a whole step's fragments early
            return 2 * registers if self._chip.name == "gfx906" else registers
        accumulators = self._acc_registers + SPARE_ACCUMULATORS
        if simd_of(self._chip).has_separate_accumulators:
            return max(accumulators, registers - self._acc_registers)
        if self._chip.name == "gfx90a":  # ROCm 5.0's compiler lets the accumulators have only half of the registers
            return max(2 * accumulators, registers)
        return registers

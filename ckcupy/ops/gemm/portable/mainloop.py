"""Configures kernels/gemm/portable.hip."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.ops.gemm.instructions.fma import multiply_add
from ckcupy.ops.gemm.mainloop import Loader, Mainloop, epilogue_definitions, epilogue_parameters
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.portable import loaders
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import repacked
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import REGISTER_FILE, Chip
from ckcupy.runtime.launch import SHORT_LAUNCH, Launch
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import WIDEST_ACCESS

MAX_BLOCKS = 2**20  # beyond which a block takes several tiles; AMD allows 2^32 threads in a grid
MAX_THREADS, MAX_RESIDENT_BLOCKS = 1024, 32
MAX_DATA_REGISTERS = 224  # for sums and fragments; addresses need the rest of 256
MAX_STEP_WORDS = 64  # that a thread fetches
MAX_PLAIN_RDNA_REGISTERS = 128  # with more, clang spills the multiply-add kernel of float64

# The cost model's figures, in cycles, fitted to times on an H200.
LAUNCH = 3500.0
MULTIPLY = 0.898  # times what the instruction's rate promises
FRAGMENT_BYTE = 0.00872  # read from shared memory
TILE_BYTE = 0.0108  # brought to it
NARROW_READ = 0.0168  # more for an element, for each halving of the reads
FINISH = 0.00452  # for an instruction on a sum
RUN_INSTRUCTIONS = 79.0  # to place and store a run of results
READ_LATENCY = 7.97  # for each of a thread's reads in a step
BLOCK = 56.0
STEP_LATENCY = 330.0
THREAD_WORK = 0.74  # the share of a block's work that no other block could hide, if it had one wave for each scheduler
TILE_LATENCY = 320.0  # filling the pipeline, and draining the sums
MEMORY_BYTE = 0.0693  # of each unit's share
THROUGH_REGISTERS = 4  # times TILE_BYTE on AMD. It is not fitted: it favours the large tiles that published kernels use


@dataclass(frozen=True)
class PortableMainloop(Mainloop):
    tile: Tile
    stages: int
    waves: tuple[int, int]  # down and across the tile
    uses_matrix_instruction: bool

    group_rows = 1024

    def __post_init__(self) -> None:
        for name, sizes in (("tile", self.tile), ("waves", self.waves)):
            if any(not 1 <= size <= loaders.MAX_TILE_SIDE or size & (size - 1) for size in sizes):
                raise ValueError(
                    f"{name} is {tuple(sizes)}; this method needs powers of two, up to {loaders.MAX_TILE_SIDE}"
                )

    @property
    def cluster_tile(self) -> Tile:
        return self.tile

    def runs_on(self, chip: Chip) -> bool:
        return not self.uses_matrix_instruction or bool(matrix_instructions(chip))

    def unsupported_types_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        if self.uses_matrix_instruction:
            instruction = matrix_instructions(chip).get((problem.ab_dtype, problem.ab_dtype))
            if not instruction or instruction.acc_dtype != problem.acc_dtype:
                return f"{chip.name} has no matrix instruction that sums {problem.ab_dtype} in {problem.acc_dtype}"
        return _layout(self, problem, chip).unsupported_reason()

    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        ways = []
        for fast in problem.with_matrix_b():
            ways.append(fast)
            layout = _layout(self, fast, chip)
            for side, operand in enumerate(fast.ab):
                if layout.reads_in_chunk(operand) > 1 or layout.is_gathered(operand):
                    fast = repacked(fast, side, k_major=layout.is_gathered(operand)) or fast
            ways += [fast] * (fast is not ways[-1])
        return ways

    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        return None if chip.is_amd else _layout(self, problem, chip).narrow_load_reason(problem.ab)

    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        return chip.compute_units * _layout(self, problem, chip).occupancy

    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
        layout, tile = _layout(self, problem, chip), self.tile
        unit, worker = schedule.busiest(chip.compute_units), schedule.busiest(self.workers(problem, chip))
        (wave_m, wave_n), line = layout.wave_tile, tile.k * layout.instruction.a.dtype.itemsize
        waves = self.waves[0] * self.waves[1]
        tile_lines = (tile.m + tile.n) * (THROUGH_REGISTERS if chip.is_amd else 1)
        step = MULTIPLY * math.prod(tile) / layout.instruction.rate
        step += line * (FRAGMENT_BYTE * waves * (wave_m + wave_n) + TILE_BYTE * tile_lines)
        reads = 0.0
        for rows, x in zip(tile, problem.ab, strict=False):
            reads += rows * line / WIDEST_ACCESS * layout.reads_in_chunk(x) / layout.threads
            step += rows * tile.k * NARROW_READ * (math.log2(layout.reads_in_chunk(x)) + 3 * layout.is_gathered(x))
        finish = FINISH * tile.m * tile.n * (problem.formula.cost + 4 + RUN_INSTRUCTIONS / _vector_length(problem))
        busy = unit.steps * step + (unit.tiles + unit.parts) * (finish + BLOCK)
        alone = THREAD_WORK * max(1, 4 / waves)
        waiting = worker.steps * (STEP_LATENCY + READ_LATENCY * reads + alone * step) + (
            worker.tiles + worker.parts
        ) * (TILE_LATENCY + alone * finish)
        memory = problem.distinct_bytes / chip.compute_units * MEMORY_BYTE
        return LAUNCH + float((busy**3 + waiting**3 + memory**3) ** (1 / 3))

    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> Launch:
        layout = _layout(self, problem, chip)
        a, b = map(layout.loader, problem.ab, self.tile)
        program = Program(
            entry="gemm_mma" if self.uses_matrix_instruction else "gemm_fma",
            file="gemm/portable.hip",
            threads=layout.threads,
            headers=[
                a.header,
                b.header,
                "tile/fma.h",
                "tile/scheduler.h",
                "tile/epilogue.h",
            ],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                **dict(zip(("WAVE_M", "WAVE_N"), layout.wave_tile, strict=True)),
                "STAGES": self.stages,
                "CHIPLETS": chip.chiplets,
                "EPILOGUE_VEC": _vector_length(problem),
                "SHARED_BYTES": layout.shared_bytes,
                "LoaderA": a.definition,
                "LoaderB": b.definition,
                "Scheduler": schedule.definition(),
                **epilogue_definitions(problem),
            },
            code=[layout.instruction.definition(chip), problem.formula.definition("Formula")],
        )
        parameters = a.fields, b.fields, schedule.fields(), epilogue_parameters(problem)
        return Launch(
            program,
            min(schedule.jobs, MAX_BLOCKS),
            layout.shared_bytes,
            parameters,
            use_pdl=self.estimate(problem, schedule, chip) < SHORT_LAUNCH,
        )


def _vector_length(problem: GemmProblem) -> int:
    """The results that a lane finishes together. Its stores are coalesced only if it can make them at once."""
    widest = 8 if problem.e.dtype.itemsize <= 2 else 4
    return problem.e.vector_width(widest)


class _Layout:
    """How a tuning lays out one problem's types over a chip's threads, registers and shared memory."""

    def __init__(self, mainloop: PortableMainloop, problem: GemmProblem, chip: Chip) -> None:
        self.threads = mainloop.waves[0] * mainloop.waves[1] * chip.lanes
        self.wave_tile = wave_m, wave_n = mainloop.tile.m // mainloop.waves[0], mainloop.tile.n // mainloop.waves[1]
        self.instruction = instruction = (
            matrix_instructions(chip)[problem.ab_dtype, problem.ab_dtype]
            if mainloop.uses_matrix_instruction
            else multiply_add(
                problem.acc_dtype, chip.lanes, self.wave_tile, (problem.a.is_row_major, problem.b.is_row_major)
            )
        )
        self._tile, self._chip, size = mainloop.tile, chip, instruction.a.dtype.itemsize
        self._chunk = WIDEST_ACCESS // size

        ring = mainloop.stages * (mainloop.tile.m + mainloop.tile.n) * mainloop.tile.k * size
        strips = self.threads // chip.lanes * instruction.m * (wave_n * problem.acc_dtype.itemsize + WIDEST_ACCESS)
        self.shared_bytes = max(ring, strips)
        fragments = wave_m // instruction.m * instruction.a.elements + wave_n // instruction.n * instruction.b.elements
        self._data_registers = (wave_m * wave_n // chip.lanes * problem.acc_dtype.itemsize + 2 * fragments * size) // 4
        is_plain_rdna = chip.is_amd and chip.lanes == 32 and not mainloop.uses_matrix_instruction
        self._most_registers = MAX_PLAIN_RDNA_REGISTERS if is_plain_rdna else MAX_DATA_REGISTERS

    @property
    def occupancy(self) -> int:
        by_registers = REGISTER_FILE * self._chip.lanes // 32 // (self.threads * (self._data_registers + 56))
        return max(1, min(by_registers, self._chip.shared_bytes // self.shared_bytes, MAX_RESIDENT_BLOCKS))

    def unsupported_reason(self) -> str | None:
        tile, chip, ab_dtype = self._tile, self._chip, self.instruction.a.dtype
        if self.threads > MAX_THREADS:
            return f"it has {self.threads} threads on {chip.name}, and a block may have {MAX_THREADS}"
        if min(self.wave_tile) < 16 or tile.k < 2 * self.instruction.k:
            return f"a wave's share of a step of {ab_dtype} must be at least 16x16x{2 * self.instruction.k}"
        if min(tile.m, tile.n) * tile.k < self.threads * self._chunk or max(tile) > self.threads * self._chunk:
            return f"its {self.threads} threads cannot share a tile of {ab_dtype} evenly, at 16 bytes each"
        if self.shared_bytes > chip.shared_bytes:
            return f"it needs {self.shared_bytes} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        if self._data_registers > min(self._most_registers, 2 * REGISTER_FILE // self.threads):
            return f"its sums and fragments of {ab_dtype} alone would take {self._data_registers} registers a thread"
        if (args := self._words_each(tile.m + tile.n)) > MAX_STEP_WORDS:
            return f"each thread would fetch {args} words of {ab_dtype} a step, and spill their addresses"
        return None

    def narrow_load_reason(self, ab: Sequence[Matrix]) -> str | None:
        """On NVIDIA's chips, only narrow reads pass through registers, and the largest tunings leave none for them."""
        rows = sum(count for count, x in zip(self._tile, ab, strict=False) if self.reads_in_chunk(x) > 1)
        if rows and self._data_registers + self._words_each(rows) >= MAX_DATA_REGISTERS:
            return "an operand cannot be read 16 bytes at a time, and narrower reads would spill its registers"
        return None

    def reads_in_chunk(self, operand: Matrix) -> int:
        return self._chunk // loaders.load_width(operand, self._chunk)

    def is_gathered(self, operand: Matrix) -> bool:
        """Whether its fragments would be read from shared memory in less than whole words."""
        size = self.instruction.a.dtype.itemsize
        return size < (2 if self.instruction.a.uses_ldmatrix else 4) and not operand.is_row_major

    def loader(self, operand: Matrix, rows: int) -> Loader:
        instruction = self.instruction
        swizzle = instruction.swizzle(instruction.a, k_major=operand.is_row_major)
        tile = template("SharedTile", instruction.a.dtype, rows, self._tile.k, operand.is_row_major, *swizzle)
        return loaders.loader(
            operand, loaders.LoadConfig(tile, self.threads, rows, loaders.load_width(operand, self._chunk))
        )

    def _words_each(self, rows: int) -> int:
        """A thread's share of that many rows of a step."""
        return rows * self._tile.k * self.instruction.a.dtype.itemsize // (4 * self.threads)


_layout = functools.lru_cache(64)(_Layout)

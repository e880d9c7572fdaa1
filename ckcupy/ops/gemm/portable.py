"""Configures kernels/gemm/portable.hip, the main loop that runs on every chip."""

from dataclasses import dataclass

from ckcupy.ops.gemm.instructions import MATRIX_ELEMENTS, Instruction, matrix_instruction, multiply_add
from ckcupy.ops.gemm.parts import Route, Schedule, Tile, epilogue_definitions, epilogue_parameters
from ckcupy.ops.gemm.problem import GemmProblem, Matrix
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F32, DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, ceil_div

BAND_ROWS = 1024
MAX_BLOCKS = 2**20  # beyond which a block takes several tiles; AMD allows 2^32 threads in a grid
MAX_THREADS = 1024
MAX_DATA_REGISTERS = 224  # for sums and fragments; addresses need the rest of 256
REGISTER_FILE = 65536

# The cost model's figures, in cycles.
STEP_LATENCY = 250  # the least that a K step takes
TILE_LATENCY = 3000  # filling the pipeline, and draining the sums
NARROW_LOAD_PENALTY = 2.5


@dataclass(frozen=True)
class PortableLoop:
    tile: Tile
    stages: int
    waves: tuple[int, int]  # down and across the tile
    uses_matrix_instruction: bool

    def __post_init__(self) -> None:
        for name, sizes in (("tile", self.tile), ("waves", self.waves)):
            if any(size < 1 or size & (size - 1) for size in sizes):
                raise ValueError(f"{name} is {tuple(sizes)}; this method needs powers of two")

    def runs_on(self, chip: Chip) -> bool:
        return not self.uses_matrix_instruction or matrix_instruction(chip) is not None

    def objection(self, problem: GemmProblem, chip: Chip) -> str | None:
        if not self.runs_on(chip):
            return f"{chip.name} has no matrix instruction that ckcupy uses"
        if self.uses_matrix_instruction and (problem.element not in MATRIX_ELEMENTS or problem.sums != F32):
            return f"it sums float16 or bfloat16 in float32, but this sums {problem.element} in {problem.sums}"
        return _Layout(self, problem, chip).objection() or Schedule.of(problem, self.tile, BAND_ROWS).objection()

    def estimate(self, problem: GemmProblem, chip: Chip) -> float:
        layout, schedule, tile = _Layout(self, problem, chip), Schedule.of(problem, self.tile, BAND_ROWS), self.tile
        per_unit = max(1, ceil_div(schedule.tiles, chip.units))
        together = min(per_unit, layout.resident_blocks)
        wave_m, wave_n = layout.wave_tile
        reuse = 1 / (1 + 8 / wave_m + 8 / wave_n + 8 / tile.m + 8 / tile.n)  # small tiles spend more on moving data
        step = tile.m * tile.n * tile.k / (layout.instruction.rate * reuse)
        step *= 1 + sum(not layout.is_wide(x) for x in problem.reads) * (NARROW_LOAD_PENALTY - 1) / 2
        finish = tile.m * tile.n * (problem.formula.cost + 8) / 128
        busy = per_unit * (schedule.steps * step + finish)
        return busy + per_unit / together * (schedule.steps * STEP_LATENCY / together + TILE_LATENCY)

    def launch(self, problem: GemmProblem, chip: Chip) -> Launch:
        layout, schedule = _Layout(self, problem, chip), Schedule.of(problem, self.tile, BAND_ROWS)
        routes = [Route("SCALAR" if isinstance(x, Scalar) else "ELEMENTS") for x in problem.formula_operands]
        program = Program(
            entry="gemm_mma" if self.uses_matrix_instruction else "gemm_fma",
            file="gemm/portable.hip",
            threads=layout.threads,
            headers=[
                "gemm/portable/dense_loader.h",
                "gemm/portable/multiply_add.h",
                "gemm/scheduler.h",
                "gemm/epilogue.h",
            ],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                **dict(zip(("WAVE_M", "WAVE_N"), layout.wave_tile, strict=True)),
                "STAGES": self.stages,
                "SHARED_BYTES": layout.shared_bytes,
                "LoaderA": layout.loader(problem.a, self.tile.m),
                "LoaderB": layout.loader(problem.b, self.tile.n),
                "Scheduler": "DataParallel",
                **epilogue_definitions(problem, routes),
            },
            code=[layout.instruction.wrapper(layout.element, chip), problem.formula.definition("Formula")],
        )
        loaders = tuple((x.view, x.rows, x.columns) for x in problem.reads)
        parameters = loaders, schedule, epilogue_parameters(problem)
        return Launch(program, min(schedule.tiles, MAX_BLOCKS), layout.shared_bytes, parameters)


class _Layout:
    """How a tuning lays out one problem's types over a chip's threads, registers and shared memory."""

    def __init__(self, loop: PortableLoop, problem: GemmProblem, chip: Chip) -> None:
        matrix = matrix_instruction(chip) if loop.uses_matrix_instruction else None
        self.instruction: Instruction = matrix or multiply_add(chip, problem.sums)
        self.element: DType = problem.element if matrix else problem.sums  # in shared memory
        self.threads = loop.waves[0] * loop.waves[1] * chip.lanes
        self.wave_tile = loop.tile.m // loop.waves[0], loop.tile.n // loop.waves[1]
        self._tile, self._chip = loop.tile, chip
        self._chunk = WIDEST_ACCESS // self.element.itemsize

        instruction, (wave_m, wave_n) = self.instruction, self.wave_tile
        ring = loop.stages * (loop.tile.m + loop.tile.n) * loop.tile.k * self.element.itemsize
        strips = self.threads // chip.lanes * instruction.m * (wave_n * problem.sums.itemsize + WIDEST_ACCESS)
        self.shared_bytes = max(ring, strips)
        fragments = wave_m // instruction.m * instruction.a.elements + wave_n // instruction.n * instruction.b.elements
        sum_bytes = wave_m * wave_n // chip.lanes * problem.sums.itemsize
        self._data_registers = (sum_bytes + 2 * fragments * self.element.itemsize) // 4

    @property
    def resident_blocks(self) -> int:
        by_registers = REGISTER_FILE * self._chip.lanes // 32 // (self.threads * (self._data_registers + 56))
        return max(1, min(by_registers, self._chip.shared_bytes // self.shared_bytes))

    def objection(self) -> str | None:
        tile, chip = self._tile, self._chip
        if self.threads > MAX_THREADS:
            return f"it has {self.threads} threads on {chip.name}, and a block may have {MAX_THREADS}"
        if min(self.wave_tile) < 16 or tile.k < 2 * self.instruction.k:
            return f"a wave's share of a step must be at least 16x16x{2 * self.instruction.k}"
        if min(tile.m, tile.n) * tile.k < self.threads * self._chunk or max(tile) > self.threads * self._chunk:
            return f"its {self.threads} threads cannot share a tile of {self.element} evenly, at 16 bytes each"
        if self.shared_bytes > chip.shared_bytes:
            return f"it needs {self.shared_bytes} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        if self._data_registers > min(MAX_DATA_REGISTERS, 2 * REGISTER_FILE // self.threads):
            return f"its sums and fragments alone would take {self._data_registers} registers a thread"
        return None

    def is_wide(self, operand: Matrix) -> bool:
        lines = operand.in_memory_order
        is_near = 0 <= lines.strides[0] < 2**31 // max(self._tile)
        return is_near and lines.has_aligned_rows(self._chunk) and lines.columns % self._chunk == 0

    def loader(self, operand: Matrix, rows: int) -> str:
        tile = template("SharedTile", self.element, rows, self._tile.k, operand.is_row_major)
        return template("DenseLoader", operand.dtype, tile, self.threads, self.is_wide(operand))

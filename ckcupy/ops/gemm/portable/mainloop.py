"""Configures kernels/gemm/portable.hip and kernels/gemm/portable_split.hip."""

import functools
import math

from ckcupy.ops.gemm.epilogue import aligned_epilogue, tile_epilogue
from ckcupy.ops.gemm.instructions import matrix_instructions, matrix_instructions_for
from ckcupy.ops.gemm.instructions.fma import multiply_add
from ckcupy.ops.gemm.instructions.mma import Instruction
from ckcupy.ops.gemm.instructions.split import split_instructions
from ckcupy.ops.gemm.mainloop import Mainloop, Sink
from ckcupy.ops.gemm.operand import MAX_TILE_SIDE
from ckcupy.ops.gemm.portable.cost import least_portable_cycles, least_step_cycles, portable_cycles
from ckcupy.ops.gemm.portable.layout import BlockLayout, block_layout
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import repacked
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F32, DType
from ckcupy.runtime.launch import SHORT_LAUNCH, Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import record

SPILL_MARGIN = 4  # on the estimate of a tile that has no registers for the totals of a long K
MAX_BLOCKS = 2**20  # beyond this a block takes several tiles, since AMD allows 2^32 threads in a grid


@record
class PortableMainloop(Mainloop):
    tile: Tile
    stages: int
    waves: tuple[int, int]  # along M and N
    uses_mma: bool  # whether it multiplies with a matrix instruction

    group_rows = 1024

    def __post_init__(self) -> None:
        for name, sizes in (("tile", self.tile), ("waves", self.waves)):
            if any(not 1 <= size <= MAX_TILE_SIDE or size & (size - 1) for size in sizes):
                raise ValueError(f"{name} is {tuple(sizes)}; this method needs powers of two, up to {MAX_TILE_SIDE}")

    @property
    def cluster_tile(self) -> Tile:
        return self.tile

    def runs_on(self, chip: Chip) -> bool:
        return not self.uses_mma or bool(matrix_instructions(chip))

    def unsupported_types_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        if self.stages == 1 and chip.sm >= 80:
            return f"{chip.name} loads with cp.async, which needs at least 2 stages"
        if not self.instructions(problem.ab_dtypes, problem.acc_dtype, chip):
            return self._lacking_reason(f"{problem.ab_dtypes[0]} in {problem.acc_dtype}", chip)
        return _layout(self, problem, chip).unsupported_reason()

    def instructions(
        self, ab: tuple[DType, DType], acc_dtype: DType, chip: Chip, k_major: tuple[bool, bool] = (True, True)
    ) -> list[Instruction]:
        """Returns the instructions with which it could multiply those types, the widest first."""
        if self.uses_mma:
            return [mma for mma in matrix_instructions_for(chip, ab) if mma.acc_dtype == acc_dtype]
        return [multiply_add(acc_dtype, chip, (self.tile.m // self.waves[0], self.tile.n // self.waves[1]), k_major)]

    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        forms = []
        for form in problem.forms_with_matrix_b():
            aligned, layout = form, _layout(self, form, chip)
            for side, staging in enumerate(layout.stagings):
                if staging.loads_in_chunk > 1 or staging.has_narrow_fragments:
                    aligned = repacked(aligned, side, k_major=staging.has_narrow_fragments) or aligned
            forms += [form] if aligned is form else [form, aligned]
        return [form for form in forms if not _layout(self, form, chip).may_spill] or forms

    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        if reason := problem.b.needs_tma_reason():
            return reason
        layout = _layout(self, problem, chip)
        return layout.gather_reason() or (None if chip.is_amd else layout.narrow_load_reason())

    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        return chip.compute_units * _layout(self, problem, chip).occupancy

    def multiplying_threads(self, chip: Chip) -> int:
        return math.prod(self.waves) * chip.lanes

    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
        layout = _layout(self, problem, chip)
        return (SPILL_MARGIN if layout.spills_totals else 1) * portable_cycles(layout, problem, schedule, chip)

    def least_cycles(self, problem: GemmProblem, chip: Chip, *, is_split: bool) -> float:
        step = _least_step(self, problem.ab_dtypes, problem.acc_dtype, chip)
        if step is None:
            return math.inf
        return least_portable_cycles(problem, self.tiles(problem), self.steps(problem), step, chip, is_split=is_split)

    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip, reduction: Sink | None = None) -> Launch:
        layout = _layout(self, problem, chip)
        (a, b), scheduler = (x.loader() for x in layout.stagings), schedule.scheduler()
        epilogue, code = reduction or _storing(problem, layout, chip)
        program = Program(
            *self._kernel,
            threads=layout.threads,
            blocks_per_unit=layout.promised_blocks,
            uses_matrix_instructions=self.uses_mma,
            headers=["tile/fma.h", "tile/pipeline.h", *(part.header for part in (a, b, scheduler, epilogue))],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                **dict(zip(("WAVE_M", "WAVE_N"), layout.wave_tile, strict=True)),
                "STAGES": self.stages,
                "SUM_STEPS": layout.sum_steps,
                "CHIPLETS": chip.chiplets,
                "EPILOGUE_VEC": layout.epilogue_vector,
                "SHARED_BYTES": layout.shared_bytes,
                "LoaderA": a.definition,
                "LoaderB": b.definition,
                "Stage": layout.stage,
                "Scheduler": scheduler.definition,
                "Epilogue": epilogue.definition,
            },
            code=[layout.mma.definition(chip), *code],
        )
        parameters = {"a": a.fields, "b": b.fields, "schedule": scheduler.fields, "epilogue": epilogue.fields}
        use_pdl = self.estimate(problem, schedule, chip) < SHORT_LAUNCH
        return Launch(program, min(schedule.jobs, MAX_BLOCKS), layout.shared_bytes, parameters, use_pdl)

    @property
    def _kernel(self) -> tuple[str, str]:
        """Returns the kernel's name and its file."""
        return "gemm_mma" if self.uses_mma else "gemm_fma", "gemm/portable.hip"

    def _lacking_reason(self, types: str, chip: Chip) -> str:
        return f"{chip.name} has no matrix instruction that accumulates {types}"


@record
class PortableSplitMainloop(PortableMainloop):
    """Multiplies float32 as pieces of bfloat16."""

    splits_floats = True

    def runs_on(self, chip: Chip) -> bool:
        return bool(split_instructions(chip))

    def instructions(
        self, ab: tuple[DType, DType], acc_dtype: DType, chip: Chip, k_major: tuple[bool, bool] = (True, True)
    ) -> list[Instruction]:
        return split_instructions(chip) if (*ab, acc_dtype) == (F32, F32, F32) else []

    @property
    def _kernel(self) -> tuple[str, str]:
        return "gemm_mma_bf16x6", "gemm/portable_split.hip"

    def _lacking_reason(self, types: str, chip: Chip) -> str:
        if not self.runs_on(chip):
            return f"{chip.name} has no matrix instruction for bfloat16"
        return f"it accumulates float32 in float32, not {types}"


def _storing(problem: GemmProblem, layout: BlockLayout, chip: Chip) -> Sink:
    epilogue = (chip.is_amd and aligned_epilogue(problem, layout.epilogue_vector)) or tile_epilogue(problem)
    return Sink(epilogue, [problem.epilogue.formula.definition("Formula")])


@functools.lru_cache(64)
def _layout(mainloop: PortableMainloop, problem: GemmProblem, chip: Chip) -> BlockLayout:
    k_major = problem.a.is_row_major, problem.b.is_row_major
    mmas = mainloop.instructions(problem.ab_dtypes, problem.acc_dtype, chip, k_major)
    return block_layout(mainloop.tile, mainloop.stages, mainloop.waves, mmas, problem, chip)


@functools.lru_cache(1024)
def _least_step(mainloop: PortableMainloop, ab: tuple[DType, DType], acc_dtype: DType, chip: Chip) -> float | None:
    if not (mmas := mainloop.instructions(ab, acc_dtype, chip)):
        return None
    return least_step_cycles(mainloop.tile, mainloop.waves, mmas[0].rate, mmas[0].a.dtype.itemsize, chip)

"""Configures kernels/gemm/portable.hip."""

import functools
import math

from ckcupy.ops.gemm.epilogue import aligned_epilogue, tile_epilogue
from ckcupy.ops.gemm.instructions import matrix_instructions
from ckcupy.ops.gemm.instructions.fma import multiply_add
from ckcupy.ops.gemm.mainloop import Mainloop
from ckcupy.ops.gemm.operand import MAX_TILE_SIDE
from ckcupy.ops.gemm.portable.cost import least_portable_cycles, least_step_cycles, portable_cycles
from ckcupy.ops.gemm.portable.layout import BlockLayout, block_layout
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import repacked
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.launch import SHORT_LAUNCH, Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.records import record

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
        mma = matrix_instructions(chip).get(problem.ab_dtypes)
        if self.uses_mma and not (mma and mma.acc_dtype == problem.acc_dtype):
            return (
                f"{chip.name} has no matrix instruction that accumulates {problem.ab_dtypes[0]} in {problem.acc_dtype}"
            )
        return _layout(self, problem, chip).unsupported_reason()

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
        layout = _layout(self, problem, chip)
        return layout.gather_reason() if chip.is_amd else layout.narrow_load_reason()

    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        return chip.compute_units * _layout(self, problem, chip).occupancy

    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
        return portable_cycles(_layout(self, problem, chip), problem, schedule, chip)

    def least_cycles(self, problem: GemmProblem, chip: Chip, *, is_split: bool) -> float:
        step = _least_step(self, problem.ab_dtypes, problem.acc_dtype, chip)
        if step is None:
            return math.inf
        return least_portable_cycles(problem, self.tiles(problem), self.steps(problem), step, chip, is_split=is_split)

    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> Launch:
        layout = _layout(self, problem, chip)
        (a, b), scheduler = (x.loader() for x in layout.stagings), schedule.scheduler()
        epilogue = (chip.is_amd and aligned_epilogue(problem, layout.epilogue_vector)) or tile_epilogue(problem)
        program = Program(
            entry="gemm_mma" if self.uses_mma else "gemm_fma",
            file="gemm/portable.hip",
            threads=layout.threads,
            blocks_per_unit=layout.promised_blocks,
            uses_matrix_instructions=self.uses_mma,
            headers=["tile/fma.h", "tile/pipeline.h", *(part.header for part in (a, b, scheduler, epilogue))],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                **dict(zip(("WAVE_M", "WAVE_N"), layout.wave_tile, strict=True)),
                "STAGES": self.stages,
                "CHIPLETS": chip.chiplets,
                "EPILOGUE_VEC": layout.epilogue_vector,
                "SHARED_BYTES": layout.shared_bytes,
                "LoaderA": a.definition,
                "LoaderB": b.definition,
                "Stage": layout.stage,
                "Scheduler": scheduler.definition,
                "Epilogue": epilogue.definition,
            },
            code=[layout.mma.definition(chip), problem.epilogue.formula.definition("Formula")],
        )
        parameters = {"a": a.fields, "b": b.fields, "schedule": scheduler.fields, "epilogue": epilogue.fields}
        use_pdl = self.estimate(problem, schedule, chip) < SHORT_LAUNCH
        return Launch(program, min(schedule.jobs, MAX_BLOCKS), layout.shared_bytes, parameters, use_pdl)


@functools.lru_cache(64)
def _layout(mainloop: PortableMainloop, problem: GemmProblem, chip: Chip) -> BlockLayout:
    return block_layout(mainloop.tile, mainloop.stages, mainloop.waves, mainloop.uses_mma, problem, chip)


@functools.lru_cache(1024)
def _least_step(mainloop: PortableMainloop, ab: tuple[DType, DType], acc_dtype: DType, chip: Chip) -> float | None:
    tile, waves = mainloop.tile, mainloop.waves
    mma = (
        matrix_instructions(chip).get(ab)
        if mainloop.uses_mma
        else multiply_add(acc_dtype, chip, tile[:2], (True, True))
    )
    if not mma or mma.acc_dtype != acc_dtype:
        return None
    return least_step_cycles(tile, waves, mma.rate, mma.a.dtype.itemsize, chip)

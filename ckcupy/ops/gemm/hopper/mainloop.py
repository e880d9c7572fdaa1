"""Configures kernels/gemm/hopper.hip."""

import functools
from dataclasses import dataclass, replace

from ckcupy.ops.gemm.hopper import loaders
from ckcupy.ops.gemm.hopper.cost import hopper_cycles
from ckcupy.ops.gemm.hopper.epilogue import SLAB_ROWS, HopperEpilogue
from ckcupy.ops.gemm.hopper.tma import LINE_BYTES, MAX_LENGTH
from ckcupy.ops.gemm.instructions.mma import usual_accumulator
from ckcupy.ops.gemm.instructions.nvidia import WGMMA_TYPES, wgmma
from ckcupy.ops.gemm.mainloop import Mainloop, epilogue_definitions, epilogue_parameters
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import repacked
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import ceil_div

THREADS, CONSUMERS, GROUP_THREADS = 384, 2, 128
MAX_SIDE, MAX_ACCUMULATORS = 256, 208  # the sums are those in a thread's registers
CLUSTERS = {1: (1, 1), 2: (2, 1), 4: (2, 2)}  # the tiles that so many blocks take, down and across
# A cluster lies within one group of units, so large ones leave some over: 120 of an H200's 132 can be filled.
UNITS_IN_LARGE_CLUSTERS = 0.91


@dataclass(frozen=True)
class HopperMainloop(Mainloop):
    tile: Tile
    stages: int
    cluster: int
    teams: int  # 2 for ping-pong, 1 for cooperative

    group_rows = 2048

    def __post_init__(self) -> None:
        (m, n, k), least = self.tile, SLAB_ROWS * self.members
        if (
            m % least
            or n % 16
            or not 0 < min(m, n) <= max(m, n) <= MAX_SIDE
            or k not in (32, 64, 128)
            or self.acc_dtype > MAX_ACCUMULATORS
        ):
            raise ValueError(
                f"tile is {tuple(self.tile)}; this method needs multiples of {least} and 16, up to {MAX_SIDE}, "
                f"with M * N at most {MAX_ACCUMULATORS * GROUP_THREADS * self.members}, "
                "and K of 32 or 64, or 128 for int8"
            )

    @property
    def members(self) -> int:
        return CONSUMERS // self.teams

    @property
    def acc_dtype(self) -> int:
        return self.tile.m * self.tile.n // (self.members * GROUP_THREADS)

    @property
    def element_bytes(self) -> int:
        return 1 if self.tile.k == LINE_BYTES else 2

    @property
    def cluster_shape(self) -> tuple[int, int]:
        return CLUSTERS[self.cluster]

    @property
    def cluster_tile(self) -> Tile:
        down, across = self.cluster_shape
        return Tile(self.tile.m * down, self.tile.n * across, self.tile.k)

    def runs_on(self, chip: Chip) -> bool:
        return chip.sm == 90

    def unsupported_types_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        if not self.runs_on(chip):
            return f"it needs sm_90, not {chip.name}"
        if not chip.has_tensor_maps:
            return "it needs the cuda-bindings package, which is not installed"
        size = self.element_bytes
        if (
            problem.ab_dtype.itemsize != size
            or problem.ab_dtype not in WGMMA_TYPES
            or problem.acc_dtype != usual_accumulator(problem.ab_dtype)
        ):
            own = "int8 in int32" if size == 1 else "float16 or bfloat16 in float32"
            return f"it sums {own}, not {problem.ab_dtype} in {problem.acc_dtype}"
        if problem.updates_atomically:
            return "it stores whole pieces, and so cannot add atomically"
        if problem.k == 0 or max(problem.m, problem.n, problem.k) > MAX_LENGTH:
            return f"its sizes must lie between 1 and {MAX_LENGTH}"
        if _epilogue(self, problem, chip).slots < 2:
            return f"{self.stages} stages and the epilogue's operands leave no shared memory for the result"
        return None

    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        ways = []
        for form in problem.forms():
            for side, operand in enumerate(form.ab):
                if _unsupported_operand_reason(operand, form):
                    form = repacked(form, side, k_major=self.element_bytes == 1) or form
            ways.append(form)
        return ways

    def steps(self, problem: GemmProblem) -> int:
        """A step stays within one line of A's memory, of which a convolution has several to a row."""
        return problem.k // max(problem.a.columns, 1) * ceil_div(problem.a.columns, self.tile.k)

    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        if self.cluster_shape[1] > 1 and not loaders.can_multicast(problem.a):
            return f"a cluster of {self.cluster} shares {problem.a.name}, which each block must gather for itself"
        return _unsupported_operand_reason(problem.a, problem) or _unsupported_operand_reason(problem.b, problem)

    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        return max(1, int(chip.compute_units * (UNITS_IN_LARGE_CLUSTERS if self.cluster > 2 else 1)) // self.cluster)

    def schedule(self, problem: GemmProblem, chip: Chip, group_m: int | None = None) -> Schedule:
        """Tiles that are all worked at once need no bands. Neighbouring blocks should then share the larger operand."""
        whole = super().schedule(problem, chip, group_m)
        goes_across = not group_m and self.tile.m > self.tile.n and whole.tiles <= self.workers(problem, chip)
        return replace(whole, group_m=1) if goes_across else whole

    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
        return hopper_cycles(self, _epilogue(self, problem, chip), problem, schedule, chip)

    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> Launch:
        epilogue, (a, b) = _epilogue(self, problem, chip), problem.ab
        (m, n, k), (down, across) = self.tile, self.cluster_shape
        a_loader = loaders.loader(a, loaders.SwizzledTile(a, m, k, loaders.Multicast(across, down, self.cluster)))
        b_loader = loaders.loader(b, loaders.SwizzledTile(b, n, k, loaders.Multicast(down, 1, self.cluster)))
        shared_bytes = chip.shared_bytes - epilogue.unused_bytes
        program = Program(
            entry="gemm_pingpong" if self.teams > 1 else "gemm_cooperative",
            file="gemm/hopper.hip",
            threads=THREADS,
            cluster=self.cluster,
            headers=[a_loader.header, b_loader.header, "tile/scheduler.h", "tile/epilogue.h"],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                "STAGES": self.stages,
                "PINGPONG": self.teams > 1,
                "CLUSTER_M": down,
                "CLUSTER_N": across,
                "SHARED_BYTES": shared_bytes,
                "LoaderA": a_loader.definition,
                "LoaderB": b_loader.definition,
                "Scheduler": schedule.definition(),
                **epilogue_definitions(problem, epilogue.routes),
            },
            code=[
                wgmma(self.tile.n, problem.ab_dtype, a_k_major=a.is_row_major, b_k_major=b.is_row_major).definition(
                    chip
                ),
                epilogue.config(self.teams),
                problem.formula.definition("Formula"),
            ],
        )
        parameters = a_loader.fields, b_loader.fields, *epilogue.maps(), schedule.fields(), epilogue_parameters(problem)
        clusters = min(schedule.jobs, self.workers(problem, chip))
        return Launch(program, clusters * self.cluster, shared_bytes, parameters)


@functools.lru_cache(64)
def _epilogue(mainloop: HopperMainloop, problem: GemmProblem, chip: Chip) -> HopperEpilogue:
    stage_bytes = (
        mainloop.tile.m + mainloop.tile.n
    ) * mainloop.tile.k * mainloop.element_bytes + 16  # with its two barriers
    return HopperEpilogue(problem, mainloop.tile, mainloop.teams, chip.shared_bytes - mainloop.stages * stage_bytes)


def _unsupported_operand_reason(operand: Matrix, problem: GemmProblem) -> str | None:
    if operand.dtype != problem.ab_dtype:
        return f"{operand.name} is {operand.dtype}, and TMA cannot convert it to {problem.ab_dtype}"
    if operand.dtype.itemsize == 1 and not operand.is_row_major:
        return f"{operand.name} is int8, which must be contiguous along K"
    return loaders.unsupported_reason(operand)

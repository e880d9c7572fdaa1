"""Configures kernels/gemm/hopper.hip."""

import functools
from dataclasses import dataclass, replace

from ckcupy.ops.gemm.hopper import feeds
from ckcupy.ops.gemm.hopper.cost import hopper_cycles
from ckcupy.ops.gemm.hopper.epilogue import SLAB_ROWS, HopperEpilogue
from ckcupy.ops.gemm.hopper.maps import LINE_BYTES, MAX_LENGTH
from ckcupy.ops.gemm.instructions.nvidia import WGMMA_K_BYTES, WGMMA_SUMS, wgmma_wrapper
from ckcupy.ops.gemm.loop import Loop, epilogue_parameters
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import repacked
from ckcupy.ops.gemm.schedule import Schedule, Tile
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.driver import has_bindings
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import ceil_div

THREADS, CONSUMERS, GROUP_THREADS = 384, 2, 128
MAX_SIDE, MAX_SUMS = 256, 208  # the sums are those in a thread's registers
CLUSTERS = {1: (1, 1), 2: (2, 1), 4: (2, 2)}  # the tiles that so many blocks take, down and across
# A cluster lies within one group of units, so large ones leave some over: 120 of an H200's 132 can be filled.
UNITS_IN_LARGE_CLUSTERS = 0.91


@dataclass(frozen=True)
class HopperLoop(Loop):
    tile: Tile
    stages: int
    cluster: int
    teams: int  # 2 for ping-pong, 1 for cooperative

    band_rows = 2048

    def __post_init__(self) -> None:
        (m, n, k), least = self.tile, SLAB_ROWS * self.members
        if (
            m % least
            or n % 16
            or not 0 < min(m, n) <= max(m, n) <= MAX_SIDE
            or k not in (32, 64, 128)
            or self.sums > MAX_SUMS
        ):
            raise ValueError(
                f"tile is {tuple(self.tile)}; this method needs multiples of {least} and 16, up to {MAX_SIDE}, "
                f"with M * N at most {MAX_SUMS * GROUP_THREADS * self.members}, and K of 32 or 64, or 128 for int8"
            )

    @property
    def members(self) -> int:
        return CONSUMERS // self.teams

    @property
    def sums(self) -> int:
        return self.tile.m * self.tile.n // (self.members * GROUP_THREADS)

    @property
    def element_bytes(self) -> int:
        return 1 if self.tile.k == LINE_BYTES else 2

    @property
    def cluster_shape(self) -> tuple[int, int]:
        return CLUSTERS[self.cluster]

    @property
    def span(self) -> Tile:
        down, across = self.cluster_shape
        return Tile(self.tile.m * down, self.tile.n * across, self.tile.k)

    def runs_on(self, chip: Chip) -> bool:
        return chip.sm == 90 and not chip.emulated

    def type_objection(self, problem: GemmProblem, chip: Chip) -> str | None:
        if not self.runs_on(chip):
            return f"it needs a real sm_90, not {'the emulator' if chip.emulated else chip.name}"
        if not has_bindings():
            return "it needs the cuda-bindings package, which is not installed"
        size = self.element_bytes
        if problem.element.itemsize != size or (problem.element, problem.sums) not in WGMMA_SUMS.items():
            own = "int8 in int32" if size == 1 else "float16 or bfloat16 in float32"
            return f"it sums {own}, not {problem.element} in {problem.sums}"
        if problem.updates_atomically:
            return "it stores whole pieces, and so cannot add atomically"
        if problem.k == 0 or max(problem.m, problem.n, problem.k) > MAX_LENGTH:
            return f"its sizes must lie between 1 and {MAX_LENGTH}"
        if _epilogue(self, problem, chip).slots < 2:
            return f"{self.stages} stages and the epilogue's operands leave no shared memory for the result"
        return None

    def preparations(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        ways = []
        for form in problem.forms():
            for side, factor in enumerate(form.factors):
                if _operand_objection(factor, form):
                    form = repacked(form, side, k_major=self.element_bytes == 1) or form
            ways.append(form)
        return ways

    def steps(self, problem: GemmProblem) -> int:
        """A step stays within one line of A's memory, of which a convolution has several to a row."""
        return problem.k // max(problem.a.columns, 1) * ceil_div(problem.a.columns, self.tile.k)

    def objection(self, problem: GemmProblem, chip: Chip) -> str | None:
        if self.cluster_shape[1] > 1 and not feeds.can_be_shared(problem.a):
            return f"a cluster of {self.cluster} shares {problem.a.name}, which each block must gather for itself"
        return _operand_objection(problem.a, problem) or _operand_objection(problem.b, problem)

    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        return max(1, int(chip.units * (UNITS_IN_LARGE_CLUSTERS if self.cluster > 2 else 1)) // self.cluster)

    def schedule(self, problem: GemmProblem, chip: Chip, band: int | None = None) -> Schedule:
        """Tiles that are all worked at once need no bands. Neighbouring blocks should then share the larger operand."""
        whole = super().schedule(problem, chip, band)
        goes_across = not band and self.tile.m > self.tile.n and whole.tiles <= self.workers(problem, chip)
        return replace(whole, band=1) if goes_across else whole

    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
        return hopper_cycles(self, _epilogue(self, problem, chip), problem, schedule, chip)

    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> Launch:
        epilogue, (a, b) = _epilogue(self, problem, chip), problem.factors
        (m, n, k), (down, across) = self.tile, self.cluster_shape
        a_loader = feeds.loader(a, feeds.SwizzledTile(a, m, k, feeds.Sharers(across, down, self.cluster)))
        b_loader = feeds.loader(b, feeds.SwizzledTile(b, n, k, feeds.Sharers(down, 1, self.cluster)))
        shared_bytes = chip.shared_bytes - epilogue.unused_bytes
        program = Program(
            entry="gemm_pingpong" if self.teams > 1 else "gemm_cooperative",
            file="gemm/hopper.hip",
            threads=THREADS,
            attributes=f"CK_CLUSTER({self.cluster})" if self.cluster > 1 else "",
            headers=[a_loader.header, b_loader.header, "gemm/scheduler.h", "gemm/epilogue.h"],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                "WGMMA_K": WGMMA_K_BYTES // problem.element.itemsize,
                "STAGES": self.stages,
                "TEAMS": self.teams,
                "CLUSTER_DOWN": down,
                "CLUSTER_ACROSS": across,
                "SHARED_BYTES": shared_bytes,
                "LoaderA": a_loader.definition,
                "LoaderB": b_loader.definition,
                "Scheduler": schedule.definition(),
                **epilogue.definitions(),
            },
            code=[
                wgmma_wrapper(self.tile.n, problem.element, a_k_major=a.is_row_major, b_k_major=b.is_row_major),
                problem.formula.definition("Formula"),
            ],
        )
        parameters = a_loader.fields, b_loader.fields, *epilogue.maps(), schedule.fields(), epilogue_parameters(problem)
        clusters = min(schedule.jobs, self.workers(problem, chip))
        return Launch(program, clusters * self.cluster, shared_bytes, parameters)


@functools.lru_cache(64)
def _epilogue(loop: HopperLoop, problem: GemmProblem, chip: Chip) -> HopperEpilogue:
    stage_bytes = (loop.tile.m + loop.tile.n) * loop.tile.k * loop.element_bytes + 16  # with its two barriers
    return HopperEpilogue(problem, loop.tile, loop.teams, chip.shared_bytes - loop.stages * stage_bytes)


def _operand_objection(operand: Matrix, problem: GemmProblem) -> str | None:
    if operand.dtype != problem.element:
        return f"{operand.name} is {operand.dtype}, and the copy engine cannot convert it to {problem.element}"
    if operand.dtype.itemsize == 1 and not operand.is_row_major:
        return f"{operand.name} is int8, which must be contiguous along K"
    return feeds.objection(operand)

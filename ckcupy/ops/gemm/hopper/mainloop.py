"""Configures kernels/gemm/hopper.hip."""

import functools
import math
from typing import NamedTuple

from ckcupy.ops.gemm.epilogue import tile_epilogue
from ckcupy.ops.gemm.hopper.cost import Steps, hopper_model
from ckcupy.ops.gemm.hopper.epilogue import CONSUMERS, MBARRIER_BYTES, TmaEpilogue
from ckcupy.ops.gemm.instructions.mma import usual_accumulator
from ckcupy.ops.gemm.instructions.nvidia import WARPGROUP_THREADS, WGMMA_M, WGMMA_TYPES, wgmma, wide_double
from ckcupy.ops.gemm.mainloop import Mainloop, Sink
from ckcupy.ops.gemm.operand import MAX_TILE_SIDE, Multicast, Operand, SwizzledTile
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copying_cycles, repacked
from ckcupy.ops.gemm.schedule import Schedule, Tile, WorkerLoad
from ckcupy.ops.gemm.tensor_maps import MAX_LENGTH
from ckcupy.runtime.chips import SECTOR_BYTES, Chip
from ckcupy.runtime.dtypes import F32, F64
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Definition, Program, template
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, ceil_div

LEAST_REUSE = 1024  # rows of the other operand, from which an operand may be worth repacking
MAX_ACCUMULATORS, MAX_DOUBLE_ACCUMULATORS = 208, 64  # in one thread's registers
TYPES_BY_BYTES = {1: "int8 in int32", 2: "float16 or bfloat16 in float32", 4: "float32 alone", 8: "float64 alone"}
BYTES_BY_K = {16: 8, 32: 2, 64: 2, 128: 1}  # the size of A's and B's elements, by the K of a tile
CLUSTERS = {1: (1, 1), 2: (2, 1), 4: (2, 2)}  # the tiles along M and N that so many blocks take
# A cluster lies within one GPC, so large clusters leave some SMs idle: they can fill 120 of an H200's 132.
UNITS_IN_LARGE_CLUSTERS = 0.91


class Kernel(NamedTuple):
    """What sets one of the Hopper kernels apart."""

    entry: str
    file: str
    mma: str  # the C++ that defines the instruction
    definitions: dict[str, Definition]


@record
class HopperMainloop(Mainloop):
    tile: Tile
    stages: int
    cluster: int
    is_pingpong: bool

    group_rows = 2048
    warpgroups = 1 + CONSUMERS

    def __post_init__(self) -> None:
        (m, n, k), least_m = self.tile, WGMMA_M * self.warpgroups_per_tile
        most = MAX_DOUBLE_ACCUMULATORS if BYTES_BY_K.get(k) == F64.itemsize else MAX_ACCUMULATORS
        is_shaped = m % least_m == 0 and n % 16 == 0 and 0 < min(m, n) <= max(m, n) <= MAX_TILE_SIDE
        if not is_shaped or k not in BYTES_BY_K or self.accumulators > most:
            area = most * WARPGROUP_THREADS * self.warpgroups_per_tile
            raise ValueError(
                f"tile is {tuple(self.tile)}; this method needs multiples of {least_m} and 16, up to {MAX_TILE_SIDE}, "
                f"with M * N at most {area}, and K of 32 or 64, or 128 for int8, or 16 for float64"
            )

    @cached_property
    def concurrent_tiles(self) -> int:
        return CONSUMERS if self.is_pingpong else 1

    @cached_property
    def warpgroups_per_tile(self) -> int:
        return CONSUMERS // self.concurrent_tiles

    @cached_property
    def accumulators(self) -> int:
        """Returns the number of accumulators in each consumer thread."""
        return self.tile.m * self.tile.n // (self.warpgroups_per_tile * WARPGROUP_THREADS)

    @cached_property
    def element_bytes(self) -> int:
        return BYTES_BY_K[self.tile.k]

    @cached_property
    def cluster_shape(self) -> tuple[int, int]:
        return CLUSTERS[self.cluster]

    @cached_property
    def cluster_tile(self) -> Tile:
        cluster_m, cluster_n = self.cluster_shape
        return Tile(self.tile.m * cluster_m, self.tile.n * cluster_n, self.tile.k)

    @property
    def pipeline_bytes(self) -> int:
        """Returns the shared memory that the epilogue cannot have."""
        return self.stages * ((self.tile.m + self.tile.n) * self.tile.k * self.element_bytes + 2 * MBARRIER_BYTES)

    def runs_on(self, chip: Chip) -> bool:
        return chip.sm == 90

    def unsupported_types_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        if not self.runs_on(chip):
            return f"it needs sm_90, not {chip.name}"
        if not chip.has_tensor_maps:
            return "it needs the cuda-bindings package, which is not installed"
        if _element_bytes(problem) != self.element_bytes:
            own = TYPES_BY_BYTES[self.element_bytes]
            return f"it accumulates {own}, not {problem.ab_dtypes[0]} in {problem.acc_dtype}"
        if problem.updates_atomically:
            return "it stores whole epilogue tiles, and so cannot add atomically"
        if problem.k == 0 or max(problem.m, problem.n, problem.k) > MAX_LENGTH:
            return f"its sizes must lie between 1 and {MAX_LENGTH}"
        if _epilogue(self, problem, chip).buffers < 2:
            return f"{self.stages} stages and the epilogue's operands leave no shared memory for the result"
        return None

    def candidates(self, problem: GemmProblem, chip: Chip) -> list[GemmProblem]:
        return _candidates(problem, self.element_bytes)

    def steps(self, problem: GemmProblem) -> int:
        """Returns the number of K steps. A step never spans two taps of an implicit GEMM."""
        return problem.k // max(problem.a.columns, 1) * ceil_div(problem.a.columns, self.tile.k)

    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        for operand, sharing_blocks in zip(problem.ab, self.cluster_shape[::-1], strict=True):
            if sharing_blocks > 1 and not operand.can_multicast:
                return f"a cluster of {self.cluster} shares {operand.name}, which each block must gather for itself"
        return _unsupported_operand_reason(problem, 0) or _unsupported_operand_reason(problem, 1)

    def workers(self, problem: GemmProblem, chip: Chip) -> int:
        return max(1, int(chip.compute_units * (UNITS_IN_LARGE_CLUSTERS if self.cluster > 2 else 1)) // self.cluster)

    def multiplying_threads(self, chip: Chip) -> int:
        return CONSUMERS * WARPGROUP_THREADS

    def schedule(self, problem: GemmProblem, chip: Chip, group_m: int | None = None) -> Schedule:
        """Tiles that all run at once need no groups. Neighbouring blocks should then share the larger operand."""
        whole = super().schedule(problem, chip, group_m)
        goes_along_n = not group_m and self.tile.m > self.tile.n and whole.tiles <= self.workers(problem, chip)
        return replace(whole, group_m=1) if goes_along_n else whole

    def estimate(self, problem: GemmProblem, schedule: Schedule, chip: Chip) -> float:
        are_staggered = schedule.stream_k is not None and schedule.stream_k.tiles > 1
        steps = Steps(schedule.tiles * schedule.steps, schedule.split_tiles * schedule.steps, are_staggered)
        return hopper_model(problem, chip).cycles(self, schedule.busiest(self.workers(problem, chip)), steps)

    def least_cycles(self, problem: GemmProblem, chip: Chip, *, is_split: bool) -> float:
        """Returns the time without split tiles, or with an even split, for which no schedule need be made."""
        if _element_bytes(problem) != self.element_bytes or not problem.k:
            return math.inf
        least = math.inf
        for form in self.candidates(problem, chip):
            tiles, steps, workers = self.tiles(form), self.steps(form), self.workers(form, chip)
            if is_split:
                load = WorkerLoad(ceil_div(tiles * steps, workers), 1, tiles // workers)
            else:
                load = WorkerLoad(ceil_div(tiles, workers) * steps, 0, ceil_div(tiles, workers))
            cycles = hopper_model(form, chip).cycles(self, load, Steps(tiles * steps))
            least = min(least, cycles + copying_cycles(form, chip))
        return least

    def launch(self, problem: GemmProblem, schedule: Schedule, chip: Chip, reduction: Sink | None = None) -> Launch:
        (m, n, k), (cluster_m, cluster_n) = self.tile, self.cluster_shape
        a = problem.a.tma_loader(self._operand_tile(problem.a, m, Multicast(cluster_n, cluster_m, self.cluster)))
        b = problem.b.tma_loader(self._operand_tile(problem.b, n, Multicast(cluster_m, 1, self.cluster)))
        scheduler, kernel = schedule.scheduler(), self._kernel(problem, chip)
        maps: Struct
        if reduction:
            (epilogue, code), maps, shared_bytes = reduction, {"word": 0}, self.pipeline_bytes + WIDEST_ACCESS
        else:
            output = _epilogue(self, problem, chip)
            epilogue, maps = tile_epilogue(problem, output.loads), output.maps()
            code = output.config(), problem.epilogue.formula.definition("Formula")
            shared_bytes = chip.shared_bytes - output.unused_bytes
        program = Program(
            entry=kernel.entry,
            file=kernel.file,
            threads=self.warpgroups * WARPGROUP_THREADS,
            cluster=self.cluster,
            uses_matrix_instructions=True,
            headers=["tile/warpgroup_product.h", *(part.header for part in (a, b, scheduler, epilogue))],
            definitions={
                **kernel.definitions,
                "TILE_M": m,
                "TILE_N": n,
                "TILE_K": k,
                "STAGES": self.stages,
                "PINGPONG": self.is_pingpong,
                "CLUSTER_M": cluster_m,
                "CLUSTER_N": cluster_n,
                "SHARED_BYTES": shared_bytes,
                "LoaderA": a.definition,
                "LoaderB": b.definition,
                "Scheduler": scheduler.definition,
                "Epilogue": epilogue.definition,
            },
            code=[kernel.mma, *code],
        )
        parameters = {
            "a": a.fields,
            "b": b.fields,
            "epilogue_maps": maps,
            "schedule": scheduler.fields,
            "epilogue": epilogue.fields,
        }
        clusters = min(schedule.jobs, self.workers(problem, chip))
        return Launch(program, clusters * self.cluster, shared_bytes, parameters)

    def _operand_tile(self, operand: Operand, rows: int, multicast: Multicast) -> SwizzledTile:
        return SwizzledTile(operand, rows, self.tile.k, multicast)

    def _kernel(self, problem: GemmProblem, chip: Chip) -> Kernel:
        (a, b), entry, file = problem.ab, "gemm_pingpong" if self.is_pingpong else "gemm_cooperative", "gemm/hopper.hip"
        if problem.acc_dtype == F64:
            definitions: dict[str, Definition] = {"Mma": template("WarpgroupMma", "WaveMma", self.tile.n)}
            return Kernel(entry, file, wide_double(b_k_major=b.is_row_major).definition(chip, "WaveMma"), definitions)
        mma = wgmma(self.tile.n, problem.ab_dtypes[0], a_k_major=a.is_row_major, b_k_major=b.is_row_major)
        return Kernel(entry, file, mma.definition(chip), {})


@functools.lru_cache(64)
def _epilogue(mainloop: HopperMainloop, problem: GemmProblem, chip: Chip) -> TmaEpilogue:
    return TmaEpilogue(problem, mainloop.tile, mainloop.concurrent_tiles, chip.shared_bytes - mainloop.pipeline_bytes)


@functools.lru_cache(16)
def _element_bytes(problem: GemmProblem) -> int | None:
    """Returns the size of the elements that TMA would load, or None if no Hopper kernel has the problem's types."""
    dtype, b_dtype = problem.ab_dtypes
    has_wgmma = dtype == b_dtype and dtype in (*WGMMA_TYPES, F32, F64) and problem.acc_dtype == usual_accumulator(dtype)
    return dtype.itemsize if has_wgmma else None


@functools.lru_cache(16)
def _candidates(problem: GemmProblem, element_bytes: int) -> list[GemmProblem]:
    """Returns each form with the operands repacked that TMA cannot load, and then those that it loads slowly too."""
    forms = []
    for form in problem.forms():
        for side in range(2):
            if _unsupported_operand_reason(form, side):
                form = _repacked(form, side, element_bytes) or form
        forms.append(form)
        for side in sorted(range(2), key=lambda side: problem.ab[side].distinct_bytes):
            if _may_gain_from_repacking(form, side) and (aligned := _repacked(form, side, element_bytes)):
                forms.append(form := aligned)
    return forms


def _repacked(problem: GemmProblem, side: int, element_bytes: int) -> GemmProblem | None:
    """Repacks an operand. A thin one becomes K-major, because each of its lines would otherwise end early."""
    is_thin = (problem.m, problem.n)[side] <= MAX_TILE_SIDE <= problem.a.columns
    return repacked(problem, side, k_major=is_thin or element_bytes == 1)


def _may_gain_from_repacking(problem: GemmProblem, side: int) -> bool:
    """Tells whether many tiles load an operand whose lines may start inside a sector."""
    operand, is_reused = problem.ab[side], (problem.n, problem.m)[side] >= LEAST_REUSE
    is_plain = operand.row_rank == 1 and not operand.is_in_workspace
    return is_plain and is_reused and not problem.is_small and operand.line_alignment < SECTOR_BYTES


@functools.lru_cache(32)
def _unsupported_operand_reason(problem: GemmProblem, side: int) -> str | None:
    operand, dtype = problem.ab[side], problem.ab_dtypes[side]
    if operand.dtype != dtype:
        return f"{operand.name} is {operand.dtype}, and TMA cannot convert it to {dtype}"
    if dtype.itemsize == 1 and not operand.is_row_major:
        return f"{operand.name} is int8, which must be contiguous along K"
    return operand.tma_unsupported_reason()

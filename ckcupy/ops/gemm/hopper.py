"""Configures kernels/gemm/hopper.hip, the persistent main loop for sm_90."""

from dataclasses import dataclass

from ckcupy.ops.gemm.instructions import MATRIX_ELEMENTS, WGMMA_K, wgmma_wrapper
from ckcupy.ops.gemm.parts import Route, Schedule, Tile, epilogue_definitions, epilogue_parameters
from ckcupy.ops.gemm.problem import GemmProblem, Matrix
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.driver import has_bindings
from ckcupy.runtime.dtypes import F32
from ckcupy.runtime.launch import UNUSED_MAP, Launch
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensor_map import TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, ceil_div, round_up

THREADS, CONSUMERS, GROUP_THREADS = 384, 2, 128
SLAB_ROWS, LINE_BYTES, TILE_K = 64, 128, 64
MAX_SUMS = 192  # in a thread's registers
MAX_LENGTH = 2**31 - 1024  # the copy engine's coordinates are int32, and a tile may overhang
MAX_UNROLLED_COST = 64  # a longer formula is compiled for one piece, not for all
BAND_ROWS = 2048

# The cost model's figures, in cycles.
RATE = 2048  # multiply-adds of one multiprocessor in a cycle
START_LATENCY = 4000
PIECE_LATENCY = 250
L2_BYTES_PER_CYCLE = 64  # for each multiprocessor, when all are loading


@dataclass(frozen=True)
class HopperLoop:
    tile: Tile
    stages: int
    cluster: int
    teams: int  # 2 for ping-pong, 1 for cooperative

    def __post_init__(self) -> None:
        m, n, k = self.tile
        least = SLAB_ROWS * self.members
        if m not in (least, 2 * least) or n not in (64, 128, 192, 256) or k != TILE_K or self.sums > MAX_SUMS:
            raise ValueError(
                f"tile is {tuple(self.tile)}; this method needs M of {least} or {2 * least}, N of 64, 128, 192 or 256, "
                f"K of {TILE_K}, and M * N of at most {MAX_SUMS * GROUP_THREADS * self.members}"
            )

    @property
    def members(self) -> int:
        return CONSUMERS // self.teams

    @property
    def sums(self) -> int:
        return self.tile.m * self.tile.n // (self.members * GROUP_THREADS)

    def runs_on(self, chip: Chip) -> bool:
        return chip.sm == 90 and not chip.emulated

    def objection(self, problem: GemmProblem, chip: Chip) -> str | None:
        if not self.runs_on(chip):
            return f"it needs a real sm_90, not {'the emulator' if chip.emulated else chip.name}"
        if not has_bindings():
            return "it needs the cuda-bindings package, which is not installed"
        a, b = problem.reads
        if a.dtype != b.dtype or a.dtype not in MATRIX_ELEMENTS or problem.sums != F32:
            return f"it sums two float16 or two bfloat16 in float32, not {a.dtype} and {b.dtype} in {problem.sums}"
        if problem.k == 0 or max(problem.m, problem.n, problem.k) > MAX_LENGTH:
            return f"its sizes must lie between 1 and {MAX_LENGTH}"
        if _Epilogue(self, problem, chip).slots < 2:
            return f"{self.stages} stages and the epilogue's operands leave no shared memory for the result"
        return (
            _map_objection(a.in_memory_order)
            or _map_objection(b.in_memory_order)
            or self._schedule(problem).objection()
        )

    def estimate(self, problem: GemmProblem, chip: Chip) -> float:
        schedule, (m, n, k) = self._schedule(problem), self.tile
        rounds = ceil_div(schedule.tiles, chip.units // self.cluster)
        load = (m + n / self.cluster) * LINE_BYTES / L2_BYTES_PER_CYCLE
        step = max(
            m * n * k / RATE * (1 + 8 / n + 4 / m), load * min(1, schedule.tiles * self.cluster / chip.units) ** 0.5
        )
        multiply, finish = schedule.steps * step, _Epilogue(self, problem, chip).cycles
        between = max(multiply, (multiply + finish) / 2) if self.teams > 1 else multiply + finish
        return START_LATENCY * (1 + (self.cluster - 1) / 8) + (rounds - 1) * between + multiply + finish

    def launch(self, problem: GemmProblem, chip: Chip) -> Launch:
        schedule, epilogue = self._schedule(problem), _Epilogue(self, problem, chip)
        a, b = problem.reads
        program = Program(
            entry="gemm_pingpong" if self.teams > 1 else "gemm_cooperative",
            file="gemm/hopper.hip",
            threads=THREADS,
            attributes=f"CK_CLUSTER({self.cluster})" if self.cluster > 1 else "",
            headers=["gemm/hopper/tma_loader.h", "gemm/scheduler.h", "gemm/epilogue.h"],
            definitions={
                **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.tile, strict=True)),
                "WGMMA_K": WGMMA_K,
                "STAGES": self.stages,
                "TEAMS": self.teams,
                "CLUSTER": self.cluster,
                "SHARED_BYTES": chip.shared_bytes,
                "LoaderA": template("TmaLoader", a.dtype, self.tile.m, a.is_row_major, 1),
                "LoaderB": template("TmaLoader", b.dtype, self.tile.n, b.is_row_major, self.cluster),
                "Scheduler": "DataParallel",
                **epilogue_definitions(problem, epilogue.routes),
                "PIECE_COLUMNS": epilogue.piece_columns,
                "SLOTS": epilogue.slots,
                "VECTOR_BYTES": max(epilogue.vector_bytes, WIDEST_ACCESS),
                "HAS_VECTORS": epilogue.vector_bytes > 0,
                "HAS_STAGED": epilogue.staged is not None,
                "TMA_STORE": epilogue.stored is not None,
                "UNROLL_PIECES": epilogue.is_unrolled,
            },
            code=[
                wgmma_wrapper(self.tile.n, a.dtype, a_k_major=a.is_row_major, b_k_major=b.is_row_major),
                problem.formula.definition("Formula"),
            ],
        )
        piece = epilogue.piece_columns, SLAB_ROWS
        parameters = (
            _operand_map(a, self.tile.m, 1),
            _operand_map(b, self.tile.n, self.cluster),
            *(_tensor_map(x, piece) if x else UNUSED_MAP for x in (epilogue.stored, epilogue.staged)),
            schedule,
            epilogue_parameters(problem),
        )
        clusters = min(schedule.tiles, chip.units // self.cluster)
        return Launch(program, clusters * self.cluster, chip.shared_bytes, parameters)

    def _schedule(self, problem: GemmProblem) -> Schedule:
        return Schedule.of(problem, self.tile._replace(m=self.tile.m * self.cluster), BAND_ROWS)


class _Epilogue:
    """Routes each operand to the formula, and gives the shared memory that the stages leave to the slots."""

    def __init__(self, loop: HopperLoop, problem: GemmProblem, chip: Chip) -> None:
        self._loop, self._problem = loop, problem
        # The copy engine stores whole 16-byte chunks, and would write past a row that ends inside one.
        has_whole_chunks = problem.n * problem.e.dtype.itemsize % WIDEST_ACCESS == 0
        self.stored = problem.e if has_whole_chunks and not _map_objection(problem.e) else None
        self.staged: Matrix | None = None
        self.vector_bytes = 0
        operands = zip(problem.formula_operands, problem.formula.inputs[1:], strict=True)
        self.routes = [self._route(operand, value.itemsize) for operand, value in operands]
        self.is_unrolled = problem.formula.cost + 2 * len(self.routes) <= MAX_UNROLLED_COST

        self.piece_columns = min(64, LINE_BYTES // problem.e.dtype.itemsize)
        self._pieces = loop.tile.m // SLAB_ROWS * (loop.tile.n // self.piece_columns)
        pieces_in_round = loop.teams * self._pieces
        barrier_bytes = 8 * (2 * loop.stages + 4 + 3 * pieces_in_round)
        stage_bytes = (loop.tile.m + loop.tile.n) * LINE_BYTES
        spare = (
            chip.shared_bytes - loop.stages * stage_bytes - 2 * max(self.vector_bytes, WIDEST_ACCESS) - barrier_bytes
        )
        self.slots = min(pieces_in_round, spare // (SLAB_ROWS * self.piece_columns * problem.e.dtype.itemsize))

    @property
    def cycles(self) -> float:
        """What a consumer spends on its share of a tile."""
        direct = sum({"PAIRS": 4, "ELEMENTS": 12}.get(route.name, 1) for route in self.routes)
        per_element = 2 + self._problem.formula.cost + direct + (0 if self.stored else 8)
        spills = 3 if not self.is_unrolled and self._loop.sums == MAX_SUMS else 1
        return spills * 1.5 * self._loop.sums * per_element * self._loop.members + self._pieces * PIECE_LATENCY

    def _route(self, operand: Matrix | Scalar, value_bytes: int) -> Route:
        if isinstance(operand, Scalar):
            return Route("SCALAR")
        down, across = operand.strides
        if down == 0 or across == 0:
            route = Route("ROW" if down == 0 else "COLUMN", self.vector_bytes)
            self.vector_bytes += value_bytes * (self._loop.tile.n if down == 0 else self._loop.tile.m)
            return route
        if not self.staged and operand.dtype.itemsize == self._problem.e.dtype.itemsize and not _map_objection(operand):
            self.staged = operand
            return Route("STAGED")
        return Route("PAIRS" if operand.has_aligned_rows(2) and operand.columns % 2 == 0 else "ELEMENTS")


def _map_objection(lines: Matrix) -> str | None:
    """Why the copy engine cannot address a matrix row by row, if it cannot."""
    down, across = lines.strides
    if across != 1 and lines.columns > 1:
        return f"{lines.name} is not contiguous along the axis that the copy engine needs"
    if lines.alignment < WIDEST_ACCESS:
        return f"{lines.name} starts on a multiple of {lines.alignment} bytes, and the copy engine needs 16"
    if not lines.has_aligned_rows(WIDEST_ACCESS) or (lines.rows > 1 and not lines.columns <= down < 2**36):
        return (
            f"{lines.name} has lines of {lines.columns} elements that lie {down * lines.dtype.itemsize} bytes apart, "
            "and the copy engine needs a positive multiple of 16 with no overlap"
        )
    return None


def _tensor_map(lines: Matrix, box: tuple[int, int]) -> TensorMap:
    size = lines.dtype.itemsize
    pitch = lines.strides[0] * size or round_up(lines.columns * size, WIDEST_ACCESS)
    return TensorMap(lines.slot, size, (lines.columns, lines.rows, 1), (pitch, pitch), box)


def _operand_map(operand: Matrix, rows: int, sharers: int) -> TensorMap:
    return _tensor_map(operand.in_memory_order, (TILE_K, (rows if operand.is_row_major else TILE_K) // sharers))

"""Configures kernels/attention/portable.hip."""

import math
from functools import cached_property

from ckcupy.ops.attention.fused import FusedKernel
from ckcupy.ops.attention.parameters import describe
from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.attention.schedule import Jobs
from ckcupy.ops.gemm.instructions import matrix_instructions_for
from ckcupy.ops.gemm.instructions.amd import Builtin
from ckcupy.ops.gemm.instructions.fma import LANES_M, multiply_add
from ckcupy.ops.gemm.instructions.mma import Instruction
from ckcupy.ops.gemm.instructions.nvidia import MmaSync
from ckcupy.ops.gemm.instructions.split import SplitInstruction, split_instructions
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.portable.layout import MAX_OCCUPANCY, MAX_THREADS
from ckcupy.ops.gemm.portable.staging import BufferStaging, Staging, TransposingStaging
from ckcupy.runtime.chips import LINE_BYTES, MAX_REGISTERS, REGISTER_FILE, WORD, Chip
from ckcupy.runtime.dtypes import F32
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.occupancy import SIMDS, resident_blocks
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import WIDEST_ACCESS, next_power_of_two

LEAST_SIZE = 32  # to which head sizes are padded
OTHER_REGISTERS = 56  # that a thread takes beside its scores, its sums and its loads in flight
WMMA_REGISTERS = 40  # that RDNA's compilers take beyond those
STEP_CYCLES = 300  # that a tile waits for its barrier
WAVE_STEP_CYCLES = 25  # for a wave's own bookkeeping in each tile
SHARED_BYTES_PER_CYCLE, L2_BYTES_PER_CYCLE = 128, 32


def check_portable_tile(tile: tuple[int, int], waves: int) -> None:
    if any(x != next_power_of_two(x) for x in (*tile, waves)) or min(tile[0] // waves, tile[1]) < LANES_M:
        raise ValueError(
            f"tile is {tile}, for {waves} waves; all must be powers of two, and a wave's part at least 8x8"
        )


class PortableKernel(FusedKernel):
    def __init__(
        self,
        problem: AttentionProblem,
        chip: Chip,
        tile: tuple[int, int],
        splits: int | None,
        stages: int,
        waves: int,
        method: str,
    ) -> None:
        super().__init__(problem, chip, tile, splits)
        self._stages, self._waves, self._method = stages, waves, method
        self._threads, self._wave_rows = waves * chip.lanes, tile[0] // waves
        self._element = problem.dtype if method == "mma" else F32
        least = max(LEAST_SIZE, self._threads * WIDEST_ACCESS // self._element.itemsize // tile[1])  # a load for each
        self._sizes = [max(least, next_power_of_two(size)) for size in (problem.head_size, problem.value_size)]

    @cached_property
    def _instructions(self) -> tuple[Instruction, ...]:
        """Returns the instructions of the two products, or none if the chip lacks them.

        The second has the least K, because the weights fit it only if that K is no more than an accumulator's width.
        """
        if self._method == "fma":
            layouts = (self.tile[1], not self.k.is_row_major), (self._sizes[1], self.v.is_row_major)
            return tuple(multiply_add(F32, self.chip, (self._wave_rows, n), (True, k_major)) for n, k_major in layouts)
        if self._method == "mma_bf16x6":
            found = split_instructions(self.chip) if self.problem.dtype == F32 else []
        else:
            dtypes = self._element, self._element
            found = [x for x in matrix_instructions_for(self.chip, dtypes) if isinstance(x, MmaSync | Builtin)]
        return (found[0], found[-1]) if found else ()

    @cached_property
    def _stagings(self) -> tuple[Staging, Staging]:
        """The first product's K runs along a head, so it reads the keys' tile transposed."""
        (scores, values), k, v = self._instructions, self.k, self.v
        keys = self._staging(k, scores, self._sizes[0], k_major=not k.is_row_major)
        keys = BufferStaging(**vars(keys)) if isinstance(keys, TransposingStaging) else keys
        return keys, self._staging(v, values, self._sizes[1], k_major=v.is_row_major)

    def _staging(self, x: Operand, mma: Instruction, size: int, *, k_major: bool) -> Staging:
        """A buffer load must not straddle a key length, which it could if it ran along the keys."""
        plain = Staging(x, mma.b, mma.swizzle(mma.b, k_major=k_major), size, self.tile[1], self._threads, False)
        return plain if x.is_row_major else plain.best_on(self.chip, self._stages)

    @property
    def _shared_bytes(self) -> int:
        values = _on_matrix_cores(self._instructions[1])
        is_square_mfma = isinstance(values, Builtin) and values.lanes == 64 and values.k == values.n
        keeps_weights = is_square_mfma or isinstance(values, MmaSync)
        row = self._sizes[0] + (0 if keeps_weights else self.tile[1])
        return (self.tile[0] * row + self._stages * self.tile[1] * sum(self._sizes)) * self._element.itemsize

    @property
    def _registers(self) -> int:
        """Returns an estimate of a thread's registers."""
        values = self._instructions[1]
        accumulators = self._wave_rows * (self.tile[1] + self._sizes[1]) // self.chip.lanes
        is_async = self.chip.sm >= 80 and all(
            x.loads_in_chunk == 1 and x.operand.dtype == self._element for x in self._stagings
        )
        loads = 0 if is_async else sum(x.registers * (1 if isinstance(x, BufferStaging) else 2) for x in self._stagings)
        fragments = (
            0
            if isinstance(values, MmaSync)
            else LINE_BYTES // self._element.itemsize // values.n * values.b.bytes // WORD
        )
        is_wmma = isinstance(values, Builtin) and values.lanes == 32
        return accumulators + loads + fragments + OTHER_REGISTERS + WMMA_REGISTERS * is_wmma

    @cached_property
    def occupancy(self) -> int:
        if not self._instructions:
            return 1
        if self.chip.is_amd:
            return max(1, resident_blocks(self.chip, self._threads, self._registers, self._shared_bytes))
        by_registers = REGISTER_FILE // (self._threads * self._registers)
        return max(1, min(by_registers, self.chip.shared_bytes // self._shared_bytes, MAX_OCCUPANCY))

    def _own_unsupported_reason(self) -> str | None:
        chip, dtype = self.chip, self.problem.dtype
        if not self._instructions:
            return f"{chip.name} has no such matrix instruction for {dtype}"
        scores, values = self._instructions
        if self._wave_rows % scores.m or self.tile[1] % max(scores.n, values.k):
            return f"a wave's tile is smaller than {chip.name}'s instruction for {dtype}"
        if self._stages == 1 and chip.sm >= 80:
            return "it needs at least 2 stages from sm_80 on"
        if self._threads > MAX_THREADS or any(max(x.rows, x.k) > x.threads * x.chunk for x in self._stagings):
            return f"its {self._threads} threads cannot share a tile of {dtype} evenly, at 16 bytes each"
        if self._shared_bytes > chip.shared_bytes:
            return f"it needs {self._shared_bytes} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        if self._registers > MAX_REGISTERS and self.tile[1] > LANES_M:  # the least tile takes what no other does
            return f"it would take about {self._registers} registers a thread"
        return None

    def _step_cycles(self) -> tuple[float, float]:
        if not self._instructions:
            return math.inf, math.inf
        (rows, keys), sizes = self.tile, sum(self._sizes)
        multiplying = rows * keys * sizes / self._instructions[1].rate
        reading = (self._waves * keys * sizes + rows * self._sizes[0]) * self._element.itemsize / SHARED_BYTES_PER_CYCLE
        loading = keys * sizes * self._element.itemsize / L2_BYTES_PER_CYCLE
        occupied = multiplying + self._softmax_cycles + (reading + loading) / 2 + self._waves * WAVE_STEP_CYCLES
        return occupied, occupied * max(1.5, SIMDS / self._waves) + STEP_CYCLES

    def _launch(self, jobs: Jobs) -> Launch:
        (scores, values), (k, v) = self._instructions, (staging.loader() for staging in self._stagings)
        shared, shared_bytes = describe(jobs, self._element), self._shared_bytes
        program = Program(
            entry=f"attention_{self._method}",
            file="attention/portable.hip",
            threads=self._threads,
            uses_matrix_instructions=self._method != "fma",
            headers=[k.header, v.header, "tile/fma.h", "tile/split.h", "attention/operand.h"],
            definitions={
                **shared.definitions,
                "WAVE_M": self._wave_rows,
                "HEAD_SIZE": self._sizes[0],
                "VALUE_SIZE": self._sizes[1],
                "STAGES": self._stages,
                "CHIPLETS": self.chip.chiplets,
                "SHARED_BYTES": shared_bytes,
                "LoaderK": k.definition,
                "LoaderV": v.definition,
                "ScoreMma": _adapted(scores, "ScoreInstruction"),
                "ValueMma": _adapted(values, "ValueInstruction"),
            },
            code=[
                scores.definition(self.chip, "ScoreInstruction"),
                values.definition(self.chip, "ValueInstruction"),
                *shared.code,
            ],
        )
        return Launch(program, jobs.count, shared_bytes, {"k": k.fields, "v": v.fields, "problem": shared.fields})


def _on_matrix_cores(x: Instruction) -> Instruction:
    return x.on_pieces if isinstance(x, SplitInstruction) else x


def _adapted(x: Instruction, name: str) -> str:
    """Returns an instruction's C++ type. AMD's accumulators are transposed, so that a lane holds part of one row."""
    name = template("SplitMma", name) if isinstance(x, SplitInstruction) else name
    return template("TransposedAcc", name) if isinstance(_on_matrix_cores(x), Builtin) else name

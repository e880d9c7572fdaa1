"""Configures kernels/attention/hopper.hip."""

import math

from ckcupy.ops.attention.fused import FusedKernel
from ckcupy.ops.attention.parameters import describe
from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.attention.schedule import Jobs
from ckcupy.ops.costs import soft_maximum
from ckcupy.ops.gemm.hopper.cost import WGMMA_RATE
from ckcupy.ops.gemm.hopper.epilogue import MBARRIER_BYTES
from ckcupy.ops.gemm.instructions.nvidia import WARPGROUP_THREADS, WGMMA_M, wgmma
from ckcupy.ops.gemm.operand import MAX_TILE_SIDE, Multicast, Operand, SwizzledTile
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BF16, F16
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Program
from ckcupy.runtime.tensors import round_up

SIZE_MULTIPLE = 32  # to which head sizes are padded, so that TMA's lines have at least 64 bytes
DATA_REGISTERS = {1: 208, 2: 196, 3: 128}  # for the scores, the weights and the sums, by the number of consumers
STEP_CYCLES = 150  # for the barriers of each tile
OVERLAP = 1.5  # the power with which the products and the softmax overlap, from times on an H200
ALONE = Multicast(1, 1, 1)


def check_hopper_tile(tile: tuple[int, int]) -> None:
    if tile[0] not in (64, 128, 192) or tile[1] % 16 or tile[1] > MAX_TILE_SIDE:
        raise ValueError(f"tile is {tile}; this method needs 64, 128 or 192 rows, and a multiple of 16 keys up to 256")


class HopperKernel(FusedKernel):
    occupancy = 1

    def __init__(
        self, problem: AttentionProblem, chip: Chip, tile: tuple[int, int], splits: int | None, stages: int
    ) -> None:
        super().__init__(problem, chip, tile, splits)
        self._stages, self._consumers = stages, tile[0] // WGMMA_M
        self._sizes = [round_up(size, SIZE_MULTIPLE) for size in (problem.head_size, problem.value_size)]

    def _own_unsupported_reason(self) -> str | None:
        problem, chip = self.problem, self.chip
        if chip.sm != 90 or not chip.has_tensor_maps:
            return "it needs sm_90, and the cuda-bindings package"
        if problem.dtype not in (F16, BF16) or not problem.k.dtype == problem.v.dtype == problem.dtype:
            return "q, k and v must all be float16, or all bfloat16"
        if problem.keys < 2:
            return "it needs at least two keys"
        for x in self.k, self.v:
            if reason := x.tma_unsupported_reason() or (x.is_row_major and f"{x.name}'s heads are not contiguous"):
                return reason
        if (registers := (3 * self.tile[1] + 2 * self._sizes[1]) // 4) > DATA_REGISTERS[self._consumers]:
            return f"its scores, weights and sums alone would take {registers} registers a thread"
        if (shared_bytes := self._shared_bytes(query_stages=1)) > chip.shared_bytes:
            return f"it needs {shared_bytes} bytes of shared memory, and {chip.name} has {chip.shared_bytes}"
        return None

    def _step_cycles(self) -> tuple[float, float]:
        """A consumer's softmax overlaps its own second product, and both products of the other consumers."""
        scores, values = (math.prod(self.tile) * size / WGMMA_RATE for size in self._sizes)
        one_consumer = (scores + max(values, self._softmax_cycles)) / self._consumers
        cycles = max(soft_maximum(scores + values, self._softmax_cycles, power=OVERLAP), one_consumer) + STEP_CYCLES
        return cycles, cycles

    def _launch(self, jobs: Jobs) -> Launch:
        dtype, keys, (head_size, value_size) = self.problem.dtype, self.tile[1], self._sizes
        query_stages = 2 if self._shared_bytes(query_stages=2) <= self.chip.shared_bytes else 1
        k, v = (x.tma_loader(_tile(x, size, keys)) for x, size in zip((self.k, self.v), self._sizes, strict=True))
        shared, shared_bytes = describe(jobs, dtype), self._shared_bytes(query_stages)
        program = Program(
            entry="attention_wgmma",
            file="attention/hopper.hip",
            threads=(1 + self._consumers) * WARPGROUP_THREADS,
            uses_matrix_instructions=True,
            headers=[k.header, "attention/operand.h"],
            definitions={
                **shared.definitions,
                "HEAD_SIZE": head_size,
                "VALUE_SIZE": value_size,
                "STAGES": self._stages,
                "QUERY_STAGES": query_stages,
                "SHARED_BYTES": shared_bytes,
                "QueryTile": _tile(self.k, head_size, WGMMA_M).definition,
                "LoaderK": k.definition,
                "LoaderV": v.definition,
            },
            code=[
                wgmma(keys, dtype).definition(self.chip, "ScoreMma"),
                wgmma(value_size, dtype, b_k_major=False, a_in_registers=True).definition(self.chip, "ValueMma"),
                *shared.code,
            ],
        )
        parameters = {"k": k.fields, "v": v.fields, "problem": shared.fields}
        return Launch(program, min(jobs.count, self._workers), shared_bytes, parameters)

    def _shared_bytes(self, query_stages: int) -> int:
        elements = query_stages * self.tile[0] * self._sizes[0] + self._stages * self.tile[1] * sum(self._sizes)
        return elements * F16.itemsize + 2 * MBARRIER_BYTES * (2 * self._stages + self._consumers * query_stages)


def _tile(x: Operand, size: int, keys: int) -> SwizzledTile:
    return SwizzledTile(x, size, keys, ALONE, is_filled=True)

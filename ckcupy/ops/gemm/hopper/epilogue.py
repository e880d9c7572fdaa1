"""Routes each operand to the formula, and gives the shared memory that the stages leave to the result's slots."""

import math

from ckcupy.ops.gemm.hopper.tma import LINE_BYTES, mapped, tma_unsupported_reason
from ckcupy.ops.gemm.mainloop import Route
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Tile
from ckcupy.runtime.launch import Fields
from ckcupy.runtime.program import constants_struct
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, round_up

SLAB_ROWS, LANES = 64, 32
MAX_UNROLLED_COST = 64  # a longer formula is compiled for one piece, not for all


class HopperEpilogue:
    def __init__(self, problem: GemmProblem, tile: Tile, teams: int, spare_bytes: int) -> None:
        self._problem, self._tile = problem, tile
        e, size = problem.e, problem.e.dtype.itemsize
        # The copy engine stores whole 16-byte chunks, and would write past a row that ends inside one.
        self._vector_length = math.gcd(e.vector_width(WIDEST_ACCESS // size), e.columns)
        self.stored = e if self._vector_length * size == WIDEST_ACCESS and not tma_unsupported_reason(e) else None
        self.staged: Matrix | None = None
        self._vector_bytes = 0
        operands = zip(problem.epilogue_inputs, problem.formula.inputs[1:], strict=True)
        self.routes = [self._route(operand, value.itemsize) for operand, value in operands]
        self.is_unrolled = problem.formula.cost + 2 * len(self.routes) <= MAX_UNROLLED_COST

        accumulator, *values = problem.formula.inputs
        per_element = [x for x, route in zip(values, self.routes, strict=True) if route.name != "SCALAR"]
        widest = max(dtype.itemsize for dtype in (accumulator, *per_element))  # long values need more registers
        self._piece_columns = math.gcd(tile.n, 64, LINE_BYTES // size, 2 * LINE_BYTES // widest)
        self.pieces = tile.m // SLAB_ROWS * (tile.n // self._piece_columns)
        barrier_bytes = 8 * (4 + 3 * teams * self.pieces)
        spare_bytes -= 2 * max(self._vector_bytes, WIDEST_ACCESS) + barrier_bytes
        piece_bytes = SLAB_ROWS * self._piece_columns * size
        self.slots = min(teams * self.pieces, spare_bytes // piece_bytes)
        self.unused_bytes = min(spare_bytes - self.slots * piece_bytes, 4096) // 1024 * 1024  # left for the next kernel

    @property
    def instructions(self) -> float:
        """For each element, roughly, beyond those of a plain product."""
        direct = sum({"PAIRS": 4, "ELEMENTS": 12}.get(route.name, 1) for route in self.routes)
        return self._problem.formula.cost + direct + (0 if self.stored else 16 / self._vector_length)

    def config(self, teams: int) -> str:
        return constants_struct(
            "EpilogueConfig",
            TILE_M=self._tile.m,
            TILE_N=self._tile.n,
            WARPGROUPS_PER_TILE=2 // teams,
            CONCURRENT_TILES=teams,
            EPI_N=self._piece_columns,
            BUFFERS=self.slots,
            VECTOR_BYTES=max(self._vector_bytes, WIDEST_ACCESS),
            HAS_VECTORS=self._vector_bytes > 0,
            TMA_LOAD=self.staged is not None,
            TMA_STORE=self.stored is not None,
            STORE_VEC=self._vector_length,
            STORE_DOWN=not self._problem.e.is_row_major,
            UNROLL=self.is_unrolled,
        )

    def maps(self) -> tuple[Fields, ...]:
        piece = self._piece_columns, SLAB_ROWS
        return tuple(mapped(x, piece, len(self._problem.e.batches)) for x in (self.stored, self.staged))

    def _route(self, operand: Matrix | Scalar, value_bytes: int) -> Route:
        if isinstance(operand, Scalar):
            return Route("SCALAR")
        is_row = not any(operand.row_strides)
        if is_row or operand.strides[-1] == 0:
            route = Route("ROW_BROADCAST" if is_row else "COL_BROADCAST", self._vector_bytes)
            self._vector_bytes += value_bytes * round_up(self._tile.n if is_row else self._tile.m, LANES)
            return route
        if (
            not self.staged
            and operand.dtype.itemsize == self._problem.e.dtype.itemsize
            and not tma_unsupported_reason(operand)
        ):
            self.staged = operand
            return Route("TMA")
        return Route("PAIRS" if operand.has_aligned_rows(2) and operand.columns % 2 == 0 else "ELEMENTS")

"""Configures `TmaEpilogue` of kernels/tile/tma_epilogue.h, within the shared memory that the stages leave."""

import math

from ckcupy.ops.gemm.epilogue import AuxLoad
from ckcupy.ops.gemm.instructions.nvidia import WGMMA_M
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Tile
from ckcupy.ops.gemm.tensor_maps import SWIZZLE_BYTES, batch_coords, tiled_map, tma_unsupported_reason
from ckcupy.runtime.parameters import UNUSED_MAP, Struct
from ckcupy.runtime.program import constants_struct
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, round_up

CONSUMERS, LANES, MBARRIER_BYTES = 2, 32, 8
MAX_EPI_N = 64
MAX_UNROLLED_COST = 64  # a longer formula is compiled once, and not for each epilogue tile
LOAD_INSTRUCTIONS = {"PAIRS": 4, "ELEMENTS": 12}  # for each element; the other kinds of load take 1


class TmaEpilogue:
    """The choices for one problem.

    Attributes:
        loads: How each of the formula's inputs is loaded.
        tma_result, tma_input: The result and the one input that TMA moves, or None if it does not.
        epi_tiles: The number of epilogue tiles in a block's tile.
        buffers: The number of epilogue tiles that shared memory holds.
        unused_bytes: The shared memory that is left over, for the next kernel's blocks.
    """

    def __init__(self, problem: GemmProblem, tile: Tile, concurrent_tiles: int, spare_bytes: int) -> None:
        self._problem, self._tile, self._concurrent_tiles = problem, tile, concurrent_tiles
        e, size, (accumulator, *values) = problem.e, problem.e.dtype.itemsize, problem.epilogue.formula.inputs
        # TMA stores whole 16-byte chunks, and would write past a row that ends inside one.
        self._store_vector = math.gcd(e.vector_width(WIDEST_ACCESS // size), e.columns)
        self.tma_result = e if self._store_vector * size == WIDEST_ACCESS and not tma_unsupported_reason(e) else None
        self.tma_input: Matrix | None = None
        self._vector_bytes = 0
        self.loads = [self._load(x, value.itemsize) for x, value in zip(problem.epilogue_inputs, values, strict=True)]

        per_element = [x for x, load in zip(values, self.loads, strict=True) if load.name != "SCALAR"]
        widest = max(dtype.itemsize for dtype in (accumulator, *per_element))  # wide values need more registers
        self._epi_n = math.gcd(tile.n, MAX_EPI_N, SWIZZLE_BYTES // size, 2 * SWIZZLE_BYTES // widest)
        self.epi_tiles = tile.m // WGMMA_M * (tile.n // self._epi_n)
        barriers = 4 + 3 * concurrent_tiles * self.epi_tiles
        spare_bytes -= 2 * max(self._vector_bytes, WIDEST_ACCESS) + barriers * MBARRIER_BYTES
        buffer_bytes = WGMMA_M * self._epi_n * size
        self.buffers = min(concurrent_tiles * self.epi_tiles, spare_bytes // buffer_bytes)
        self.unused_bytes = min(spare_bytes - self.buffers * buffer_bytes, 4096) // 1024 * 1024

    @property
    def instructions(self) -> float:
        """Estimates the instructions for each element, beyond those of a GEMM with no epilogue."""
        loading = sum(LOAD_INSTRUCTIONS.get(load.name, 1) for load in self.loads)
        return self._problem.epilogue.formula.cost + loading + (0 if self.tma_result else 16 / self._store_vector)

    def config(self) -> str:
        return constants_struct(
            "EpilogueConfig",
            TILE_M=self._tile.m,
            TILE_N=self._tile.n,
            WARPGROUPS_PER_TILE=CONSUMERS // self._concurrent_tiles,
            CONCURRENT_TILES=self._concurrent_tiles,
            EPI_N=self._epi_n,
            BUFFERS=self.buffers,
            VECTOR_BYTES=max(self._vector_bytes, WIDEST_ACCESS),
            HAS_VECTORS=self._vector_bytes > 0,
            TMA_LOAD=self.tma_input is not None,
            TMA_STORE=self.tma_result is not None,
            STORE_VEC=self._store_vector,
            STORE_DOWN=not self._problem.e.is_row_major,
            UNROLL=self._problem.epilogue.formula.cost + 2 * len(self.loads) <= MAX_UNROLLED_COST,
        )

    def maps(self) -> Struct:
        return {"result": self._mapped(self.tma_result), "aux": self._mapped(self.tma_input)}

    def _mapped(self, x: Matrix | None) -> Struct:
        if x is None:
            return {"map": UNUSED_MAP, "batch_coords": {"strides": [0] * len(self._problem.e.batches)}}
        return {"map": tiled_map(x, (self._epi_n, WGMMA_M)), "batch_coords": batch_coords(x)}

    def _load(self, x: Matrix | Scalar, value_bytes: int) -> AuxLoad:
        if isinstance(x, Scalar):
            return AuxLoad("SCALAR")
        is_row = not any(x.row_strides)
        if is_row or x.strides[-1] == 0:
            load = AuxLoad("ROW_BROADCAST" if is_row else "COL_BROADCAST", self._vector_bytes)
            self._vector_bytes += value_bytes * round_up(self._tile.n if is_row else self._tile.m, LANES)
            return load
        if not self.tma_input and x.dtype.itemsize == self._problem.e.dtype.itemsize and not tma_unsupported_reason(x):
            self.tma_input = x
            return AuxLoad("TMA")
        return AuxLoad("PAIRS" if x.has_aligned_rows(2) and x.columns % 2 == 0 else "ELEMENTS")

"""Configures `TmaEpilogue` of kernels/tile/tma_epilogue.h, within the shared memory that the stages leave."""

import functools
import math

from ckcupy.ops.gemm.epilogue import AuxLoad
from ckcupy.ops.gemm.instructions.nvidia import WGMMA_M
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import Tile
from ckcupy.ops.gemm.tensor_maps import SWIZZLE_BYTES, batch_coords, tiled_map, tma_unsupported_reason
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.parameters import UNUSED_MAP, Struct
from ckcupy.runtime.program import constants_struct
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, round_up

CONSUMERS, LANES, MBARRIER_BYTES = 2, 32, 8
MAX_EPI_N = 64
MAX_UNROLLED_COST = 64  # a longer formula is compiled once, and not for each epilogue tile
LOAD_INSTRUCTIONS = {"PAIRS": 4, "ELEMENTS": 12}  # for each element; the other kinds of load take 1


class EpilogueAccess:
    """How one problem's result is stored and its formula's inputs are loaded, whatever the tile.

    Attributes:
        kinds: The name of each input's `AuxLoad`.
        tma_result, tma_input: The result and the one input that TMA moves, or None if it does not.
        store_vector: The elements that a lane stores at once, if TMA does not store the result.
        most_columns: The width of the widest epilogue tile.
    """

    def __init__(self, problem: GemmProblem) -> None:
        self.problem, e, (accumulator, *values) = problem, problem.e, problem.epilogue.formula.inputs
        size = e.dtype.itemsize
        # TMA stores whole 16-byte chunks, and would write past a row that ends inside one.
        self.store_vector = math.gcd(e.vector_width(WIDEST_ACCESS // size), e.columns)
        self.tma_result = e if self.store_vector * size == WIDEST_ACCESS and not tma_unsupported_reason(e) else None
        self.tma_input: Matrix | None = None
        self.kinds = list(map(self._kind, problem.epilogue_inputs))
        per_element = [x for x, kind in zip(values, self.kinds, strict=True) if kind != "SCALAR"]
        widest = max([dtype.itemsize for dtype in (accumulator, *per_element)])  # wide values need more registers
        self.most_columns = math.gcd(MAX_EPI_N, SWIZZLE_BYTES // size, 2 * SWIZZLE_BYTES // widest)

    @property
    def instructions(self) -> float:
        """Estimates the instructions for each element that the formula and its inputs take."""
        return self.problem.epilogue.formula.cost + sum(LOAD_INSTRUCTIONS.get(kind, 1) for kind in self.kinds)

    def _kind(self, x: Matrix | Scalar) -> str:
        if isinstance(x, Scalar):
            return "SCALAR"
        if not any(x.row_strides):
            return "ROW_BROADCAST"
        if x.strides[-1] == 0:
            return "COL_BROADCAST"
        if not self.tma_input and x.dtype.itemsize == self.problem.e.dtype.itemsize and not tma_unsupported_reason(x):
            self.tma_input = x
            return "TMA"
        return "PAIRS" if x.has_aligned_rows(2) and x.columns % 2 == 0 else "ELEMENTS"


epilogue_access = functools.lru_cache(32)(EpilogueAccess)


class TmaEpilogue:
    """The shared memory of one problem's epilogue, for one tile.

    Attributes:
        loads: How each of the formula's inputs is loaded.
        buffers: The number of epilogue tiles that shared memory holds.
        unused_bytes: The shared memory that is left over, for the next kernel's blocks.
    """

    def __init__(self, problem: GemmProblem, tile: Tile, concurrent_tiles: int, spare_bytes: int) -> None:
        self._problem, self._tile, self._concurrent_tiles = problem, tile, concurrent_tiles
        self._access, self._vector_bytes = epilogue_access(problem), 0
        self.loads = list(map(self._load, self._access.kinds, problem.epilogue.formula.inputs[1:]))
        self._epi_n = math.gcd(tile.n, self._access.most_columns)
        epi_tiles = concurrent_tiles * tile.m // WGMMA_M * (tile.n // self._epi_n)
        spare_bytes -= 2 * max(self._vector_bytes, WIDEST_ACCESS) + (4 + 3 * epi_tiles) * MBARRIER_BYTES
        buffer_bytes = WGMMA_M * self._epi_n * problem.e.dtype.itemsize
        self.buffers = min(epi_tiles, spare_bytes // buffer_bytes)
        self.unused_bytes = min(spare_bytes - self.buffers * buffer_bytes, 4096) // 1024 * 1024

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
            TMA_LOAD=self._access.tma_input is not None,
            TMA_STORE=self._access.tma_result is not None,
            STORE_VEC=self._access.store_vector,
            STORE_DOWN=not self._problem.e.is_row_major,
            UNROLL=self._problem.epilogue.formula.cost + 2 * len(self.loads) <= MAX_UNROLLED_COST,
        )

    def maps(self) -> Struct:
        return {"result": self._mapped(self._access.tma_result), "aux": self._mapped(self._access.tma_input)}

    def _mapped(self, x: Matrix | None) -> Struct:
        if x is None:
            return {"map": UNUSED_MAP, "batch_coords": {"strides": [0] * len(self._problem.e.batches)}}
        return {"map": tiled_map(x, (self._epi_n, WGMMA_M)), "batch_coords": batch_coords(x)}

    def _load(self, kind: str, value: DType) -> AuxLoad:
        """Returns an input's load, and makes room for it if it is a broadcast."""
        if not kind.endswith("BROADCAST"):
            return AuxLoad(kind)
        load = AuxLoad(kind, self._vector_bytes)
        self._vector_bytes += value.itemsize * round_up(
            self._tile.n if kind == "ROW_BROADCAST" else self._tile.m, LANES
        )
        return load

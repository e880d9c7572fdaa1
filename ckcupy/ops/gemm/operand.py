"""A GEMM's A or B, and how each main loop loads it. A subclass that is gathered overrides the loaders."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.ops.gemm.tensor_maps import SWIZZLE_BYTES, batch_coords, tiled_map, tma_unsupported_reason
from ckcupy.runtime.chips import LINE_BYTES
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import record
from ckcupy.runtime.tensor_map import TensorMap
from ckcupy.runtime.tensors import WIDEST_ACCESS, round_up

MAX_TILE_SIDE = 256
MAX_ROW_BYTES = 2**30 // MAX_TILE_SIDE  # between rows, if offsets within a tile are to have 31 bits
CHANNEL_PERIOD = 512  # bytes; AMD's guides warn of strides that are a multiple of this
SWIZZLE_ROWS = 8


class LoadConfig(NamedTuple):
    """How a block's threads load one operand's tiles."""

    tile: str  # the C++ type of the tile in shared memory
    threads: int
    rows: int
    vector: int  # the elements that one load moves
    skips_rows: bool = False  # whether rows past the operand's edge are left out, where they would be repeated


class Multicast(NamedTuple):
    """The parameters of `Multicast` in kernels/arch/hopper.h."""

    blocks: int
    apart: int
    cluster: int


class SwizzledTile(NamedTuple):
    """The tile into which TMA loads an operand: `SwizzledTile` in kernels/tile/tma_loader.h."""

    operand: "Operand"
    rows: int
    k: int
    multicast: Multicast
    is_filled: bool = False  # whether rows past the operand's edge must hold zeros

    @property
    def panel_rows(self) -> int:
        return math.gcd(self.rows, SWIZZLE_BYTES // self.operand.dtype.itemsize, self.operand.panel_period)

    @property
    def definition(self) -> str:
        sizes = self.rows, self.k, self.operand.is_row_major, self.panel_rows
        return template("SwizzledTile", self.operand.dtype, *sizes, template("Multicast", *self.multicast))

    def maps(self, make_map: Callable[[tuple[int, int]], TensorMap] | None = None, rows: int | None = None) -> Struct:
        """Returns its `OperandMaps`. By default they are tiled maps of the operand, for its own number of rows."""
        make_map = make_map or functools.partial(tiled_map, self.operand.in_memory_order)
        tiles, rest = divmod((rows or self.operand.rows) - 1, self.rows)
        blocks, rest = self.multicast.blocks, self.rows - 1 if self.is_filled else rest
        if self.operand.is_row_major:
            edge_rows = round_up(rest + 1, SWIZZLE_ROWS * blocks if blocks > 1 else 1)
            whole, edge = ((self.k, count // blocks) for count in (self.rows if tiles else edge_rows, edge_rows))
        else:
            edge_rows = round_up(rest + 1, self.panel_rows)
            whole = edge = self.panel_rows, self.k // blocks
        return {"whole": make_map(whole), "edge": make_map(edge), "edge_row": tiles * self.rows, "edge_rows": edge_rows}


@record
class Operand(Matrix):
    """A strided matrix whose columns run along K."""

    can_multicast = True

    @property
    def k(self) -> int:
        return self.columns

    @property
    def panel_period(self) -> int:
        """Returns a number of rows that each of TMA's panels must divide, or 0 if a panel may span any rows."""
        return 0

    def needs_tma_reason(self) -> str | None:
        """Returns why only TMA can load the operand, or None if ordinary loads can too."""
        return None

    def load_width(self, chunk: int) -> int:
        """Returns the most elements of a 16-byte chunk that a thread can load at once.

        A line may end inside a load only if it runs along K, or lies in the workspace, where lines are padded.
        """
        lines, may_end_anywhere = self.in_memory_order, self.is_row_major or self.is_in_workspace
        return math.gcd(lines.vector_width(chunk), 0 if may_end_anywhere else lines.columns) if self._is_near else 1

    @property
    def is_scattered(self) -> bool:
        """Tells whether the elements that neighbouring lanes load lie in different cache lines."""
        lines = self.in_memory_order
        return abs(lines.strides[-1]) * self.dtype.itemsize >= LINE_BYTES

    def loader(self, config: LoadConfig) -> Part:
        sizes = config.threads, config.vector, self._is_near, len(self.batches), config.skips_rows
        definition = template("DenseLoader", self.dtype, config.tile, *sizes)
        return Part(definition, self._loader_fields(config.vector), "tile/dense_loader.h")

    def fits_buffer_loads(self, rows: int, k: int) -> bool:
        """Returns whether AMD's buffer loads can bring its tiles of that shape, in whole chunks of 16 bytes."""
        chunk, pitch = WIDEST_ACCESS // self.dtype.itemsize, self.in_memory_order.strides[-2] * self.dtype.itemsize
        ends_with_chunk = not self.is_row_major or self.k % chunk == 0
        return self.load_width(chunk) == chunk and ends_with_chunk and pitch < MAX_ROW_BYTES

    def buffer_loader(self, copy: str, k: int) -> Part:
        """Returns the loader that drives one of the copies of kernels/tile/buffer_copy.h, in steps of that K."""
        fields = self._loader_fields(WIDEST_ACCESS // self.dtype.itemsize)
        return Part(template("BufferLoader", copy, len(self.batches)), fields, "tile/buffer_loader.h")

    @property
    def gains_from_stagger(self) -> bool:
        """Returns whether the same K of all its rows lies in the same few memory channels."""
        return self.is_row_major and self.strides[-2] * self.dtype.itemsize % CHANNEL_PERIOD == 0

    def tma_unsupported_reason(self) -> str | None:
        return tma_unsupported_reason(self.in_memory_order)

    def tma_loader(self, tile: SwizzledTile) -> Part:
        fields = {"maps": tile.maps(), "batch_coords": batch_coords(self)}
        return Part(template("TmaLoader", tile.definition, len(self.batches)), fields, "tile/tma_loader.h")

    def _loader_fields(self, vector: int) -> Struct:
        return {
            "data": Address.of(self),
            "batches": {"strides": self.batch_strides[::-1]},
            "row_stride": self.strides[-2],
            "k_stride": self.strides[-1],
            "rows": round_up(self.rows, 1 if self.is_row_major else vector),
            "k_length": self.columns,
        }

    @property
    def _is_near(self) -> bool:
        """Returns whether its lines are contiguous, and any tile spans fewer than 2^31 elements."""
        lines = self.in_memory_order
        return lines.has_aligned_rows(1) and 0 <= lines.strides[-2] < 2**31 // MAX_TILE_SIDE

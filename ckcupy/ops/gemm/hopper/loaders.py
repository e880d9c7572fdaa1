"""How the Hopper kernel loads a factor. Other kinds of factor register their own ways."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ckcupy.ops.gemm.hopper.tma import LINE_BYTES, batch_coord_strides, tiled_map, tma_unsupported_reason
from ckcupy.ops.gemm.mainloop import Loader
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.runtime.launch import Fields
from ckcupy.runtime.program import template
from ckcupy.runtime.tensor_map import TensorMap
from ckcupy.runtime.tensors import round_up

SWIZZLE_ROWS = 8


class Multicast(NamedTuple):
    """As in kernels/arch/hopper.h."""

    blocks: int
    apart: int
    cluster: int


class SwizzledTile(NamedTuple):
    """As in kernels/tile/tma_loader.h."""

    operand: Matrix
    rows: int
    depth: int
    multicast: Multicast

    @property
    def panel_rows(self) -> int:
        return math.gcd(self.rows, LINE_BYTES // self.operand.dtype.itemsize)

    @property
    def definition(self) -> str:
        sizes = self.rows, self.depth, self.operand.is_row_major, self.panel_rows
        return template("SwizzledTile", self.operand.dtype, *sizes, template("Multicast", *self.multicast))

    def maps(self, make_map: Callable[[tuple[int, int]], TensorMap] | None = None, rows: int | None = None) -> Fields:
        """As `OperandMaps`. By default they are the factor's own, for its own count of rows."""
        make_map = make_map or functools.partial(tiled_map, self.operand.in_memory_order)
        tiles, rest = divmod((rows or self.operand.rows) - 1, self.rows)
        shares = self.multicast.blocks
        if self.operand.is_row_major:
            edge_rows = round_up(rest + 1, SWIZZLE_ROWS * shares if shares > 1 else 1)
            boxes = [(self.depth, count // shares) for count in (self.rows if tiles else edge_rows, edge_rows)]
        else:
            edge_rows, boxes = round_up(rest + 1, self.panel_rows), [(self.panel_rows, self.depth // shares)] * 2
        return *map(make_map, boxes), tiles * self.rows, edge_rows


@functools.singledispatch
def unsupported_reason(operand: Matrix) -> str | None:
    """Why it cannot be loaded as it lies."""
    return tma_unsupported_reason(operand.in_memory_order)


@functools.singledispatch
def can_multicast(operand: Matrix) -> bool:
    """Whether several blocks can load it for each other."""
    return True


@functools.singledispatch
def loader(operand: Matrix, tile: SwizzledTile) -> Loader:
    fields = tile.maps(), batch_coord_strides(operand)
    return Loader("tile/tma_loader.h", template("TmaLoader", tile.definition, len(operand.batches)), fields)

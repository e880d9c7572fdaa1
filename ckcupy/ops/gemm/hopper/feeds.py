"""How the Hopper kernel loads a factor. Other kinds of factor register their own ways."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ckcupy.ops.gemm.hopper.maps import LINE_BYTES, layer_strides, map_objection, tiled_map
from ckcupy.ops.gemm.loop import Loader
from ckcupy.ops.gemm.matrix import Matrix
from ckcupy.runtime.launch import Fields
from ckcupy.runtime.program import template
from ckcupy.runtime.tensor_map import TensorMap
from ckcupy.runtime.tensors import round_up

SWIZZLE_ROWS = 8


class Sharers(NamedTuple):
    """As in kernels/arch/hopper.h."""

    blocks: int
    apart: int
    cluster: int


class SwizzledTile(NamedTuple):
    """As in kernels/gemm/hopper/tma_loader.h."""

    factor: Matrix
    rows: int
    depth: int
    sharers: Sharers

    @property
    def panel_rows(self) -> int:
        return math.gcd(self.rows, LINE_BYTES // self.factor.dtype.itemsize)

    @property
    def definition(self) -> str:
        sizes = self.rows, self.depth, self.factor.is_row_major, self.panel_rows
        return template("SwizzledTile", self.factor.dtype, *sizes, template("Sharers", *self.sharers))

    def maps(self, make_map: Callable[[tuple[int, int]], TensorMap] | None = None, rows: int | None = None) -> Fields:
        """As `OperandMaps`. By default they are the factor's own, for its own count of rows."""
        make_map = make_map or functools.partial(tiled_map, self.factor.in_memory_order)
        tiles, rest = divmod((rows or self.factor.rows) - 1, self.rows)
        shares = self.sharers.blocks
        if self.factor.is_row_major:
            edge_rows = round_up(rest + 1, SWIZZLE_ROWS * shares if shares > 1 else 1)
            boxes = [(self.depth, count // shares) for count in (self.rows if tiles else edge_rows, edge_rows)]
        else:
            edge_rows, boxes = round_up(rest + 1, self.panel_rows), [(self.panel_rows, self.depth // shares)] * 2
        return *map(make_map, boxes), tiles * self.rows, edge_rows


@functools.singledispatch
def objection(factor: Matrix) -> str | None:
    """Why it cannot be loaded as it lies."""
    return map_objection(factor.in_memory_order)


@functools.singledispatch
def can_be_shared(factor: Matrix) -> bool:
    """Whether several blocks can load it for each other."""
    return True


@functools.singledispatch
def loader(factor: Matrix, tile: SwizzledTile) -> Loader:
    fields = tile.maps(), layer_strides(factor)
    return Loader("gemm/hopper/tma_loader.h", template("TmaLoader", tile.definition), fields)

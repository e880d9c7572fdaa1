"""Configures kernels/filter/separable.hip."""

import numpy as np

from ckcupy.ops.filter.passes import THREADS, VEC, Pass, Tile
from ckcupy.ops.filter.problem import Correlation
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import I64
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import ceil_div, round_up

HALO_COLUMNS = 16, 32, 64, 128, THREADS
SECTOR_COLUMNS = 8  # divides a tile's columns, so that no sector of the result is shared between two blocks
SUM_BYTES = 32  # of the sums that one thread leaves in shared memory, for each of an instance's `rows`
BLOCKS, PIXEL_BYTES = 4, 192  # a compute unit has registers for so many blocks, if each thread loads so many bytes


@record
class SeparablePass(Pass):
    """Applies two correlations, of which the first runs along the contiguous axis, and the same two of each sibling."""

    @property
    def windows(self) -> tuple[tuple[Correlation, ...], ...]:
        return self.correlations, *self.problem.siblings

    def tiles(self, rows: int) -> list[Tile]:
        sum_bytes = len(self.windows) * self.problem.acc_dtype.itemsize
        most = max(VEC, rows * SUM_BYTES // sum_bytes // VEC * VEC)
        return [
            Tile(halo - self._margin, THREADS // halo * own, THREADS, own, THREADS * own * sum_bytes)
            for own in dict.fromkeys([most, round_up(most // 2, VEC), VEC])
            for halo in HALO_COLUMNS
            if halo > self._margin
        ]

    def tile_cycles(self, tile: Tile) -> float:
        """Counts the loads, and the products down the columns and along the rows."""
        w, h = self.axes[:2]
        products = len(self.windows) * tile.thread_rows * (h.taps + w.taps)
        return tile.threads * ((tile.thread_rows + h.taps - 1) / 16 + products / 128)

    def launch(self, tile: Tile, chip: Chip) -> Launch:
        (w, h), acc_dtype = self.axes[:2], self.problem.acc_dtype
        column_bytes = (tile.thread_rows + h.taps - 1) * acc_dtype.itemsize
        blocks = min(BLOCKS // ceil_div(column_bytes, PIXEL_BYTES), chip.shared_bytes // tile.shared_bytes)
        definitions = {
            "TILE_COLUMNS": tile.columns,
            "ROW_THREADS": (tile.columns + self._margin) // VEC,
            "TAP_ROWS": h.taps,
            "TAP_COLUMNS": w.taps,
            "WINDOWS": len(self.windows),
        }
        fields: Struct = {"lead": blocks * chip.compute_units, "weights": [self._weights(*x) for x in self.windows]}
        return self._launch("separable", tile, blocks, definitions, fields)

    @property
    def _margin(self) -> int:
        """Returns the columns of the halo that are not the tile's own."""
        return round_up(self.axes[0].taps - 1, SECTOR_COLUMNS)

    def _weights(self, along_row: Correlation, down_column: Correlation) -> Struct:
        """Returns a window's `Weights`, in the accumulator's type, so that a product reads them in place.

        Parameters are packed in words of 64 bits, which here run on from the struct's first field into its second.
        """
        weights = np.array([*down_column.host_weights, *along_row.host_weights], self.problem.acc_dtype).tobytes()
        return {"column": np.frombuffer(weights + bytes(-len(weights) % I64.itemsize), I64).tolist()}

"""Configures kernels/filter/separable.hip."""

import numpy as np

from ckcupy.ops.filter.passes import THREADS, VEC, Pass, Tile
from ckcupy.ops.filter.problem import Correlation
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import ceil_div, round_up

HALO_COLUMNS = 16, 32, 64, 128, 256
SECTOR_COLUMNS = 8  # divides a tile's columns, so that no sector of the result is shared between two blocks
COLUMN_BYTES = 32  # of the sums that one thread leaves in shared memory, for each of an instance's `rows`
RESIDENT_THREADS = 1024  # that the compiler leaves registers for, if a thread's column takes at most the next number
FEW_COLUMN_BYTES = 192


@record
class SeparablePass(Pass):
    """Applies two correlations, of which the first runs along the contiguous axis, and the same two of each sibling."""

    @property
    def windows(self) -> tuple[tuple[Correlation, ...], ...]:
        return self.correlations, *self.problem.siblings

    def tiles(self, rows: int) -> list[Tile]:
        sum_bytes = len(self.windows) * self.problem.acc_dtype.itemsize
        most = max(VEC, rows * COLUMN_BYTES // sum_bytes // VEC * VEC)
        return [
            Tile(halo - self._margin, THREADS // halo * own, THREADS, own, THREADS * own * sum_bytes)
            for own in dict.fromkeys([most, round_up(most // 2, VEC), VEC])
            for halo in HALO_COLUMNS
            if self._margin < halo <= THREADS
        ]

    def tile_cycles(self, tile: Tile) -> float:
        """Counts the loads, and the products down the columns and along the rows."""
        w, h = self.axes[:2]
        products = len(self.windows) * tile.thread_rows * (h.taps + w.taps)
        return tile.threads * ((tile.thread_rows + h.taps - 1) / 16 + products / 128)

    def launch(self, tile: Tile, chip: Chip) -> Launch:
        (w, h), acc_dtype = self.axes[:2], self.problem.acc_dtype
        halves = ceil_div((tile.thread_rows + h.taps - 1) * acc_dtype.itemsize, FEW_COLUMN_BYTES)
        blocks = min(RESIDENT_THREADS // halves // THREADS, chip.shared_bytes // tile.shared_bytes)
        definitions = {
            "TILE_COLUMNS": tile.columns,
            "ROW_THREADS": (tile.columns + self._margin) // VEC,
            "TAP_ROWS": h.taps,
            "TAP_COLUMNS": w.taps,
            "WINDOWS": len(self.windows),
        }
        weights = [self._words(*window) for window in self.windows]
        return self._launch(
            "separable", tile, blocks, definitions, {"lead": blocks * chip.compute_units, "weights": weights}
        )

    @property
    def _margin(self) -> int:
        """Returns the columns of the halo that are not the tile's own."""
        return round_up(self.axes[0].taps - 1, SECTOR_COLUMNS)

    def _words(self, along_row: Correlation, down_column: Correlation) -> dict[str, list[int]]:
        """Returns a window's `Weights`. They have the accumulator's type, so a product reads them in place."""
        numbers = np.array([*down_column.host_weights, *along_row.host_weights], self.problem.acc_dtype)
        weights = numbers.tobytes()
        return {"column": np.frombuffer(weights.ljust(round_up(len(weights), 8), b"\0"), np.int64).tolist()}

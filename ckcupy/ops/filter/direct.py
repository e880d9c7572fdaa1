"""Configures kernels/filter/direct.hip."""

import math

from ckcupy.ops.filter.passes import THREADS, VEC, WINDOW, Pass, Tile
from ckcupy.ops.filter.problem import MAX_TAPS_AT_ONCE
from ckcupy.ops.strided import divisors
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F32
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import ceil_div, round_up

SMALL_PLANE, FEW_THREADS = 2**15, 64  # a plane of fewer outputs may take blocks of so few threads
ROW_OVERHEAD = 16  # the pixels that it costs to start a row of the halo, so that wide tiles are preferred
THREAD_CYCLES = 2.5  # that a compute unit spends on each thread's coordinates (H200, planes from 14² to 224²)
# The compiler leaves registers for so many threads of float32 on a compute unit, if no side of a piece exceeds the key.
RESIDENT_THREADS = {5: 1280, 17: 1024, MAX_TAPS_AT_ONCE: 768}


@record
class DirectPass(Pass):
    """Applies one correlation, whose window may be cut into pieces."""

    @cached_property
    def piece(self) -> tuple[int, int]:
        """Returns the columns and the rows of one piece."""
        columns, rows = (ceil_div(each.taps, ceil_div(each.taps, MAX_TAPS_AT_ONCE)) for each in self.axes[:2])
        return columns, rows

    @cached_property
    def pieces(self) -> list[int]:
        """Returns into how many pieces the window is cut along each axis."""
        sides = *self.piece, *[1] * (len(self.axes) - 2)
        return [ceil_div(each.taps, side) for each, side in zip(self.axes, sides, strict=True)]

    def tiles(self, rows: int) -> list[Tile]:
        is_small = math.prod(self._lengths[:2]) < SMALL_PLANE
        return [
            self._tile(threads, 2**power, own)
            for threads in ((THREADS, FEW_THREADS) if is_small else (THREADS,))
            for own in (rows, 1)
            for power in range(threads.bit_length())
        ]

    def tile_cycles(self, tile: Tile) -> float:
        """Counts the pixels that are loaded, those that are read from shared memory, and the products."""
        (taps_across, taps_down), (columns, rows) = self.piece, self._halo(tile.columns, tile.rows)
        reading = tile.threads * (tile.thread_rows + taps_down - 1) * (VEC + taps_across - 1)
        multiplying = tile.columns * tile.rows * taps_across * taps_down
        loading = (columns + ROW_OVERHEAD) * rows / 8 + tile.threads * THREAD_CYCLES
        return math.prod(self.pieces) * (loading + reading / 32 + multiplying / 128)

    def launch(self, tile: Tile, chip: Chip) -> Launch:
        (correlation,), (w, h), (taps_across, taps_down) = self.correlations, self.axes[:2], self.piece
        host_weights = correlation.host_weights
        unit = 1 if host_weights else self.weights.dtype.itemsize
        resident = next(count for side, count in RESIDENT_THREADS.items() if max(self.piece) <= side)
        by_registers = resident * F32.itemsize // self.problem.acc_dtype.itemsize // tile.threads
        blocks = min(by_registers, chip.shared_bytes // tile.shared_bytes)
        fills_with_zeros = bool(h.taps % taps_down or w.taps % taps_across)  # in the last piece
        definitions: dict[str, Definition] = {
            "ROW_THREADS": tile.columns // VEC,
            "TAP_ROWS": taps_down,
            "TAP_COLUMNS": taps_across,
            "HOST_WEIGHTS": len(host_weights),
            "ONE_PIECE": math.prod(self.pieces) == 1,
            "SKIPS_ZEROS": correlation.skips_zeros or fills_with_zeros,
            "Weight": self.weights.dtype,
        }
        fields: Struct = {
            "pieces": divisors(self.pieces),
            "piece_count": math.prod(self.pieces),
            "taps": [each.taps for each in self.axes],
            "weights": 0 if host_weights else Address.of(self.weights),
            "tap_steps": {"strides": [each.tap_stride * unit for each in self.axes]},
            "window_steps": {"strides": [each.axis.strides[WINDOW] * unit for each in self.axes]},
            "host_weights": [*host_weights, 0.0],
            "padding": self.problem.padding,
        }
        return self._launch("direct", tile, blocks, definitions, fields)

    def _tile(self, threads: int, row_threads: int, thread_rows: int) -> Tile:
        shape, (taps_across, taps_down) = (row_threads * VEC, threads // row_threads * thread_rows), self.piece
        values = math.prod(self._halo(*shape)) + taps_down * round_up(taps_across, VEC)
        return Tile(*shape, threads, thread_rows, values * self.problem.acc_dtype.itemsize)

    def _halo(self, columns: int, rows: int) -> tuple[int, int]:
        return columns + round_up(self.piece[0] - 1, VEC), rows + self.piece[1] - 1

"""Assigns a GEMM's tiles, or parts of their K steps, to workers. kernels/tile/scheduler.h carries that out."""

import math
from typing import NamedTuple

from ckcupy.ops.strided import divisor, divisors
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Shape, ceil_div

MAX_COUNT = 2**31 - 1  # of jobs, and of K steps
MAX_WORKSPACE_BYTES = 63 * 10**6
PARTIALS = "partial tiles"  # the name of their part of the workspace
STRATEGIES = "reduction", "atomic"
CACHE_POLICIES = "default", "glc", "slc", "glc_slc"


class Tile(NamedTuple):
    m: int
    n: int
    k: int


class SplitKConfig(NamedTuple):
    """How an instance asks for K to be split. With neither `k_batch` nor `num_sk_blocks`, the cost model chooses."""

    k_batch: int | None = None
    num_sk_blocks: int | None = None
    strategy: str = "reduction"
    cache_policy: str = "glc"


Splitting = SplitKConfig  # its name in the released version's pickles


class StreamKPartition(NamedTuple):
    """The first tiles form `groups`, and the K steps of each group's `tiles` are cut into stream-K `units`."""

    groups: int
    tiles: int
    units: int
    is_atomic: bool
    cache_policy: str


class WorkerLoad(NamedTuple):
    """The K steps, the partial tiles and the whole tiles of one worker."""

    steps: int
    partials: int
    tiles: int


@record
class Schedule:
    """A worker is a block or a cluster. Its jobs are stream-K units and whole tiles."""

    tile: Tile  # of one worker
    acc_dtype: DType
    batches: Shape
    rows: int  # of tiles in one matrix
    columns: int
    group_m: int
    steps: int
    stream_k: StreamKPartition | None = None
    triangle_side: int = 0  # if not 0, the rows and columns stand for the lower triangle of so many rows of tiles

    @property
    def tiles(self) -> int:
        return math.prod(self.batches) * self.rows * self.columns

    @property
    def split_tiles(self) -> int:
        return self.stream_k.groups * self.stream_k.tiles if self.stream_k else 0

    @property
    def sk_units(self) -> int:
        return self.stream_k.groups * self.stream_k.units if self.stream_k else 0

    @property
    def jobs(self) -> int:
        return self.sk_units + self.tiles - self.split_tiles

    @property
    def partials(self) -> int:
        """Returns the number of partial tiles for which the workspace has room."""
        if not self.stream_k or self.stream_k.is_atomic:
            return self.split_tiles
        return self.split_tiles + self.sk_units - self.stream_k.groups

    @property
    def workspace_bytes(self) -> int:
        return self.partials * self._partial_bytes

    @property
    def _partial_bytes(self) -> int:
        return self.tile.m * self.tile.n * self.acc_dtype.itemsize

    @property
    def _max_partials(self) -> int:
        return MAX_WORKSPACE_BYTES // self._partial_bytes

    def split(self, config: SplitKConfig, workers: int) -> list["Schedule"]:
        """Returns the schedules that meet the request. Stream-K splits the tiles that would leave workers idle."""

        def partitioned(groups: int, tiles: int, units: int) -> "Schedule":
            units = min(units, tiles * self.steps)
            stream_k = StreamKPartition(groups, tiles, units, config.strategy == "atomic", config.cache_policy)
            return replace(self, stream_k=stream_k) if groups and units > 1 else self

        rest = self.tiles % workers
        if config.k_batch is not None:
            fitting_tiles = max(1, self._max_partials // min(config.k_batch, self.steps or 1))
            return [partitioned(min(self.tiles, fitting_tiles), 1, config.k_batch)]
        if config.num_sk_blocks is not None:
            return [partitioned(1, rest or min(self.tiles, workers), config.num_sk_blocks)]
        most = workers // max(rest, 1)
        ways = [(rest, 1, units) for units in {most, most // 2, most // 4, most // 8, 2} if 2 <= units <= most]
        ways += [(1, rest, workers)] if rest and workers % rest else []
        ways += [(self.tiles, 1, units) for units in (2, 3, 4) if workers < 2 * self.tiles < 4 * workers]
        return [x for x in (partitioned(*way) for way in ways) if not x.unsupported_reason()] or [self]

    def busiest(self, workers: int) -> WorkerLoad:
        units, stream_k = ceil_div(self.sk_units, workers), self.stream_k
        tiles = ceil_div(self.jobs, workers) - units
        if not stream_k:
            return WorkerLoad(tiles * self.steps, 0, tiles)
        steps = ceil_div(stream_k.tiles * self.steps, stream_k.units)
        partials = 1 if stream_k.tiles == 1 else 1 + ceil_div(stream_k.tiles, stream_k.units)
        return WorkerLoad(units * steps + tiles * self.steps, units * partials, tiles)

    def unsupported_reason(self) -> str | None:
        if max(self.jobs, self.tiles, self.steps * (self.stream_k.tiles if self.stream_k else 1)) > MAX_COUNT:
            return f"it has {self.tiles} tiles of {self.steps} steps, which is too many to count in 31 bits"
        if self.partials > self._max_partials:
            return f"it has {self.partials} partial tiles, and 64 MB hold {self._max_partials}; split it into fewer"
        return None

    def scheduler(self) -> Part:
        header, stream_k, order = "tile/scheduler.h", self.stream_k, self._tile_order()
        if not stream_k:
            return Part(template("DataParallel", order.definition), order.fields, header)
        short_unit, long_units = divmod(stream_k.tiles * self.steps, stream_k.units)
        partition: Struct = {
            "group_tiles": divisor(stream_k.tiles),
            "group_units": divisor(stream_k.units),
            "tile_steps": divisor(self.steps),
            "short_unit": divisor(short_unit),
            "long_unit": divisor(short_unit + 1),
            "long_units": long_units,
            "tiles": self.split_tiles,
            "sk_units": self.sk_units,
        }
        options = stream_k.is_atomic, f"CachePolicy::{stream_k.cache_policy.upper()}"
        definition = template("StreamK", order.definition, self.acc_dtype, self.tile.m, self.tile.n, *options)
        return Part(definition, {"order": order.fields, "stream_k": partition, "workspace": Address(PARTIALS)}, header)

    def _tile_order(self) -> Part:
        whole_groups, last_group_m = divmod(self.rows, self.group_m)
        rectangle: Struct = {
            "batches": divisors(self.batches[::-1]),
            "matrix_tiles": divisor(self.rows * self.columns),
            "group_m_tiles": divisor(self.group_m * self.columns),
            "group_m": divisor(self.group_m),
            "last_group_m": divisor(last_group_m),
            "tiles": self.tiles,
            "steps": self.steps,
            "whole_groups": whole_groups,
        }
        if not self.triangle_side:
            return Part(template("TileOrder", len(self.batches)), rectangle)
        return Part(template("TriangleOrder", len(self.batches)), {"rectangle": rectangle, "side": self.triangle_side})

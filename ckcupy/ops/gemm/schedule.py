"""Who computes what: whole tiles, or shares of their K steps. kernels/gemm/scheduler.h is the other side."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ckcupy.ops.gemm.repack import PARTS_SLOT
from ckcupy.ops.strided import divisors
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.launch import Address, Fields
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import Shape, Tensor, ceil_div

MAX_COUNT = 2**31 - 1  # of jobs, and of K steps
MAX_WORKSPACE_BYTES = 63 * 10**6
STRATEGIES = "reduction", "atomic"
CACHE_POLICIES = "default", "glc", "slc", "glc_slc"


class Tile(NamedTuple):
    m: int
    n: int
    k: int


class Splitting(NamedTuple):
    """A tuning's wishes. With neither `k_batch` nor `num_sk_blocks`, the cost model chooses the split."""

    k_batch: int | None = None
    num_sk_blocks: int | None = None
    strategy: str = "reduction"
    cache_policy: str = "glc"


class Streams(NamedTuple):
    """The first tiles form `groups`, and the steps of each group's `tiles` are cut into `shares`."""

    groups: int
    tiles: int
    shares: int
    is_atomic: bool
    cache_policy: str

    @property
    def parts(self) -> int:
        """That the workspace has room for."""
        return self.groups * (self.tiles if self.is_atomic else self.tiles + self.shares - 1)


class Load(NamedTuple):
    """What the busiest worker does."""

    steps: int
    parts: int
    tiles: int


@dataclass(frozen=True)
class Schedule:
    tile: Tile  # that a worker takes
    sums: DType
    batches: Shape
    rows: int  # of tiles in a matrix
    columns: int
    band: int
    steps: int
    streams: Streams | None = None

    @property
    def tiles(self) -> int:
        return math.prod(self.batches) * self.rows * self.columns

    @property
    def streamed_tiles(self) -> int:
        return self.streams.groups * self.streams.tiles if self.streams else 0

    @property
    def shares(self) -> int:
        return self.streams.groups * self.streams.shares if self.streams else 0

    @property
    def jobs(self) -> int:
        return self.shares + self.tiles - self.streamed_tiles

    @property
    def workspace(self) -> Tensor:
        return Tensor.packed("the workspace", PARTS_SLOT, self.sums, (self._parts, self.tile.m, self.tile.n))

    @property
    def _parts(self) -> int:
        return self.streams.parts if self.streams else 0

    @property
    def _room(self) -> int:
        """The most parts that the workspace may hold."""
        return MAX_WORKSPACE_BYTES // (self.tile.m * self.tile.n * self.sums.itemsize)

    def split(self, wishes: Splitting, workers: int) -> list["Schedule"]:
        """The ways to meet the wishes. Stream-K shares out the tiles that would leave workers idle."""

        def streamed(groups: int, tiles: int, shares: int) -> "Schedule":
            shares = min(shares, tiles * self.steps)
            streams = Streams(groups, tiles, shares, wishes.strategy == "atomic", wishes.cache_policy)
            return replace(self, streams=streams) if groups and shares > 1 else self

        rest = self.tiles % workers
        if wishes.k_batch is not None:
            return [
                streamed(min(self.tiles, max(1, self._room // min(wishes.k_batch, self.steps or 1))), 1, wishes.k_batch)
            ]
        if wishes.num_sk_blocks is not None:
            return [streamed(1, rest or min(self.tiles, workers), wishes.num_sk_blocks)]
        most = workers // max(rest, 1)
        ways = [(rest, 1, shares) for shares in {most, most // 2, most // 4, most // 8, 2} if 2 <= shares <= most]
        ways += [(1, rest, workers)] if rest and workers % rest else []
        ways += [(self.tiles, 1, shares) for shares in (2, 3, 4) if workers < 2 * self.tiles < 4 * workers]
        return [x for x in (streamed(*way) for way in ways) if not x.objection()] or [self]

    def busiest(self, workers: int) -> Load:
        share_rounds, streams = ceil_div(self.shares, workers), self.streams
        tiles = ceil_div(self.jobs, workers) - share_rounds
        if not streams:
            return Load(tiles * self.steps, 0, tiles)
        steps = ceil_div(streams.tiles * self.steps, streams.shares)
        parts = 1 if streams.tiles == 1 else 1 + ceil_div(streams.tiles, streams.shares)
        return Load(share_rounds * steps + tiles * self.steps, share_rounds * parts, tiles)

    def objection(self) -> str | None:
        if max(self.jobs, self.tiles, self.steps * (self.streams.tiles if self.streams else 1)) > MAX_COUNT:
            return f"it has {self.tiles} tiles of {self.steps} steps, which is too many to count in 31 bits"
        if self._parts > self._room:
            return f"it has {self._parts} partial tiles, and 64 MB hold {self._room}; split it into fewer"
        return None

    def definition(self) -> str:
        if not self.streams:
            return "DataParallel"
        policy = f"CachePolicy::{self.streams.cache_policy.upper()}"
        return template("StreamK", self.sums, self.tile.m, self.tile.n, self.streams.is_atomic, policy)

    def fields(self) -> Fields:
        whole_bands, last_band = divmod(self.rows, self.band)
        lengths = self.rows * self.columns, self.band * self.columns, self.band, last_band
        order = divisors(self.batches[::-1]), divisors(lengths), self.tiles, self.steps, whole_bands
        if not (streams := self.streams):
            return order
        short, long_shares = divmod(streams.tiles * self.steps, streams.shares)
        counts = divisors([streams.tiles, streams.shares, self.steps, short, short + 1])
        return (
            order,
            counts,
            long_shares,
            self.streamed_tiles,
            self.shares,
            Address(PARTS_SLOT),
        )

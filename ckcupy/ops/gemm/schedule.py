"""Who computes what: whole tiles, or shares of their K steps. kernels/tile/scheduler.h is the other side."""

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


class SplitKConfig(NamedTuple):
    """A tuning's wishes. With neither `k_batch` nor `num_sk_blocks`, the cost model chooses the split."""

    k_batch: int | None = None
    num_sk_blocks: int | None = None
    strategy: str = "reduction"
    cache_policy: str = "glc"


class StreamKPartition(NamedTuple):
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


class WorkerLoad(NamedTuple):
    """What the busiest worker does."""

    steps: int
    parts: int
    tiles: int


@dataclass(frozen=True)
class Schedule:
    tile: Tile  # that a worker takes
    acc_dtype: DType
    batches: Shape
    rows: int  # of tiles in a matrix
    columns: int
    group_m: int
    steps: int
    stream_k: StreamKPartition | None = None

    @property
    def tiles(self) -> int:
        return math.prod(self.batches) * self.rows * self.columns

    @property
    def streamed_tiles(self) -> int:
        return self.stream_k.groups * self.stream_k.tiles if self.stream_k else 0

    @property
    def shares(self) -> int:
        return self.stream_k.groups * self.stream_k.shares if self.stream_k else 0

    @property
    def jobs(self) -> int:
        return self.shares + self.tiles - self.streamed_tiles

    @property
    def workspace(self) -> Tensor:
        return Tensor.packed("the workspace", PARTS_SLOT, self.acc_dtype, (self._parts, self.tile.m, self.tile.n))

    @property
    def _parts(self) -> int:
        return self.stream_k.parts if self.stream_k else 0

    @property
    def _room(self) -> int:
        """The most parts that the workspace may hold."""
        return MAX_WORKSPACE_BYTES // (self.tile.m * self.tile.n * self.acc_dtype.itemsize)

    def split(self, config: SplitKConfig, workers: int) -> list["Schedule"]:
        """The ways to meet the wishes. Stream-K shares out the tiles that would leave workers idle."""

        def streamed(groups: int, tiles: int, shares: int) -> "Schedule":
            shares = min(shares, tiles * self.steps)
            stream_k = StreamKPartition(groups, tiles, shares, config.strategy == "atomic", config.cache_policy)
            return replace(self, stream_k=stream_k) if groups and shares > 1 else self

        rest = self.tiles % workers
        if config.k_batch is not None:
            return [
                streamed(min(self.tiles, max(1, self._room // min(config.k_batch, self.steps or 1))), 1, config.k_batch)
            ]
        if config.num_sk_blocks is not None:
            return [streamed(1, rest or min(self.tiles, workers), config.num_sk_blocks)]
        most = workers // max(rest, 1)
        ways = [(rest, 1, shares) for shares in {most, most // 2, most // 4, most // 8, 2} if 2 <= shares <= most]
        ways += [(1, rest, workers)] if rest and workers % rest else []
        ways += [(self.tiles, 1, shares) for shares in (2, 3, 4) if workers < 2 * self.tiles < 4 * workers]
        return [x for x in (streamed(*decomposition) for decomposition in ways) if not x.unsupported_reason()] or [self]

    def busiest(self, workers: int) -> WorkerLoad:
        share_rounds, stream_k = ceil_div(self.shares, workers), self.stream_k
        tiles = ceil_div(self.jobs, workers) - share_rounds
        if not stream_k:
            return WorkerLoad(tiles * self.steps, 0, tiles)
        steps = ceil_div(stream_k.tiles * self.steps, stream_k.shares)
        parts = 1 if stream_k.tiles == 1 else 1 + ceil_div(stream_k.tiles, stream_k.shares)
        return WorkerLoad(share_rounds * steps + tiles * self.steps, share_rounds * parts, tiles)

    def unsupported_reason(self) -> str | None:
        if max(self.jobs, self.tiles, self.steps * (self.stream_k.tiles if self.stream_k else 1)) > MAX_COUNT:
            return f"it has {self.tiles} tiles of {self.steps} steps, which is too many to count in 31 bits"
        if self._parts > self._room:
            return f"it has {self._parts} partial tiles, and 64 MB hold {self._room}; split it into fewer"
        return None

    def definition(self) -> str:
        if not self.stream_k:
            return template("DataParallel", len(self.batches))
        policy = f"CachePolicy::{self.stream_k.cache_policy.upper()}"
        return template(
            "StreamK", len(self.batches), self.acc_dtype, self.tile.m, self.tile.n, self.stream_k.is_atomic, policy
        )

    def fields(self) -> Fields:
        whole_groups, last_group_m = divmod(self.rows, self.group_m)
        lengths = self.rows * self.columns, self.group_m * self.columns, self.group_m, last_group_m
        order = divisors(self.batches[::-1]), divisors(lengths), self.tiles, self.steps, whole_groups
        if not (stream_k := self.stream_k):
            return order
        short, long_shares = divmod(stream_k.tiles * self.steps, stream_k.shares)
        counts = divisors([stream_k.tiles, stream_k.shares, self.steps, short, short + 1])
        return (
            order,
            counts,
            long_shares,
            self.streamed_tiles,
            self.shares,
            Address(PARTS_SLOT),
        )

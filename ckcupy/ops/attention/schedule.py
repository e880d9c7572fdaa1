"""Cuts attention into jobs, and says in which order they run. kernels/attention/job.h carries that out."""

import statistics

from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.gemm.schedule import MAX_WORKSPACE_BYTES, Schedule, Tile
from ckcupy.runtime.dtypes import F32
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.records import cached_property, record
from ckcupy.runtime.tensors import ceil_div

L2_BYTES = 2**25  # that the keys and values of the heads which run together may fill
SAMPLED_TILES = 4  # from which the mean length of a job is estimated
UNEVEN = 1.5  # the ratio of the longest of those jobs to the shortest, from which their order matters
MAX_SPLITS = 256


@record
class Jobs:
    """A job is one tile of a key head's rows, with one of the `splits` parts of the keys that those rows see."""

    problem: AttentionProblem
    tile: tuple[int, int]  # rows and keys
    splits: int = 1

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.problem.rows, self.tile[0])

    @property
    def count(self) -> int:
        return self.problem.head_count * self.row_tiles * self.splits

    @cached_property
    def sampled_steps(self) -> list[int]:
        """Returns the number of tiles of keys in a few jobs that are spread evenly over the queries."""
        problem, queries = self.problem, self.tile[0] / self.problem.group
        tiles = (self.row_tiles * (2 * i + 1) // (2 * SAMPLED_TILES) for i in range(SAMPLED_TILES))
        keys = (int(problem.keys_seen(tile * queries, (tile + 1) * queries - 1)) for tile in tiles)
        return [max(1, ceil_div(count, self.tile[1] * self.splits)) for count in keys]

    def busiest(self, workers: int) -> tuple[int, float]:
        """Returns the jobs and the steps of the busiest worker. Jobs of unequal length come longest first."""
        rounds = ceil_div(self.count, workers)
        mean = statistics.fmean(self.sampled_steps)
        most = max(self.sampled_steps)
        return rounds, max(most, (self.count - 1) // workers * mean + min(self.sampled_steps))

    @property
    def workspace_bytes(self) -> int:
        """Returns the room for each split's means, maximum and sum."""
        problem = self.problem
        return (
            (self.splits > 1)
            * self.splits
            * problem.head_count
            * problem.rows
            * (problem.value_size + 2)
            * F32.itemsize
        )

    def ways_to_split(self, workers: int) -> list["Jobs"]:
        """Returns these jobs as they are and, if they would leave workers idle, split to fill one round or a few."""
        rounds = (1, 2, 3, 4) if self.count < workers else ()
        counts = sorted({1, *(min(x * workers // self.count, max(self.sampled_steps), MAX_SPLITS) for x in rounds)})
        ways = (Jobs(self.problem, self.tile, splits) for splits in counts)
        return [jobs for jobs in ways if jobs.workspace_bytes <= MAX_WORKSPACE_BYTES]

    def order(self) -> Struct:
        """Returns their `TileOrder`."""
        grid = (self.splits,), self.problem.head_count, self.row_tiles, self._heads_together or 1
        return Schedule(Tile(*self.tile, 1), F32, *grid, steps=1).scheduler().fields

    @property
    def section(self) -> int:
        return self._heads_together * self.row_tiles if self._heads_together and self.splits == 1 else self.count

    @cached_property
    def _heads_together(self) -> int | None:
        """Returns how many heads fit in L2, and run their longest jobs first; or None if all jobs are about as long."""
        problem = self.problem
        if max(self.sampled_steps) <= UNEVEN * min(self.sampled_steps):
            return None
        head_bytes = problem.keys * (problem.head_size + problem.value_size) * problem.dtype.itemsize
        return ceil_div(problem.head_count, ceil_div(problem.head_count, max(1, L2_BYTES // head_bytes)))

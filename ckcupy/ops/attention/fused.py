"""What the two fused kernels have in common: an estimate of their time, and the choice of how to split the keys."""

from abc import ABC, abstractmethod

from ckcupy.ops.attention.parameters import Partials, merging_launch
from ckcupy.ops.attention.problem import MAX_HEAD_SIZE, AttentionProblem
from ckcupy.ops.attention.schedule import Jobs
from ckcupy.ops.costs import soft_maximum
from ckcupy.ops.gemm.operand import Operand
from ckcupy.ops.gemm.schedule import MAX_COUNT, MAX_WORKSPACE_BYTES
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.strided import MAX_GRID_THREADS
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.tensors import Tensor

JOB_CYCLES, MERGE_CYCLES = 1500, 3000  # to start and to finish a job; to launch the merging kernel
SOFTMAX_INSTRUCTIONS, LOAD_INSTRUCTIONS = 8, 4  # for each score; added for each operand that it loads
ISSUE_RATE = 128  # the instructions of a unit's lanes in one cycle
MEMORY_BYTES_PER_CYCLE = 19  # for each unit
MAX_AMD_BLOCKS = MAX_GRID_THREADS // 512


class FusedKernel(ABC):
    """One problem on one kernel, with one set of tuning parameters."""

    def __init__(self, problem: AttentionProblem, chip: Chip, tile: tuple[int, int], splits: int | None) -> None:
        self.problem, self.chip, self.tile, self._splits = problem, chip, tile, splits
        self.k, self.v = _along_keys(problem.k), _along_keys(problem.v)

    @property
    @abstractmethod
    def occupancy(self) -> int:
        """Returns the number of blocks that a compute unit runs at once."""

    @abstractmethod
    def _step_cycles(self) -> tuple[float, float]:
        """Returns the time for which a tile of keys occupies a unit, and the time that it takes a block on its own."""

    @abstractmethod
    def _own_unsupported_reason(self) -> str | None: ...

    @abstractmethod
    def _launch(self, jobs: Jobs) -> Launch: ...

    def unsupported_reason(self) -> str | None:
        if not self.problem.is_fusable:
            return f"it sums in float32, and takes head sizes from 1 to {MAX_HEAD_SIZE}"
        if reason := self._own_unsupported_reason():
            return reason
        jobs = Jobs(self.problem, self.tile, self._splits or 1)
        if jobs.workspace_bytes > MAX_WORKSPACE_BYTES or jobs.count > (
            MAX_AMD_BLOCKS if self.chip.is_amd else MAX_COUNT
        ):
            return f"it would have {jobs.count} jobs, and {jobs.workspace_bytes} bytes of partial results"
        return None

    def jobs(self) -> Jobs:
        whole = Jobs(self.problem, self.tile, self._splits or 1)
        return whole if self._splits else min(whole.ways_to_split(self._workers), key=self._cycles)

    def estimate(self) -> float:
        return self._cycles(self.jobs())

    def notes(self) -> list[str]:
        splits = self.jobs().splits
        return [f"the keys are split into {splits} parts, which a second kernel merges"] if splits > 1 else []

    def build(self, plan: PlanBuilder) -> None:
        plan.launch(self._launch(jobs := self.jobs()))
        if jobs.splits > 1:
            plan.reserve(*Partials.of(jobs))
            plan.launch(merging_launch(jobs))

    @property
    def _workers(self) -> int:
        return self.chip.compute_units * self.occupancy

    @property
    def _softmax_cycles(self) -> float:
        score, instructions = self.problem.score, SOFTMAX_INSTRUCTIONS
        if score:
            loaded = [x for x in score.operands if isinstance(x, Tensor) and x.strides[-1]]
            instructions += score.fused.cost + LOAD_INSTRUCTIONS * len(loaded)
        return self.tile[0] * self.tile[1] * instructions / ISSUE_RATE

    def _cycles(self, jobs: Jobs) -> float:
        (rounds, steps), (occupied, alone) = jobs.busiest(self._workers), self._step_cycles()
        sharing = min(self.occupancy, jobs.count / self.chip.compute_units)
        computing = steps * max(alone, sharing * occupied) + rounds * JOB_CYCLES
        moved = sum(x.distinct_bytes for x in (self.problem.q, self.k, self.v, self.problem.result))
        memory = (moved + 2 * jobs.workspace_bytes) / self.chip.compute_units / MEMORY_BYTES_PER_CYCLE
        return soft_maximum(computing, memory) + (MERGE_CYCLES if jobs.splits > 1 else 0)


def _along_keys(x: Tensor) -> Operand:
    """Returns keys or values as a GEMM's operand, whose K runs along the keys, so that its loaders serve."""
    return Operand.of(x).transposed

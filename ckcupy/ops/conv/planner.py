"""Plans a convolution for one instance: which decomposition to take, and how to run each of its GEMMs."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ckcupy.ops.conv.decomposition import Decomposition, decompositions
from ckcupy.ops.conv.depthwise import DepthwisePlan
from ckcupy.ops.conv.direct_weights import DirectWeightsPlan
from ckcupy.ops.conv.grouped import plan_grouped
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.problem import AnyConvProblem, ConvProblem
from ckcupy.ops.conv.weight_gradient import WeightGemm, weight_decompositions
from ckcupy.ops.gemm.base import GemmOperation
from ckcupy.ops.gemm.fixup import least_fixup_cycles
from ckcupy.ops.gemm.planner import Declined, GemmPlan, TiledPlan, best, step_note
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copy_cycles
from ckcupy.ops.gemm.schedule import SplitKConfig
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.registry import default_instance
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.records import cached_property, replace
from ckcupy.runtime.tensors import round_up

SAMPLED_REDUCTIONS = 4  # that the cost model looks at
LAST_ROUND_GAIN = 16  # times the fix-up kernel's, which splitting the last of several rounds of tiles must promise


class Planner:
    """The planning of one decomposition, and the part of its cost that is the same for every instance."""

    def __init__(self, problem: AnyConvProblem, decomposition: Decomposition, chip: Chip) -> None:
        self.decomposition, self._chip = decomposition, chip
        self._problem_bytes = problem.bytes if isinstance(problem, ConvProblem) else math.inf
        self._sampled = list(map(_simplified, decomposition.sampled_gemms))
        self._least_fixup = least_fixup_cycles(chip)

    @cached_property
    def _other_cycles(self) -> float:
        decomposition, chip = self.decomposition, self._chip
        reducing = (default_instance(x, chip).estimate(x, chip) for x in decomposition.reductions[:SAMPLED_REDUCTIONS])
        return sum(reducing) + sum(copy_cycles(x, chip) for x in (*decomposition.copies_in, *decomposition.copies_out))

    def total_cycles(self, sampled: Sequence[float]) -> float:
        """Returns the whole time, given that of each sampled GEMM."""
        return self._other_cycles + sum(sampled) * len(self.decomposition.makers) / max(len(sampled), 1)

    def least_cycles(self, op: GemmOperation[Any]) -> float:
        return self.total_cycles([self._least_gemm_cycles(op, gemm) for gemm in self._sampled])

    def plan_gemm(self, op: GemmOperation[Any], gemm: GemmProblem) -> GemmPlan:
        """Returns the instance's best plan. If compute units would be idle, splitting K is considered too."""
        chip, simplified = self._chip, _simplified(gemm)
        if op.method == "direct":
            return _plan_direct(gemm, chip)
        whole = op.plan_tiled(simplified, chip, op.split_k)
        plans = [whole] if op.method else [whole, _plan_direct(gemm, chip)]
        tiles = whole.schedule.tiles if isinstance(whole, TiledPlan) and not op.split_k else 0
        may_split = tiles and self._may_gain(tiles, whole.cycles)
        if may_split and op.least_tiled_cycles(simplified, chip, is_split=True) < whole.cycles:
            split = op.plan_tiled(simplified, chip, SplitKConfig())
            if isinstance(split, TiledPlan) and self._has_room_for(split):
                plans.append(split)
        return best(plans)

    def _least_gemm_cycles(self, op: GemmOperation[Any], gemm: GemmProblem) -> float:
        chip, whole = self._chip, op.least_tiled_cycles(gemm, self._chip, is_split=False)
        may_split = op.split_k or (op.mainloop and whole < math.inf and self._may_gain(op.mainloop.tiles(gemm), whole))
        return min(whole, op.least_tiled_cycles(gemm, chip, is_split=True)) if may_split else whole

    def _has_room_for(self, split: TiledPlan) -> bool:
        """Tells whether its partial tiles fit in the problem's bytes, and with all the copies in twice as many.

        The gradient of the weights has no such limit, since with its few tiles it would leave the card idle.
        """
        copies = *self.decomposition.copies_in, *split.problem.copies, *self.decomposition.copies_out
        copied = sum(x.span[1] for copy in copies for x in copy.tensors if x.is_in_workspace)
        return split.schedule.workspace_bytes <= min(self._problem_bytes, 2 * self._problem_bytes - copied)

    def _may_gain(self, tiles: int, cycles: float) -> bool:
        """Tells whether splitting K over the idle compute units could save more time than the fix-up kernel takes.

        The main loop's start and its epilogue cannot be split, and count as twice that kernel's time.
        """
        places, fixup = round_up(max(tiles, 1), self._chip.compute_units), self._least_fixup
        least_gain = fixup if places == self._chip.compute_units else LAST_ROUND_GAIN * fixup
        return (1 - tiles / places) * max(0, cycles - 2 * fixup) > least_gain


class ConvPlan:
    """The plans of one decomposition's GEMMs for one instance, with the copies and reductions around them."""

    def __init__(self, op: GemmOperation[Any], planner: Planner, is_atomic: bool) -> None:
        self._planner, self._decomposition = planner, planner.decomposition
        self._op, self._is_atomic = op, is_atomic
        self._sampled: list[GemmPlan] = list(map(self._plan_gemm, self._decomposition.sampled_gemms))

    @property
    def cycles(self) -> float:
        return self._planner.total_cycles([x.cycles for x in self._sampled])

    @property
    def sort_key(self) -> tuple[bool, float]:
        return any(x.unsupported_reason for x in self._sampled), self.cycles

    @cached_property
    def gemm_plans(self) -> list[GemmPlan]:
        between = (self._plan_gemm(make()) for make in self._decomposition.makers[1:-1])
        return [*self._sampled[:1], *between, *self._sampled[1:]]

    @property
    def notes(self) -> list[str]:
        plans, decomposition = self.gemm_plans, self._decomposition
        return [
            *([f"it is {len(plans)} dense convolutions"] if len(plans) > 1 else []),
            *dict.fromkeys(step_note(x) for x in decomposition.copies_in if not isinstance(x, ReduceProblem)),
            *dict.fromkeys(note for plan in plans for note in plan.notes),
            *(f"{copy.writes[0].name} is copied from a channels-last workspace" for copy in decomposition.copies_out),
        ]

    def build(self, plan: PlanBuilder) -> None:
        for copy in self._decomposition.copies_in:
            plan.add(copy)
        for gemm_plan in self.gemm_plans:
            gemm_plan.build(plan)
        for problem in (*self._decomposition.reductions, *self._decomposition.copies_out):
            plan.add(problem)

    def _plan_gemm(self, gemm: GemmProblem) -> GemmPlan:
        return self._planner.plan_gemm(self._op, replace(gemm, updates_atomically=True) if self._is_atomic else gemm)


@functools.lru_cache(16)
def planners(problem: AnyConvProblem, chip: Chip) -> list[Planner]:
    found = decompositions(problem) if isinstance(problem, ConvProblem) else weight_decompositions(problem)
    return [Planner(problem, decomposition, chip) for decomposition in found]


@functools.lru_cache(128)
def plan_conv(op: GemmOperation[Any], problem: AnyConvProblem, chip: Chip, *, is_atomic: bool) -> ConvPlan:
    return best([ConvPlan(op, planner, is_atomic) for planner in planners(problem, chip)])


@functools.lru_cache(64)
def _simplified(gemm: GemmProblem) -> GemmProblem:
    return gemm.simplified() if isinstance(gemm, ImplicitGemm | WeightGemm) else gemm


def _plan_direct(gemm: GemmProblem, chip: Chip) -> GemmPlan:
    if isinstance(gemm, WeightGemm):
        return DirectWeightsPlan.of(gemm, chip)
    if not isinstance(gemm, ImplicitGemm):
        return Declined(gemm, "it slides a window, and this is a plain GEMM", gemm.work)
    plan = DepthwisePlan(gemm, None, chip) if gemm.a.columns == 1 else plan_grouped(gemm, chip)
    return Declined(gemm, "it does not add atomically", plan.cycles) if gemm.updates_atomically else plan

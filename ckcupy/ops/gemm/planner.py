"""Plans a GEMM on one main loop: which operands to repack, and how to split K."""

import functools
import math
from collections.abc import Sequence
from typing import Protocol, TypeVar

from ckcupy.ops.gemm.expansion import ExpansionProblem
from ckcupy.ops.gemm.fixup import fixup_cycles, fixup_launch
from ckcupy.ops.gemm.mainloop import Mainloop
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copying_cycles
from ckcupy.ops.gemm.schedule import PARTIALS, Schedule, SplitKConfig
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.records import cached_property, record

NOMINAL_RATE = 1024  # multiply-adds in a cycle, by which a main loop that declines the types is ranked


@record
class GemmPlan:
    """One way to compute a GEMM. A subclass adds the kernels that follow the problem's copies.

    A plan that cannot run has an estimate too, so that `ck.explain` can list those that would have been faster.
    """

    problem: GemmProblem
    unsupported_reason: str | None

    @property
    def cycles(self) -> float:
        """Returns the estimate, which is made only if it is asked for."""
        raise NotImplementedError

    @property
    def sort_key(self) -> tuple[bool, float]:
        return bool(self.unsupported_reason), self.cycles

    @property
    def notes(self) -> list[str]:
        return list(map(step_note, self.problem.copies))

    def build(self, plan: PlanBuilder) -> None:
        plan.reserve(*self.problem.ab, self.problem.e)
        for copy in self.problem.copies:
            plan.add(copy)


@record
class Declined(GemmPlan):
    rough_cycles: float

    @property
    def cycles(self) -> float:
        return self.rough_cycles


@record
class TiledPlan(GemmPlan):
    """A main loop on a schedule, and then the fix-up kernel if tiles are split."""

    mainloop: Mainloop
    schedule: Schedule
    chip: Chip

    @cached_property
    def cycles(self) -> float:
        problem, schedule, chip = self.problem, self.schedule, self.chip
        others = copying_cycles(problem, chip) + fixup_cycles(problem, schedule, chip)
        return self.mainloop.estimate(problem, schedule, chip) + others

    @property
    def notes(self) -> list[str]:
        schedule, notes = self.schedule, super().notes
        if schedule.stream_k:
            notes.append(
                f"{schedule.split_tiles} of {schedule.tiles} tiles are cut along K into {schedule.sk_units} "
                f"stream-K units, with a workspace of {schedule.workspace_bytes / 1e6:.3g} MB"
            )
        return notes

    def build(self, plan: PlanBuilder) -> None:
        super().build(plan)
        schedule = self.schedule
        if schedule.stream_k:
            partials = plan.workspace(PARTIALS, (schedule.partials, *schedule.tile[:2]), schedule.acc_dtype)
            if schedule.stream_k.is_atomic:
                plan.clear(partials)
        plan.launch(self.mainloop.launch(self.problem, schedule, plan.chip))
        if schedule.stream_k:
            plan.launch(fixup_launch(self.problem, schedule))


@functools.lru_cache(256)
def plan_gemm(
    problem: GemmProblem, chip: Chip, mainloop: Mainloop, split_k: SplitKConfig | None, group_m: int | None
) -> GemmPlan:
    if reason := mainloop.unsupported_types_reason(problem, chip):
        steps = mainloop.schedule(problem, chip).busiest(chip.compute_units).steps
        return Declined(problem, reason, steps * math.prod(mainloop.cluster_tile) / NOMINAL_RATE)
    plans = []
    for form in mainloop.candidates(problem, chip):
        whole, reason = mainloop.schedule(form, chip, group_m), mainloop.unsupported_reason(form, chip)
        for schedule in whole.split(split_k, mainloop.workers(form, chip)) if split_k else [whole]:
            plans.append(TiledPlan(form, reason or schedule.unsupported_reason(), mainloop, schedule, chip))
    return best(plans)


def step_note(step: Problem) -> str:
    name = step.writes[0].name
    if isinstance(step, GemmProblem | ReduceProblem):
        return f"{name} is first computed, as a {step.summary}"
    if isinstance(step, ExpansionProblem):
        return f"{name} is first copied to a workspace, with each complex number as a 2x2 real matrix"
    return f"{name} is first copied to a workspace"


class _Comparable(Protocol):
    @property
    def sort_key(self) -> tuple[bool, float]: ...


AnyPlan = TypeVar("AnyPlan", bound=_Comparable)


def best(plans: Sequence[AnyPlan]) -> AnyPlan:
    """Returns the fastest of the plans that can run, or else of all. A single plan is not estimated."""
    return plans[0] if len(plans) == 1 else min(plans, key=lambda plan: plan.sort_key)

"""Plans a GEMM on one main loop: which operands to repack, and how to split K."""

import functools
import math

from ckcupy.ops.gemm.fixup import fixup_cycles, fixup_launch
from ckcupy.ops.gemm.mainloop import Mainloop
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copying_cycles
from ckcupy.ops.gemm.schedule import PARTIALS, Schedule, SplitKConfig
from ckcupy.ops.plan import PlanBuilder
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.records import record

NOMINAL_RATE = 1024  # multiply-adds in a cycle, by which a main loop that declines the types is ranked


@record
class GemmPlan:
    """One way to compute a GEMM. A subclass adds the kernels that follow the problem's copies.

    A plan that cannot run has an estimate too, so that `ck.explain` can list those that would have been faster.
    """

    cycles: float
    unsupported_reason: str | None
    problem: GemmProblem

    @property
    def sort_key(self) -> tuple[bool, float]:
        return bool(self.unsupported_reason), self.cycles

    @property
    def notes(self) -> list[str]:
        return [f"{copy.writes[0].name} is first copied to a workspace" for copy in self.problem.copies]

    def build(self, plan: PlanBuilder) -> None:
        plan.reserve(*self.problem.ab, self.problem.e)
        for copy in self.problem.copies:
            plan.add(copy)


@record
class TiledPlan(GemmPlan):
    """A main loop on a schedule, and then the fix-up kernel if tiles are split."""

    mainloop: Mainloop
    schedule: Schedule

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
        return GemmPlan(steps * math.prod(mainloop.cluster_tile) / NOMINAL_RATE, reason, problem)
    plans = []
    for form in mainloop.candidates(problem, chip):
        whole, copying = mainloop.schedule(form, chip, group_m), copying_cycles(form, chip)
        for schedule in whole.split(split_k, mainloop.workers(form, chip)) if split_k else [whole]:
            cycles = copying + mainloop.estimate(form, schedule, chip) + fixup_cycles(form, schedule, chip)
            reason = mainloop.unsupported_reason(form, chip) or schedule.unsupported_reason()
            plans.append(TiledPlan(cycles, reason, form, mainloop, schedule))
    return min(plans, key=lambda plan: plan.sort_key)

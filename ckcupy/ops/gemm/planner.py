"""The course of a product: any copies, a main loop on a schedule, and the kernel that finishes partial tiles."""

import functools
import math
from typing import NamedTuple

from ckcupy.ops.gemm.fixup import fixup_cycles, with_fixup
from ckcupy.ops.gemm.gemv import gemv_cycles, gemv_launches, gemv_unsupported_reason
from ckcupy.ops.gemm.mainloop import Mainloop
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copy_cycles, copy_launches
from ckcupy.ops.gemm.schedule import Schedule, SplitKConfig
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch


class GemmPlan(NamedTuple):
    """With no loop, it is the direct product. One with an objection has cycles too, as if its types were right."""

    cycles: float
    unsupported_reason: str | None
    problem: GemmProblem
    mainloop: Mainloop | None = None
    schedule: Schedule | None = None

    def launches(self, chip: Chip) -> list[Launch]:
        copies = copy_launches(self.problem, chip)
        if not (self.mainloop and self.schedule):
            return copies + gemv_launches(self.problem, chip)
        return copies + with_fixup(self.mainloop.launch(self.problem, self.schedule, chip), self.problem, self.schedule)

    @property
    def notes(self) -> list[str]:
        notes = [f"{copy.destination.name} is first copied to a workspace" for copy in self.problem.copies]
        if self.schedule and self.schedule.stream_k:
            notes.append(
                f"{self.schedule.streamed_tiles} of {self.schedule.tiles} tiles are cut along K into "
                f"{self.schedule.shares} shares, with a workspace of {self.schedule.workspace.span[1] / 1e6:.3g} MB"
            )
        return notes

    @property
    def sort_key(self) -> tuple[bool, float]:
        return bool(self.unsupported_reason), self.cycles


@functools.lru_cache(256)
def plan_gemm(
    problem: GemmProblem,
    chip: Chip,
    mainloop: Mainloop,
    split_k: SplitKConfig | None = None,
    group_m: int | None = None,
) -> GemmPlan:
    if unsupported_reason := mainloop.unsupported_types_reason(problem, chip):
        steps = mainloop.schedule(problem, chip).busiest(chip.compute_units).steps
        return GemmPlan(steps * math.prod(mainloop.cluster_tile) / 1024, unsupported_reason, problem)
    gemm_plans = []
    for prepared in mainloop.candidates(problem, chip):
        whole, copying = mainloop.schedule(prepared, chip, group_m), copying_cycles(prepared, chip)
        for schedule in whole.split(split_k, mainloop.workers(prepared, chip)) if split_k else [whole]:
            cycles = copying + mainloop.estimate(prepared, schedule, chip) + fixup_cycles(prepared, schedule, chip)
            unsupported_reason = mainloop.unsupported_reason(prepared, chip) or schedule.unsupported_reason()
            gemm_plans.append(GemmPlan(cycles, unsupported_reason, prepared, mainloop, schedule))
    return min(gemm_plans, key=lambda gemm_plan: gemm_plan.sort_key)


def plan_gemv(problem: GemmProblem, chip: Chip) -> GemmPlan:
    if unsupported_reason := gemv_unsupported_reason(problem):
        return GemmPlan(problem.work, unsupported_reason, problem)
    return GemmPlan(copying_cycles(problem, chip) + gemv_cycles(problem, chip), None, problem)


def copying_cycles(problem: GemmProblem, chip: Chip) -> float:
    return sum(copy_cycles(copy, chip) for copy in problem.copies)

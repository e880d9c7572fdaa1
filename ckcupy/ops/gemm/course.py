"""The course of a product: any copies, a main loop on a schedule, and the kernel that finishes partial tiles."""

import functools
import math
from typing import NamedTuple

from ckcupy.ops.gemm.direct import direct_cycles, direct_launches, direct_objection
from ckcupy.ops.gemm.finish import finish_cycles, with_finish
from ckcupy.ops.gemm.loop import Loop
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.repack import copy_cycles, copy_launches
from ckcupy.ops.gemm.schedule import Schedule, Splitting
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch


class Course(NamedTuple):
    """With no loop, it is the direct product. One with an objection has cycles too, as if its types were right."""

    cycles: float
    objection: str | None
    problem: GemmProblem
    loop: Loop | None = None
    schedule: Schedule | None = None

    def launches(self, chip: Chip) -> list[Launch]:
        copies = copy_launches(self.problem, chip)
        if not (self.loop and self.schedule):
            return copies + direct_launches(self.problem, chip)
        return copies + with_finish(self.loop.launch(self.problem, self.schedule, chip), self.problem, self.schedule)

    @property
    def remarks(self) -> list[str]:
        remarks = [f"{copy.destination.name} is first copied to a workspace" for copy in self.problem.copies]
        if self.schedule and self.schedule.streams:
            remarks.append(
                f"{self.schedule.streamed_tiles} of {self.schedule.tiles} tiles are cut along K into "
                f"{self.schedule.shares} shares, with a workspace of {self.schedule.workspace.span[1] / 1e6:.3g} MB"
            )
        return remarks

    @property
    def rank(self) -> tuple[bool, float]:
        return bool(self.objection), self.cycles


@functools.lru_cache(256)
def best_course(
    problem: GemmProblem, chip: Chip, loop: Loop, splitting: Splitting | None = None, band: int | None = None
) -> Course:
    if objection := loop.type_objection(problem, chip):
        steps = loop.schedule(problem, chip).busiest(chip.units).steps
        return Course(steps * math.prod(loop.span) / 1024, objection, problem)
    courses = []
    for prepared in loop.preparations(problem, chip):
        whole, copying = loop.schedule(prepared, chip, band), copying_cycles(prepared, chip)
        for schedule in whole.split(splitting, loop.workers(prepared, chip)) if splitting else [whole]:
            cycles = copying + loop.estimate(prepared, schedule, chip) + finish_cycles(prepared, schedule, chip)
            objection = loop.objection(prepared, chip) or schedule.objection()
            courses.append(Course(cycles, objection, prepared, loop, schedule))
    return min(courses, key=lambda course: course.rank)


def direct_course(problem: GemmProblem, chip: Chip) -> Course:
    if objection := direct_objection(problem):
        return Course(problem.work, objection, problem)
    return Course(copying_cycles(problem, chip) + direct_cycles(problem, chip), None, problem)


def copying_cycles(problem: GemmProblem, chip: Chip) -> float:
    return sum(copy_cycles(copy, chip) for copy in problem.copies)

"""DeviceDistance, which is made of other operations and of two small kernels."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.distance.lowering import make_cdist_call, make_nearest_call
from ckcupy.ops.distance.problem import DistanceProblem
from ckcupy.ops.distance.steps import Steps
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array


@register
class DeviceDistance(DeviceOperation[DistanceProblem]):
    """The one instance of Euclidean and cosine distances. The cost models choose the instance of each of its steps."""

    problem_type = DistanceProblem
    name_format: ClassVar = {}

    @classmethod
    def instances_for(cls, chip: Chip) -> Sequence["DeviceDistance"]:
        return (cls(),)

    @staticmethod
    def make_argument(x: Array, y: Array, out: Any, metric: str = "euclidean", **options: Any) -> Argument[Any]:
        """Returns the argument for `ck.cdist`, or for `ck.nearest` if `out` is a pair. It takes their keywords."""
        make_call = make_nearest_call if isinstance(out, tuple) else make_cdist_call
        return Argument.of(make_call(x, y, out, metric, **options))

    def estimate(self, problem: DistanceProblem, chip: Chip) -> float:
        return problem.work / chip.compute_units

    def notes(self, problem: DistanceProblem, chip: Chip) -> list[str]:
        kernels = (
            ", ".join(launch.program.entry for launch in self.launches(problem, chip)) if problem.has_results else ""
        )
        return ["centred copies of x and y go to a workspace", f"the kernels are {kernels or 'none'}"]

    def build(self, problem: DistanceProblem, plan: PlanBuilder) -> None:
        if problem.epilogue.indices:
            Steps(problem, plan).add_nearest()
        else:
            Steps(problem, plan).add_all_distances()

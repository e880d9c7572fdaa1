"""DeviceGroupNorm, which has no kernel of its own."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.group_norm.lowering import make_group_norm_call
from ckcupy.ops.group_norm.problem import GroupNormProblem
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import LINE_BYTES, Chip
from ckcupy.runtime.target import Array

METHODS = "rowwise", "columnwise"


@register
class DeviceGroupNorm(DeviceOperation[GroupNormProblem]):
    """One instance of a group norm.

    Args:
        method: "rowwise" treats each group of each image as one row of a layer norm. "columnwise" reads 16-bit
            channels-last images twice, by whole pixels, which is meant for groups that are narrower than a cache line.
    """

    problem_type = GroupNormProblem
    name_format: ClassVar = {"method": METHODS}

    def __init__(self, *, method: str = "rowwise") -> None:
        self.method = one_of("method", method, METHODS)

    @classmethod
    def instances_for(cls, chip: Chip) -> Sequence["DeviceGroupNorm"]:
        return [cls(method=method) for method in METHODS]

    @staticmethod
    def make_argument(x: Array, out: Array, groups: int, *affine: Array, **options: Any) -> Argument[Any]:
        """Returns the argument for `ck.group_norm`, whose weight, bias and keywords it takes."""
        return Argument.of(make_group_norm_call(x, out, groups, *affine, **options))

    def unsupported_reason(self, problem: GroupNormProblem, chip: Chip) -> str | None:
        if self.method == "columnwise" and not problem.by_channels:
            return "it takes channels-last images of 16 bits, into a result that is no wider"
        return None

    def estimate(self, problem: GroupNormProblem, chip: Chip) -> float:
        """Returns a rank alone. The four launches of "columnwise" pay only for a large problem with narrow groups."""
        rows = problem.rows
        is_narrow = rows.shape[-1] * rows.inputs[0].dtype.itemsize < LINE_BYTES
        return (
            1 if (self.method == "columnwise") == (is_narrow and bool(problem.by_channels) and not rows.is_small) else 2
        )

    def build(self, problem: GroupNormProblem, plan: PlanBuilder) -> None:
        for step in problem.by_channels if self.method == "columnwise" else [problem.rows]:
            plan.add(step)

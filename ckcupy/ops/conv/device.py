"""The device operations of convolution, and of its two gradients."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.checks import one_of
from ckcupy.ops.conv.lowering import make_conv_call
from ckcupy.ops.conv.planner import ConvPlan, plan_conv, planners
from ckcupy.ops.conv.problem import AnyConvProblem, ConvProblem, WeightGradientProblem
from ckcupy.ops.gemm.base import GemmOperation, Self
from ckcupy.ops.gemm.instances import conv_instances
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array


class _Conv(GemmOperation[AnyConvProblem]):
    problem_type: ClassVar[type] = ConvProblem
    strategy: str | None = None

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        return cls._built(conv_instances(chip), chip)

    def unsupported_reason(self, problem: AnyConvProblem, chip: Chip) -> str | None:
        if self.strategy and not (isinstance(problem, ConvProblem) and problem.accumulates):
            return "it adds to the output, so it needs accumulate=True"
        return next(filter(None, (x.unsupported_reason for x in self.conv_plan(problem, chip).gemm_plans)), None)

    def estimate(self, problem: AnyConvProblem, chip: Chip) -> float:
        return self.conv_plan(problem, chip).cycles

    def least_cycles(self, problem: AnyConvProblem, chip: Chip) -> float:
        return min([x.least_cycles(self) for x in planners(problem, chip)])

    def notes(self, problem: AnyConvProblem, chip: Chip) -> list[str]:
        return self.conv_plan(problem, chip).notes

    def build(self, problem: AnyConvProblem, plan: PlanBuilder) -> None:
        self.conv_plan(problem, plan.chip).build(plan)

    def conv_plan(self, problem: AnyConvProblem, chip: Chip) -> ConvPlan:
        return plan_conv(self, problem, chip, is_atomic=self.strategy is not None)


@register
class DeviceConvFwd(_Conv):
    """One instance of a convolution, as an implicit GEMM whose A is gathered from the images as it is loaded.

    It takes `DeviceGemm`'s keywords, with three differences. The method "direct" is for depthwise convolution and for
    groups of up to 32 channels. A `cluster` of 4 declines any problem that gathers pixels. With no `k_batch`, K is
    split where the cost model expects a gain.

    Args:
        strategy: With "atomic", `accumulate=True` updates each element of the output atomically, so that other streams
            may add to the output meanwhile. Such an instance runs only when named.
    """

    name_format: ClassVar[names.NameFormat] = {**_Conv.name_format, "strategy": ("atomic",)}

    def __init__(self, *, strategy: str | None = None, **tuning: Any) -> None:
        super().__init__(**tuning)
        self.strategy = one_of("strategy", strategy, (None, "atomic"))
        self.is_repeatable = strategy is None

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        return cls._built([*conv_instances(chip), "atomic"], chip)

    @classmethod
    def is_candidate_for(cls, problem: Any) -> bool:
        return not problem.is_backward and _has_planes(problem)

    @staticmethod
    def make_argument(x: Array, w: Array, out: Array, **options: Any) -> Argument[AnyConvProblem]:
        """Returns the argument for a convolution of these arrays. It takes `ck.conv`'s keywords."""
        return Argument.of(make_conv_call("forward", (x, w), out, **options))


@register
class DeviceConv2dFwd(DeviceConvFwd):
    """This is `DeviceConvFwd`, under the name that the functions give it for images and signals."""

    @classmethod
    def is_candidate_for(cls, problem: Any) -> bool:
        return not problem.is_backward and not _has_planes(problem)


@register
class DeviceConvBwdData(_Conv):
    """One instance of the gradient of a convolution's input. It takes `DeviceGemm`'s keywords.

    A strided gradient is split into one dense convolution for each phase of the stride, so no zeros are multiplied.
    """

    @classmethod
    def is_candidate_for(cls, problem: Any) -> bool:
        return bool(problem.is_backward) and _has_planes(problem)

    @staticmethod
    def make_argument(dy: Array, w: Array, out: Array, **options: Any) -> Argument[AnyConvProblem]:
        """Returns the argument for a gradient of `out`'s shape. It takes `ck.conv_backward_data`'s keywords."""
        shape = options.pop("input_shape", getattr(out, "shape", (0,) * 4))
        return Argument.of(make_conv_call("data", (dy, w), out, shape, **options))


@register
class DeviceConv2dBwdData(DeviceConvBwdData):
    """This is `DeviceConvBwdData`, under the name that the functions give it for images and signals."""

    @classmethod
    def is_candidate_for(cls, problem: Any) -> bool:
        return bool(problem.is_backward) and not _has_planes(problem)


@register
class DeviceConvBwdWeight(_Conv):
    """One instance of the gradient of a convolution's weights. It takes `DeviceGemm`'s keywords.

    K runs over the outputs' pixels. With no `k_batch`, it is split as the cost model chooses, and the parts are added
    in a fixed order. The method "direct" is for groups of few channels, and a `cluster` takes only 1x1 filters.
    """

    problem_type = WeightGradientProblem

    @staticmethod
    def make_argument(x: Array, dy: Array, out: Array, **options: Any) -> Argument[AnyConvProblem]:
        """Returns the argument for a gradient of `out`'s shape. It takes `ck.conv_backward_weight`'s keywords."""
        shape = options.pop("filter_shape", getattr(out, "shape", ()))
        return Argument.of(make_conv_call("weight", (x, dy), out, shape, **options))


def _has_planes(problem: ConvProblem) -> bool:
    return len(problem.window_dims) > 2

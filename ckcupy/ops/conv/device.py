"""DeviceConv2dFwd and DeviceConv2dBwdData."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.checks import one_of
from ckcupy.ops.conv.decomposition import SAMPLED, Decomposition, decompositions
from ckcupy.ops.conv.depthwise import plan_depthwise
from ckcupy.ops.conv.grouped import plan_grouped
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.lowering import make_conv_call
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.gemm.base import GemmOperation, Self
from ckcupy.ops.gemm.instances import conv_instances
from ckcupy.ops.gemm.planner import GemmPlan, TiledPlan
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import SplitKConfig
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import default_instance, register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array


class _Conv(GemmOperation[ConvProblem]):
    problem_type = ConvProblem
    strategy: str | None = None

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        return cls._built(conv_instances(chip), chip)

    def unsupported_reason(self, problem: ConvProblem, chip: Chip) -> str | None:
        if self.strategy and not problem.accumulates:
            return "it adds to the output, so it needs accumulate=True"
        gemms = self._decomposition(problem, chip).gemms
        return next(filter(None, (self._gemm_plan(gemm, problem, chip).unsupported_reason for gemm in gemms)), None)

    def estimate(self, problem: ConvProblem, chip: Chip) -> float:
        return self._sort_key(self._decomposition(problem, chip), problem, chip)[1]

    def least_cycles(self, problem: ConvProblem, chip: Chip) -> float:
        def least(gemm: GemmProblem) -> float:
            whole = self.least_tiled_cycles(gemm, chip, is_split=False)
            may_split = self.split_k or (self.mainloop and self.mainloop.tiles(gemm) < chip.compute_units)
            return min(whole, self.least_tiled_cycles(gemm, chip, is_split=True)) if may_split else whole

        return min(_total([least(_simplified(gemm)) for gemm in x.sampled_gemms], x) for x in decompositions(problem))

    def notes(self, problem: ConvProblem, chip: Chip) -> list[str]:
        gemms = self._decomposition(problem, chip).gemms
        notes = dict.fromkeys(note for gemm in gemms for note in self._gemm_plan(gemm, problem, chip).notes)
        return [f"it is {len(gemms)} dense convolutions", *notes] if len(gemms) > 1 else list(notes)

    def build(self, problem: ConvProblem, plan: PlanBuilder) -> None:
        decomposition = self._decomposition(problem, plan.chip)
        for gemm in decomposition.gemms:
            self._gemm_plan(gemm, problem, plan.chip).build(plan)
        for reduction in decomposition.reductions:
            plan.add(reduction)

    def _decomposition(self, problem: ConvProblem, chip: Chip) -> Decomposition:
        first, *others = decompositions(problem)
        return min(first, *others, key=lambda x: self._sort_key(x, problem, chip)) if others else first

    def _sort_key(self, decomposition: Decomposition, problem: ConvProblem, chip: Chip) -> tuple[bool, float]:
        plans = [self._gemm_plan(gemm, problem, chip) for gemm in decomposition.sampled_gemms]
        cycles = _total([plan.cycles for plan in plans], decomposition)
        cycles += sum(default_instance(x, chip).estimate(x, chip) for x in decomposition.reductions[:SAMPLED])
        return any(plan.unsupported_reason for plan in plans), cycles

    def _gemm_plan(self, gemm: GemmProblem, problem: ConvProblem, chip: Chip) -> GemmPlan:
        return _gemm_plan(self, replace(gemm, updates_atomically=True) if self.strategy else gemm, problem.bytes, chip)


@register
class DeviceConv2dFwd(_Conv):
    """One instance of a 2-D convolution, as an implicit GEMM whose A is gathered from the images as it is loaded.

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
    def instances_for(cls, chip: Chip) -> Sequence["DeviceConv2dFwd"]:
        return cls._built([*conv_instances(chip), "atomic"], chip)

    @classmethod
    def is_candidate_for(cls, problem: ConvProblem) -> bool:
        return not problem.is_backward

    @staticmethod
    def make_argument(x: Array, w: Array, out: Array, **options: Any) -> Argument[ConvProblem]:
        """Returns the argument for a convolution of these arrays. It takes `ck.conv2d`'s keywords."""
        return Argument.of(make_conv_call(x, w, out, **options))


@register
class DeviceConv2dBwdData(_Conv):
    """One instance of the gradient of a convolution's input. It takes `DeviceGemm`'s keywords.

    A strided gradient is split into one dense convolution for each phase of the stride, so no zeros are multiplied.
    """

    @classmethod
    def is_candidate_for(cls, problem: ConvProblem) -> bool:
        return problem.is_backward

    @staticmethod
    def make_argument(dy: Array, w: Array, out: Array, **options: Any) -> Argument[ConvProblem]:
        """Returns the argument for a gradient of `out`'s shape. It takes `ck.conv2d_backward_data`'s keywords."""
        shape = options.pop("input_shape", getattr(out, "shape", (0,) * 4))
        return Argument.of(make_conv_call(dy, w, out, shape, **options))


def _total(sampled_cycles: Sequence[float], decomposition: Decomposition) -> float:
    return sum(sampled_cycles) * len(decomposition.makers) / max(len(sampled_cycles), 1)


@functools.lru_cache(64)
def _simplified(gemm: GemmProblem) -> GemmProblem:
    return gemm.simplified() if isinstance(gemm, ImplicitGemm) else gemm


def _plan_direct(gemm: GemmProblem, chip: Chip) -> GemmPlan:
    if not isinstance(gemm, ImplicitGemm):
        return GemmPlan(gemm.work, "it slides a window, and this is a plain GEMM", gemm)
    plan = plan_depthwise(gemm, chip) if gemm.a.columns == 1 else plan_grouped(gemm, chip)
    return replace(plan, unsupported_reason="it does not add atomically") if gemm.updates_atomically else plan


@functools.lru_cache(512)
def _gemm_plan(op: _Conv, gemm: GemmProblem, max_workspace_bytes: int, chip: Chip) -> GemmPlan:
    """Returns the instance's best plan. If the tiles would not fill the chip, splitting K is considered too."""
    if op.method == "direct":
        return _plan_direct(gemm, chip)
    whole = op.plan_tiled(_simplified(gemm), chip, op.split_k)
    plans = [whole] if op.method else [whole, _plan_direct(gemm, chip)]
    leaves_units_idle = isinstance(whole, TiledPlan) and whole.schedule.tiles < chip.compute_units
    if (
        leaves_units_idle
        and not op.split_k
        and op.least_tiled_cycles(_simplified(gemm), chip, is_split=True) < whole.cycles
    ):
        split = op.plan_tiled(_simplified(gemm), chip, SplitKConfig())
        if isinstance(split, TiledPlan) and split.schedule.workspace_bytes <= max_workspace_bytes:
            plans.append(split)
    return min(plans, key=lambda plan: plan.sort_key)

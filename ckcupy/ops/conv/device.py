"""DeviceConv2dFwd and DeviceConv2dBwdData."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.call import CallSpec
from ckcupy.ops.checks import one_of
from ckcupy.ops.conv.depthwise import depthwise_cycles, depthwise_launches, depthwise_unsupported_reason
from ckcupy.ops.conv.implicit_gemm import ImplicitGemm
from ckcupy.ops.conv.lowering import Convolution, lower_conv, make_conv_call
from ckcupy.ops.conv.problem import ConvProblem, Decomposition
from ckcupy.ops.gemm.base import GemmOperation, Self
from ckcupy.ops.gemm.instances import conv_instances
from ckcupy.ops.gemm.planner import GemmPlan
from ckcupy.ops.gemm.schedule import SplitKConfig
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.target import Array

SAMPLED_GEMMS = 4  # stand for all of a large stride's many phases in the cost model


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
        reasons = (
            self._gemm_plan(x, problem, chip).unsupported_reason for x in self._decomposition(problem, chip).gemms
        )
        return next(filter(None, reasons), None)

    def estimate(self, problem: ConvProblem, chip: Chip) -> float:
        return self._sort_key(self._decomposition(problem, chip), problem, chip)[1]

    def notes(self, problem: ConvProblem, chip: Chip) -> list[str]:
        decomposition = self._decomposition(problem, chip)
        notes = [f"it is {len(decomposition.gemms)} dense convolutions"] * (len(decomposition.gemms) > 1)
        return notes + list(
            dict.fromkeys(x for each in decomposition.gemms for x in self._gemm_plan(each, problem, chip).notes)
        )

    def launches(self, problem: ConvProblem, chip: Chip) -> Sequence[Launch]:
        decomposition, launches = self._decomposition(problem, chip), []
        for gemm in decomposition.gemms:
            gemm_plan = self._gemm_plan(gemm, problem, chip)
            launches += gemm_plan.launches(chip) if gemm_plan.mainloop else depthwise_launches(gemm, chip)
        for total in decomposition.reductions:
            launches += _reducer(total, chip).launches(total, chip)
        return [replace(launches[0], workspace=(*launches[0].workspace, *decomposition.workspace)), *launches[1:]]

    def _decomposition(self, problem: ConvProblem, chip: Chip) -> Decomposition:
        decompositions = problem.decompositions
        return (
            decompositions[0]
            if len(decompositions) == 1
            else min(decompositions, key=lambda decomposition: self._sort_key(decomposition, problem, chip))
        )

    def _sort_key(self, decomposition: Decomposition, problem: ConvProblem, chip: Chip) -> tuple[bool, float]:
        gemm_plans = [self._gemm_plan(gemm, problem, chip) for gemm in decomposition.gemms[:SAMPLED_GEMMS]]
        cycles = sum(gemm_plan.cycles for gemm_plan in gemm_plans) * len(decomposition.gemms) / max(len(gemm_plans), 1)
        cycles += sum(_reducer(total, chip).estimate(total, chip) for total in decomposition.reductions[:SAMPLED_GEMMS])
        return any(gemm_plan.unsupported_reason for gemm_plan in gemm_plans), cycles

    def _gemm_plan(self, gemm: ImplicitGemm, problem: ConvProblem, chip: Chip) -> GemmPlan:
        return _gemm_plan(self, replace(gemm, updates_atomically=True) if self.strategy else gemm, problem.bytes, chip)


class DeviceConv2dFwd(_Conv):
    """One instance of a 2-D convolution, as an implicit GEMM whose A is gathered from the images as it is loaded.

    It takes `DeviceGemm`'s keywords, with three differences. The method "direct" is the depthwise kernel. A `cluster`
    of 4 declines any problem that gathers pixels. With no `k_batch`, K is split where the cost model expects a gain.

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

    @staticmethod
    def make_argument(x: Array, w: Array, out: Array, **options: Any) -> Argument[ConvProblem]:
        """Returns the argument for a convolution of these arrays. It takes `ck.conv2d`'s keywords."""
        return Argument.of(make_conv_call(_lower, x, w, out, **options))


class DeviceConv2dBwdData(_Conv):
    """One instance of the gradient of a convolution's input. It takes `DeviceGemm`'s keywords.

    A strided gradient is split into one dense convolution for each phase of the stride, so no zeros are multiplied.
    """

    @staticmethod
    def make_argument(dy: Array, w: Array, out: Array, **options: Any) -> Argument[ConvProblem]:
        """Returns the argument for a gradient of `out`'s shape. It takes `ck.conv2d_backward_data`'s keywords."""
        shape = options.pop("input_shape", getattr(out, "shape", (0,) * 4))
        return Argument.of(make_conv_call(_lower, dy, w, out, shape, **options))


def _lower(spec: CallSpec, options: Convolution) -> ConvProblem:
    return lower_conv(spec, options)[0]


_reducer = functools.lru_cache(64)(DeviceReduce.choose)
_simplified = functools.lru_cache(64)(ImplicitGemm.simplified)


@functools.lru_cache(512)
def _gemm_plan(op: _Conv, gemm: ImplicitGemm, operand_bytes: int, chip: Chip) -> GemmPlan:
    """One with no loop is the depthwise kernel's. A split may take as much workspace as the operands do."""
    depthwise = GemmPlan(depthwise_cycles(gemm, chip), depthwise_unsupported_reason(gemm), gemm)
    if op.method == "direct":
        return depthwise
    gemm_plans = [op.plan_tiled(_simplified(gemm), chip, op.split_k), *[depthwise] * (op.method is None)]
    whole = gemm_plans[0].schedule
    if whole and not op.split_k and whole.tiles < chip.compute_units:
        split = op.plan_tiled(_simplified(gemm), chip, SplitKConfig())
        gemm_plans += [split] if split.schedule and split.schedule.workspace.span[1] <= operand_bytes else []
    return min(gemm_plans, key=lambda gemm_plan: gemm_plan.sort_key)

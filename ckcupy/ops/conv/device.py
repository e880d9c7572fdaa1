"""DeviceConv2dFwd and DeviceConv2dBwdData."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.call import Request
from ckcupy.ops.checks import one_of
from ckcupy.ops.conv.depthwise import depthwise_cycles, depthwise_launches, depthwise_objection
from ckcupy.ops.conv.posing import Convolution, describe_conv, pose_conv
from ckcupy.ops.conv.problem import ConvProblem, Way
from ckcupy.ops.conv.product import ConvProduct
from ckcupy.ops.gemm.course import Course
from ckcupy.ops.gemm.schedule import Splitting
from ckcupy.ops.gemm.tuned import Self, TunedProduct
from ckcupy.ops.gemm.tunings import conv_tunings
from ckcupy.ops.reduce import DeviceReduce
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.target import Array

SAMPLED_PRODUCTS = 4  # stand for all of a large stride's many phases in the cost model


class _Conv(TunedProduct[ConvProblem]):
    problem_type = ConvProblem
    strategy: str | None = None

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        return cls._built(conv_tunings(chip), chip)

    def objection(self, problem: ConvProblem, chip: Chip) -> str | None:
        if self.strategy and not problem.accumulates:
            return "it adds to the output, so it needs accumulate=True"
        objections = (self._course(x, problem, chip).objection for x in self._way(problem, chip).products)
        return next(filter(None, objections), None)

    def estimate(self, problem: ConvProblem, chip: Chip) -> float:
        return self._rank(self._way(problem, chip), problem, chip)[1]

    def remarks(self, problem: ConvProblem, chip: Chip) -> list[str]:
        way = self._way(problem, chip)
        remarks = [f"it is {len(way.products)} dense convolutions"] * (len(way.products) > 1)
        return remarks + list(
            dict.fromkeys(x for each in way.products for x in self._course(each, problem, chip).remarks)
        )

    def launches(self, problem: ConvProblem, chip: Chip) -> Sequence[Launch]:
        way, launches = self._way(problem, chip), []
        for product in way.products:
            course = self._course(product, problem, chip)
            launches += course.launches(chip) if course.loop else depthwise_launches(product, chip)
        for total in way.sums:
            launches += _reducer(total, chip).launches(total, chip)
        return [replace(launches[0], workspace=(*launches[0].workspace, *way.workspace)), *launches[1:]]

    def _way(self, problem: ConvProblem, chip: Chip) -> Way:
        ways = problem.ways
        return ways[0] if len(ways) == 1 else min(ways, key=lambda way: self._rank(way, problem, chip))

    def _rank(self, way: Way, problem: ConvProblem, chip: Chip) -> tuple[bool, float]:
        courses = [self._course(product, problem, chip) for product in way.products[:SAMPLED_PRODUCTS]]
        cycles = sum(course.cycles for course in courses) * len(way.products) / max(len(courses), 1)
        cycles += sum(_reducer(total, chip).estimate(total, chip) for total in way.sums[:SAMPLED_PRODUCTS])
        return any(course.objection for course in courses), cycles

    def _course(self, product: ConvProduct, problem: ConvProblem, chip: Chip) -> Course:
        return _course(
            self, replace(product, updates_atomically=True) if self.strategy else product, problem.bytes, chip
        )


class DeviceConv2dFwd(_Conv):
    """One instance of a 2-D convolution, as an implicit GEMM whose A is gathered from the images as it is loaded.

    It takes `DeviceGemm`'s keywords, with three differences. The method "direct" is the depthwise kernel. A `cluster`
    of 4 declines any problem that gathers pixels. With no `k_batch`, K is split where the cost model expects a gain.

    Args:
        strategy: With "atomic", `accumulate=True` updates each element of the output atomically, so that other streams
            may add to the output meanwhile. Such an instance runs only when named.
    """

    spelling: ClassVar[names.Spelling] = {**_Conv.spelling, "strategy": ("atomic",)}

    def __init__(self, *, strategy: str | None = None, **tuning: Any) -> None:
        super().__init__(**tuning)
        self.strategy = one_of("strategy", strategy, (None, "atomic"))
        self.is_repeatable = strategy is None

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceConv2dFwd"]:
        return cls._built([*conv_tunings(chip), "atomic"], chip)

    @staticmethod
    def make_argument(x: Array, w: Array, out: Array, **options: Any) -> Argument[ConvProblem]:
        """Returns the argument for a convolution of these arrays. It takes `ck.conv2d`'s keywords."""
        return Argument.of(describe_conv(_pose, x, w, out, **options))


class DeviceConv2dBwdData(_Conv):
    """One instance of the gradient of a convolution's input. It takes `DeviceGemm`'s keywords.

    A strided gradient is split into one dense convolution for each phase of the stride, so no zeros are multiplied.
    """

    @staticmethod
    def make_argument(dy: Array, w: Array, out: Array, **options: Any) -> Argument[ConvProblem]:
        """Returns the argument for a gradient of `out`'s shape. It takes `ck.conv2d_backward_data`'s keywords."""
        shape = options.pop("input_shape", getattr(out, "shape", (0,) * 4))
        return Argument.of(describe_conv(_pose, dy, w, out, shape, **options))


def _pose(request: Request, options: Convolution) -> ConvProblem:
    return pose_conv(request, options)[0]


_reducer = functools.lru_cache(64)(DeviceReduce.choose)
_simplified = functools.lru_cache(64)(ConvProduct.simplified)


@functools.lru_cache(512)
def _course(op: _Conv, product: ConvProduct, operand_bytes: int, chip: Chip) -> Course:
    """One with no loop is the depthwise kernel's. A split may take as much workspace as the operands do."""
    depthwise = Course(depthwise_cycles(product, chip), depthwise_objection(product), product)
    if op.method == "direct":
        return depthwise
    courses = [op.tiled_course(_simplified(product), chip, op.splitting), *[depthwise] * (op.method is None)]
    whole = courses[0].schedule
    if whole and not op.splitting and whole.tiles < chip.units:
        split = op.tiled_course(_simplified(product), chip, Splitting())
        courses += [split] if split.schedule and split.schedule.workspace.span[1] <= operand_bytes else []
    return min(courses, key=lambda course: course.rank)

"""DeviceGemmReduce, whose instances are main loops of the GEMM."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.checks import one_of, refuse_parameters
from ckcupy.ops.gemm.base import METHODS, PORTABLE_METHODS, GemmOperation
from ckcupy.ops.gemm.instances import reducing_instances
from ckcupy.ops.gemm.mainloop import Mainloop
from ckcupy.ops.gemm_reduce.fused import Fused
from ckcupy.ops.gemm_reduce.lowering import make_gemm_reduce_call
from ckcupy.ops.gemm_reduce.problem import GemmReduceProblem
from ckcupy.ops.gemm_reduce.unfused import Unfused
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array


@register
class DeviceGemmReduce(GemmOperation[GemmReduceProblem]):
    """One instance of a GEMM that reduces each row of its product, and never writes it.

    Args:
        method: The kernel, as for `DeviceGemm`, but not "direct". "unfused" finds the k best for any k, from a few rows
            of the product at a time.
        tile, stages, waves, cluster: These are as for `DeviceGemm`. The waves must form one column, as the default
            (4, 1) does, and a cluster must be one block.
    """

    problem_type = GemmReduceProblem
    name_format: ClassVar[names.NameFormat] = {
        "method": (*(method for method in METHODS if method != "direct"), "unfused"),
        **{key: GemmOperation.name_format[key] for key in ("tile", "stages", "cluster", "waves")},
    }

    def __init__(
        self,
        *,
        method: str = "mma",
        tile: Sequence[int] | None = None,
        stages: int | None = None,
        waves: Sequence[int] | None = None,
        cluster: int | None = None,
    ) -> None:
        if one_of("method", method, self.name_format["method"]) == "unfused":
            super().__init__()
            self.method = method
            refuse_parameters(method, tile=tile, stages=stages, waves=waves, cluster=cluster)
        else:
            waves = waves or ((4, 1) if method in PORTABLE_METHODS else None)
            super().__init__(method=method, tile=tile, stages=stages, waves=waves, cluster=cluster)

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceGemmReduce"]:
        return cls._built([*reducing_instances(chip), "unfused"], chip)

    @staticmethod
    def make_argument(a: Array, b: Array, out: Any, op: str, axis: int = -1, **options: Any) -> Argument[Any]:
        """Returns the argument for `ck.matmul_reduce`, whose keywords it takes. `out` may be a pair."""
        options.setdefault("return_indices", isinstance(out, tuple))
        return Argument.of(make_gemm_reduce_call(a, b, out, op, axis, **options))

    def unsupported_reason(self, problem: GemmReduceProblem, chip: Chip) -> str | None:
        return _plan(problem, self.mainloop, chip).unsupported_reason()

    def estimate(self, problem: GemmReduceProblem, chip: Chip) -> float:
        return _plan(problem, self.mainloop, chip).estimate()

    def notes(self, problem: GemmReduceProblem, chip: Chip) -> list[str]:
        return _plan(problem, self.mainloop, chip).notes()

    def build(self, problem: GemmReduceProblem, plan: PlanBuilder) -> None:
        _plan(problem, self.mainloop, plan.chip).build(plan)


@functools.lru_cache(64)
def _plan(problem: GemmReduceProblem, mainloop: Mainloop | None, chip: Chip) -> Fused | Unfused:
    return Fused(problem, mainloop, chip) if mainloop else Unfused(problem)

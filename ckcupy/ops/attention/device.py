"""DeviceAttention, whose instances name one of the fused kernels and its tile."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops import names
from ckcupy.ops.attention.fused import FusedKernel
from ckcupy.ops.attention.hopper import HopperKernel, check_hopper_tile
from ckcupy.ops.attention.lowering import make_attention_call
from ckcupy.ops.attention.portable import PortableKernel, check_portable_tile
from ckcupy.ops.attention.problem import AttentionProblem
from ckcupy.ops.attention.schedule import MAX_SPLITS
from ckcupy.ops.attention.unfused import Unfused
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of, positive_pair, refuse_parameters
from ckcupy.ops.gemm.instructions.split import SPLITTING_CHIPS, is_splitting_switched_off
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array

METHODS = "wgmma", "mma", "mma_bf16x6", "fma", "unfused"

_HOPPER = """
    wgmma_128x176_stages2  wgmma_128x128_stages2  wgmma_192x128_stages3  wgmma_128x80_stages2  wgmma_64x128_stages3
    wgmma_64x64_stages3
"""
_BF16X6 = """
    mma_bf16x6_128x32_stages2_waves4  mma_bf16x6_64x32_stages2_waves4  mma_bf16x6_32x16_stages2_waves2
"""
_WITH_CP_ASYNC = """
    mma_128x64_stages2_waves4  mma_64x64_stages2_waves4  mma_64x32_stages2_waves4  mma_32x16_stages2_waves2
    mma_16x32_stages3_waves1  fma_64x32_stages2_waves4  fma_32x16_stages2_waves4  fma_16x8_stages2_waves2
"""
_THROUGH_REGISTERS = """
    mma_128x64_stages1_waves4  mma_128x32_stages2_waves4  mma_64x64_stages1_waves4  mma_64x32_stages1_waves4
    mma_64x16_stages1_waves4  mma_32x16_stages1_waves2  fma_64x32_stages1_waves4  fma_32x16_stages1_waves4
    fma_16x8_stages1_waves2
"""


@register
class DeviceAttention(DeviceOperation[AttentionProblem]):
    """One instance of attention.

    Args:
        method: The kernel. "wgmma" is the Hopper kernel. "mma" is the portable kernel on matrix instructions (MFMA,
            WMMA or mma.sync), "mma_bf16x6" is the same for float32 as pieces of bfloat16, and "fma" is the same on
            plain multiply-adds. "unfused" runs GEMMs and reductions, for float64 and for head sizes over 256.
        tile: The queries and the keys that a block takes in one step. Query heads that share keys share a tile too.
        stages: The depth of the pipeline of keys and values, in steps.
        waves: For the portable kernel, the number of waves (warps) among which a tile's queries are divided.
        splits: The number of parts into which the keys are split. By default they are split if blocks would be few.
    """

    problem_type = AttentionProblem
    name_format: ClassVar[names.NameFormat] = {
        "method": METHODS,
        "tile": "",
        "stages": "stages",
        "waves": "waves",
        "splits": "splits",
    }

    def __init__(
        self,
        *,
        method: str = "mma",
        tile: Sequence[int] | None = None,
        stages: int | None = None,
        waves: int | None = None,
        splits: int | None = None,
    ) -> None:
        self.method = one_of("method", method, METHODS)
        self.tile: Any = None
        self.stages: Any = None
        self.waves: Any = None
        self.splits = None if splits is None else one_of("splits", splits, range(1, MAX_SPLITS + 1))
        if method == "unfused":
            refuse_parameters(method, tile=tile, stages=stages, waves=waves, splits=splits)
        elif method == "wgmma":
            refuse_parameters(method, waves=waves)
            self.tile, self.stages = positive_pair("tile", tile or 128), one_of("stages", stages or 2, range(2, 9))
            check_hopper_tile(self.tile)
        else:
            self.tile, self.stages = positive_pair("tile", tile or (64, 32)), one_of("stages", stages or 2, range(1, 9))
            self.waves = one_of("waves", waves or 4, (1, 2, 4, 8))
            check_portable_tile(self.tile, self.waves)

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceAttention"]:
        splitting = _BF16X6 if chip.name in SPLITTING_CHIPS else ""
        portable = _WITH_CP_ASYNC if chip.sm >= 80 else _THROUGH_REGISTERS
        suffixes = f"{_HOPPER if chip.sm == 90 else ''} {splitting} {portable} unfused"
        return tuple(cls.named(f"{cls.__name__}_{suffix}", chip) for suffix in suffixes.split())

    @staticmethod
    def make_argument(q: Array, k: Array, v: Array, out: Any, **options: Any) -> Argument[AttentionProblem]:
        """Returns the argument for `ck.attention`, whose keywords it takes. `out` may be the pair (result, lse)."""
        options.setdefault("return_lse", isinstance(out, tuple))
        return Argument.of(make_attention_call(q, k, v, out, **options))

    @property
    def is_switched_off(self) -> bool:
        return self.method == "mma_bf16x6" and is_splitting_switched_off()

    def unsupported_reason(self, problem: AttentionProblem, chip: Chip) -> str | None:
        return _kernel(self, problem, chip).unsupported_reason()

    def estimate(self, problem: AttentionProblem, chip: Chip) -> float:
        is_other_kind = problem.is_fusable == (self.method == "unfused")
        return math.inf if is_other_kind else _kernel(self, problem, chip).estimate()

    def notes(self, problem: AttentionProblem, chip: Chip) -> list[str]:
        return _kernel(self, problem, chip).notes() if problem.has_results else []

    def build(self, problem: AttentionProblem, plan: PlanBuilder) -> None:
        _kernel(self, problem, plan.chip).build(plan)


@functools.lru_cache(64)
def _kernel(op: DeviceAttention, problem: AttentionProblem, chip: Chip) -> FusedKernel | Unfused:
    if op.method == "unfused":
        return Unfused(problem)
    if op.method == "wgmma":
        return HopperKernel(problem, chip, op.tile, op.splits, op.stages)
    return PortableKernel(problem, chip, op.tile, op.splits, op.stages, op.waves, op.method)

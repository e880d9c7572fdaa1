"""DeviceGemm, DeviceBatchedGemm and DeviceGemmStreamK. They differ in their arguments and their schedules."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.formula.binding import bind
from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.checks import one_of
from ckcupy.ops.costs import UNCOMMON_CYCLES
from ckcupy.ops.gemm.base import GemmOperation, optional_count
from ckcupy.ops.gemm.buffers import from_flat_buffers
from ckcupy.ops.gemm.gemv import plan_gemv
from ckcupy.ops.gemm.hopper import HopperMainloop
from ckcupy.ops.gemm.instances import COMMON, stream_k_instances
from ckcupy.ops.gemm.lowering import MatmulOptions
from ckcupy.ops.gemm.mirror import mirror_launch
from ckcupy.ops.gemm.planner import GemmPlan
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import CACHE_POLICIES, STRATEGIES, SplitKConfig
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array

HOPPER_SPLIT_MARGIN = 1.05  # the model is least sure of these, and they take a workspace and a second launch
BF16X6_SPLIT_MARGIN = 1.01  # split float32 has six products in each step, so the fix-up's cost matters less
TMA_CYCLES = 400  # that the Hopper kernel must save on a small problem, so that a growing one keeps to one kernel
AUTOMATIC = 0xFFFFFFFF  # Composable Kernel's word for no num_sk_blocks


class _Gemm(GemmOperation[GemmProblem]):
    problem_type = GemmProblem

    @staticmethod
    def make_argument(
        a: Array, b: Array, e: Array, *, epilogue: Any = None, dtype: Any = None, shape: Any = None, **flat: Any
    ) -> Argument[GemmProblem]:
        """Returns the argument for `e = epilogue(a @ b)`. The sizes, strides and layouts are the arrays' own.

        With `shape=(M, N, K)`, the arrays are flat buffers instead, as in Composable Kernel, and these keywords apply:

        - `layouts`: for each of a, b and e, whether its rows ("row", the default) or columns ("col") are contiguous.
        - `strides`: the leading dimensions of a, b and e, in elements. The default, -1, means packed.
        - `operand_strides`: the same for each array that the epilogue was given, which makes those flat buffers too,
          in e's layout. A stride of 0 repeats one row or column.
        - `batch_count` and `batch_strides`: how many products there are, and how far apart their a, b and e lie.
        """
        formula = bind(epilogue)
        if shape is not None:
            (a, b, e), formula = from_flat_buffers((a, b, e), formula, shape, **flat)
        elif given := [name for name, value in flat.items() if value is not None]:
            raise TypeError(f"{given[0]} is no keyword for shaped arrays; for flat buffers, give shape=(M, N, K) too")
        return Argument.of(MatmulOptions.call(a, b, e, formula, dtype, "e"))

    def gemm_plan(self, problem: GemmProblem, chip: Chip) -> GemmPlan:
        if self.method == "direct":
            return plan_gemv(problem.generic, chip)
        return self.plan_tiled(problem.generic, chip, self.split_k)

    def unsupported_reason(self, problem: GemmProblem, chip: Chip) -> str | None:
        return self.gemm_plan(problem, chip).unsupported_reason

    def estimate(self, problem: GemmProblem, chip: Chip) -> float:
        return self.gemm_plan(problem, chip).cycles

    def least_cycles(self, problem: GemmProblem, chip: Chip) -> float:
        return self.least_tiled_cycles(problem.generic, chip, is_split=self.split_k is not None)

    def penalty(self, problem: GemmProblem) -> float:
        """On a small problem, this charges for an uncommon instance, and for TMA, especially if rows are unaligned."""
        if not problem.is_small:
            return 0
        uncommon = 0 if self.name.partition("_")[2] in COMMON else UNCOMMON_CYCLES
        if not isinstance(self.mainloop, HopperMainloop):
            return uncommon
        return uncommon + (UNCOMMON_CYCLES if problem.has_unaligned_rows else TMA_CYCLES)

    def notes(self, problem: GemmProblem, chip: Chip) -> list[str]:
        mirroring = ["the lower triangle is copied to the upper one"] if problem.is_symmetric else []
        adding = ["the products of the real and imaginary parts are added afterwards"] if problem.last_steps else []
        return self.gemm_plan(problem, chip).notes + mirroring + adding

    def build(self, problem: GemmProblem, plan: PlanBuilder) -> None:
        self.gemm_plan(problem, plan.chip).build(plan)
        if problem.is_symmetric:
            plan.launch(mirror_launch(problem.e))
        for step in problem.last_steps:
            plan.add(step)


@register
class DeviceGemm(_Gemm):
    """One instance of the GEMM `e = epilogue(a @ b)`. With no keywords, the cost model picks a kernel for each problem.

    Args:
        tile: The block tile, (M, N, K): what a block multiplies in one step of the main loop.
        stages: The depth of the pipeline in shared memory, in steps. With 1, the next step waits in registers, which
            suits AMD's chips; NVIDIA's need at least 2 from sm_80 on.
        method: The kernel. "mma" is the portable kernel on matrix instructions (MFMA, WMMA, mma.sync, or AMD's dot
            products), and "fma" is the same kernel on plain multiply-adds. "pingpong" and "cooperative" are the Hopper
            kernel, whose two consumer warpgroups take tiles in turn or share each tile. "direct" is a GEMV kernel, for
            vectors and the thinnest matrices. "mma_bf16x6" and "wgmma_bf16x6" are the portable and the Hopper kernel
            for float32, which they multiply as pieces of bfloat16.
        waves: For the portable kernel, the grid of waves (warps) that covers the tile. The default is (2, 2).
        cluster: For the Hopper kernel, the number of blocks that share their loads by TMA multicast. The default is 1;
            2 blocks share B; 4 blocks, in a square, share both A and B.
        swizzle: The rasterisation of tiles, which Triton calls GROUP_M: this many rows of tiles are computed column by
            column, so that they share operands in L2. It is not a swizzle of shared memory.
        k_batch: The number of parts for split-K. Only as many tiles are split as a 64 MB workspace holds.
    """

    @classmethod
    def is_candidate_for(cls, problem: GemmProblem) -> bool:
        return not problem.is_batched


@register
class DeviceBatchedGemm(_Gemm):
    """One instance of a batch of GEMMs in a single launch. It takes `DeviceGemm`'s keywords.

    Any number of batch axes broadcast as in NumPy, with no copy. So do those of the epilogue's operands.
    """

    @classmethod
    def is_candidate_for(cls, problem: GemmProblem) -> bool:
        return problem.is_batched


@register
class DeviceGemmStreamK(_Gemm):
    """One instance of a stream-K GEMM, which divides the tiles' K steps evenly among the compute units.

    It takes batches too.

    Args:
        strategy: How partial tiles are combined. "reduction" leaves each in a workspace, and a second kernel adds them
            in K order. "atomic" adds them to a cleared workspace as they finish, so the last bits may vary; it runs
            only when named. Both keep the accumulator's type, and the second kernel runs the epilogue.
        num_sk_blocks: The number of stream-K blocks, in place of the cost model's choice. With 0, no tile is split.
        k_batch: If given, split-K is used instead, and cuts every tile into this many parts.
        cache_policy: The workspace's cache policy: "default", "glc", "slc" or "glc_slc", or AMD's bits, 0 to 3.
        tile, stages, method, waves, cluster, swizzle: These are as for `DeviceGemm`.
    """

    name_format: ClassVar[names.NameFormat] = {
        **_Gemm.name_format,
        "num_sk_blocks": "skblocks",
        "strategy": STRATEGIES,
        "cache_policy": CACHE_POLICIES,
    }

    def __init__(
        self,
        *,
        strategy: str = "reduction",
        num_sk_blocks: int | None = None,
        cache_policy: str | int = "glc",
        **tuning: Any,
    ) -> None:
        super().__init__(**tuning)
        self.strategy = one_of("strategy", strategy, STRATEGIES)
        policy = dict(enumerate(CACHE_POLICIES)).get(cache_policy, cache_policy)  # type: ignore[arg-type]
        self.cache_policy = str(one_of("cache_policy", policy, CACHE_POLICIES))
        self.num_sk_blocks = None if num_sk_blocks == AUTOMATIC else optional_count("num_sk_blocks", num_sk_blocks, 0)
        if self.method == "direct":
            raise ValueError("method is 'direct', which has no tiles to share out; choose another")
        if self.k_batch is not None and self.num_sk_blocks is not None:
            raise ValueError("k_batch and num_sk_blocks are both given, and each says how K is cut; give one")
        self.split_k = SplitKConfig(self.k_batch, self.num_sk_blocks, self.strategy, self.cache_policy)
        self.is_repeatable = self.strategy != "atomic"
        if isinstance(self.mainloop, HopperMainloop):
            self.margin = BF16X6_SPLIT_MARGIN if self.mainloop.splits_floats else HOPPER_SPLIT_MARGIN

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceGemmStreamK"]:
        return cls._built([*(f"{name}_reduction_glc" for name in stream_k_instances(chip)), "atomic_glc"], chip)

"""DeviceGemm, DeviceBatchedGemm and DeviceGemmStreamK. They differ in their arguments and their schedules."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.epilogues.formula import bind
from ckcupy.ops import names
from ckcupy.ops.base import Argument
from ckcupy.ops.call import Request
from ckcupy.ops.checks import one_of
from ckcupy.ops.gemm.buffers import from_flat_buffers
from ckcupy.ops.gemm.course import Course, direct_course
from ckcupy.ops.gemm.posing import Packings, describe_gemm, pose_gemm
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import CACHE_POLICIES, STRATEGIES, Splitting
from ckcupy.ops.gemm.tuned import TunedProduct, optional_count
from ckcupy.ops.gemm.tunings import split_tunings
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.target import Array

AUTOMATIC = 0xFFFFFFFF  # Composable Kernel's word for no num_sk_blocks


class _Gemm(TunedProduct[GemmProblem]):
    problem_type = GemmProblem

    @staticmethod
    def make_argument(
        a: Array, b: Array, e: Array, *, epilogue: Any = None, dtype: Any = None, shape: Any = None, **flat: Any
    ) -> Argument[GemmProblem]:
        """Binds `e = epilogue(a @ b)` to its arrays. Sizes, strides and layouts are the arrays' own.

        With `shape=(M, N, K)`, the arrays are flat buffers instead, as in Composable Kernel, and these keywords apply:

        - `layouts`: for each of a, b and e, whether its rows ("row", the default) or columns ("col") are contiguous.
        - `strides`: how many elements apart those lie; -1, the default, for packed.
        - `operand_strides`: the same for each array that the epilogue was given, which makes those flat buffers too,
          in e's layout. A stride of 0 repeats one row or column.
        - `batch_count` and `batch_strides`: how many products there are, and how far apart their a, b and e lie.
        """
        formula = bind(epilogue)
        if shape is not None:
            (a, b, e), formula = from_flat_buffers((a, b, e), formula, shape, **flat)
        elif given := [name for name, value in flat.items() if value is not None]:
            raise TypeError(f"{given[0]} is no keyword for shaped arrays; for flat buffers, give shape=(M, N, K) too")
        return Argument.of(describe_gemm(_pose, a, b, (e,), formula, dtype, "e"))

    def course(self, problem: GemmProblem, chip: Chip) -> Course:
        if self.method == "direct":
            return direct_course(problem, chip)
        return self.tiled_course(problem, chip, self.splitting)

    def objection(self, problem: GemmProblem, chip: Chip) -> str | None:
        return self.course(problem, chip).objection

    def estimate(self, problem: GemmProblem, chip: Chip) -> float:
        return self.course(problem, chip).cycles

    def remarks(self, problem: GemmProblem, chip: Chip) -> list[str]:
        return self.course(problem, chip).remarks

    def launches(self, problem: GemmProblem, chip: Chip) -> Sequence[Launch]:
        return self.course(problem, chip).launches(chip)


class DeviceGemm(_Gemm):
    """E = epilogue(A @ B), in one tuning. With no keywords, the cost model picks the main loop for each problem.

    Args:
        tile: The (M, N, K) that a block multiplies in a step.
        stages: The steps that shared memory holds at once.
        method: "mma" is the portable kernel on matrix instructions (MFMA, WMMA, mma.sync), and "fma" the same on plain
            multiply-adds. "pingpong" and "cooperative" are the Hopper kernel, whose two warpgroups take tiles in turn
            or share each one. "direct" has no tiles, and is for vectors and the thinnest matrices.
        waves: For "mma" and "fma", how a block's waves are arranged over the tile. The default is (2, 2).
        cluster: For the Hopper kernel, how many blocks load together: 1, the default; 2, which share B; or 4, in a
            square, which share A too.
        swizzle: The rows of tiles in a band. Tiles are worked down a band before across, to share operands in L2.
        k_batch: Split-K: the parts into which each tile's K is cut, for as many tiles as a 64 MB workspace holds.
    """


class DeviceBatchedGemm(_Gemm):
    """A batch of `DeviceGemm`'s products, in one launch, with its tunings.

    Any number of batch axes broadcast as in NumPy, those of the epilogue's operands too, and nothing is copied for it.
    """


class DeviceGemmStreamK(_Gemm):
    """`DeviceGemm` with the K steps of its tiles shared out, so that no unit is left idle. It takes batches too.

    Args:
        strategy: "reduction" leaves each partial tile in a workspace, and a second kernel adds them in K order.
            "atomic" adds them to a cleared workspace as they come, so its last bits may vary; it runs only when named.
            Either way the sums are wide, and the second kernel runs the epilogue.
        num_sk_blocks: The number of shares, in place of the cost model's. With 0, no tile is split.
        k_batch: Split-K instead: every tile is cut into this many parts.
        cache_policy: For the workspace: "default", "glc", "slc" or "glc_slc", or AMD's bits for them, 0 to 3.
        tile, stages, method, waves, cluster, swizzle: As for `DeviceGemm`.
    """

    spelling: ClassVar[names.Spelling] = {
        **_Gemm.spelling,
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
        self.splitting = Splitting(self.k_batch, self.num_sk_blocks, self.strategy, self.cache_policy)
        self.is_repeatable = self.strategy != "atomic"

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceGemmStreamK"]:
        return cls._built([*(f"{tuning}_reduction_glc" for tuning in split_tunings(chip)), "atomic_glc"], chip)


def _pose(request: Request, dtype: Any, packings: Packings) -> GemmProblem:
    return pose_gemm(request, dtype, packings)[0]

"""DeviceGemm: its tunings, their names, and its arguments."""

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

from ckcupy.epilogues.formula import bind
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Call, Request
from ckcupy.ops.checks import integers, one_of, positive_pair
from ckcupy.ops.gemm.buffers import LAYOUTS, leading_stride, matrix_in
from ckcupy.ops.gemm.hopper import HopperLoop
from ckcupy.ops.gemm.parts import Tile
from ckcupy.ops.gemm.portable import PortableLoop
from ckcupy.ops.gemm.problem import GemmProblem, pose_gemm
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.target import Array

METHODS = "pingpong", "cooperative", "mma", "fma"
MAX_STAGES = 16

_HOPPER = """
    pingpong_128x192x64_stages4_cluster2     pingpong_128x192x64_stages4_cluster1
    pingpong_128x128x64_stages5_cluster2     pingpong_128x128x64_stages5_cluster1
    pingpong_64x128x64_stages7_cluster1      pingpong_64x64x64_stages8_cluster1
    cooperative_128x256x64_stages4_cluster2  cooperative_128x128x64_stages5_cluster1
"""
_NVIDIA = """
    mma_128x128x64_stages3_waves2x2  mma_128x128x32_stages4_waves2x2  mma_64x64x32_stages4_waves2x2
    fma_128x128x16_stages2_waves2x4
"""
_AMD = """
    mma_256x128x32_stages2_waves2x2  mma_128x128x32_stages2_waves2x2  mma_64x64x32_stages2_waves2x2
    fma_128x64x16_stages2_waves2x2
"""
_ANY_CHIP = "fma_64x64x16_stages2_waves2x2  fma_32x32x32_stages2_waves2x2"


class DeviceGemm(DeviceOperation[GemmProblem]):
    """E = epilogue(A @ B), in one tuning.

    Args:
        tile: The (M, N, K) that a block multiplies in a step.
        stages: The steps that shared memory holds at once.
        method: "mma" is the portable kernel on matrix instructions (MFMA, mma.sync), and "fma" the same on plain
            multiply-adds. "pingpong" and "cooperative" are the Hopper kernel, whose two warpgroups take tiles in turn
            or share each one.
        waves: For "mma" and "fma", how a block's waves are arranged over the tile. The default is (2, 2).
        cluster: For the Hopper kernel, how many blocks load B together: 1, the default, or 2.
    """

    problem_type = GemmProblem
    spelling: ClassVar = {"method": "", "tile": "", "stages": "stages", "cluster": "cluster", "waves": "waves"}

    def __init__(
        self,
        *,
        tile: Sequence[int] = (128, 128, 32),
        stages: int = 2,
        method: str = "mma",
        waves: Sequence[int] | None = None,
        cluster: int | None = None,
    ) -> None:
        self.method, self.tile = one_of("method", method, METHODS), Tile(*integers("tile", tile, 3))
        self.stages = one_of("stages", stages, range(2, MAX_STAGES + 1))
        is_portable = method in ("mma", "fma")
        if (cluster if is_portable else waves) is not None:
            raise ValueError(f"method {method!r} takes no {'cluster' if is_portable else 'waves'}; leave it out")
        self.waves = self.cluster = None
        self._loop: PortableLoop | HopperLoop
        if is_portable:
            self.waves = positive_pair("waves", waves or (2, 2))
            self._loop = PortableLoop(self.tile, self.stages, self.waves, uses_matrix_instruction=method == "mma")
        else:
            self.cluster = one_of("cluster", 1 if cluster is None else cluster, (1, 2))
            self._loop = HopperLoop(self.tile, self.stages, self.cluster, teams=2 if method == "pingpong" else 1)

    @classmethod
    @cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceGemm"]:
        tunings = f"{_HOPPER} {_AMD if chip.is_amd else _NVIDIA} {_ANY_CHIP}".split()
        instances = (cls.named(f"DeviceGemm_{tuning}", chip) for tuning in tunings)
        return tuple(instance for instance in instances if instance._loop.runs_on(chip))

    @staticmethod
    def make_argument(
        a: Array,
        b: Array,
        e: Array,
        *,
        epilogue: Any = None,
        dtype: Any = None,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        layouts: Sequence[str] | None = None,
        operand_strides: Sequence[int] | None = None,
    ) -> Argument[GemmProblem]:
        """Binds `e = epilogue(a @ b)` to its arrays. Sizes, strides and layouts are the arrays' own.

        With `shape=(M, N, K)`, the arrays are flat buffers instead, as in Composable Kernel. `layouts` then says of
        each of a, b and e whether its rows ("row", the default) or its columns ("col") are contiguous, and `strides`
        how many elements apart those lie (-1, the default, for packed). With `operand_strides`, one for each array
        that the epilogue was given, those are flat buffers too, in e's layout; a stride of 0 repeats one row or column.
        """
        formula = bind(epilogue)
        if shape is not None:
            m, n, k = integers("shape", shape, 3)
            layouts = tuple(layouts or ["row"] * 3)
            if min(m, n, k) < 0 or len(layouts) != 3 or not set(layouts) <= set(LAYOUTS):
                raise ValueError(f"shape is {shape} and layouts is {layouts}; give 3 sizes, and 3 of 'row' or 'col'")
            leading = integers("strides", (-1, -1, -1) if strides is None else strides, 3)
            a, b, e = (
                matrix_in(name, buffer, size, layout, leading_stride(name, size, layout, stride))
                for name, buffer, size, layout, stride in zip(
                    "abe", (a, b, e), ((m, k), (k, n), (m, n)), layouts, leading, strict=True
                )
            )
            if operand_strides is not None:
                formula = _with_flat_operands(formula, (m, n), layouts[2], operand_strides)
        elif any(option is not None for option in (strides, layouts, operand_strides)):
            raise TypeError(
                "strides, layouts and operand_strides describe flat buffers; give shape=(M, N, K) with them"
            )
        return Argument.of(Call(_pose, ("a", "b"), (a, b), (formula,), (e,), (dtype,), ("e",)))

    def objection(self, problem: GemmProblem, chip: Chip) -> str | None:
        return self._loop.objection(problem, chip)

    def estimate(self, problem: GemmProblem, chip: Chip) -> float:
        return self._loop.estimate(problem, chip)

    def launches(self, problem: GemmProblem, chip: Chip) -> Sequence[Launch]:
        return [self._loop.launch(problem, chip)]


def _pose(request: Request, dtype: Any) -> GemmProblem:
    return pose_gemm(request, dtype)[0]


def _with_flat_operands(formula: Any, shape: tuple[int, int], layout: str, operand_strides: Sequence[int]) -> Any:
    operands = list(formula.operands) if formula else []
    arrays = [place for place, operand in enumerate(operands) if not isinstance(operand, int | float)]
    for place, stride in zip(arrays, integers("operand_strides", operand_strides, len(arrays)), strict=True):
        name = formula.names[place]
        checked = leading_stride(name, shape, layout, stride, may_repeat=True)
        operands[place] = matrix_in(name, operands[place], shape, layout, checked)
    return formula and formula._replace(operands=tuple(operands))

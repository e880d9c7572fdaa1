"""Reads the tuning parameters that all operations on the GEMM main loops share."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

from ckcupy.ops import names
from ckcupy.ops.base import DeviceOperation, P
from ckcupy.ops.checks import integer, integers, one_of, positive_pair, refuse_parameters
from ckcupy.ops.gemm.fixup import least_fixup_cycles
from ckcupy.ops.gemm.hopper import CLUSTERS, HopperMainloop, HopperSplitMainloop
from ckcupy.ops.gemm.instances import data_parallel_instances
from ckcupy.ops.gemm.instructions.split import is_splitting_switched_off
from ckcupy.ops.gemm.mainloop import Mainloop
from ckcupy.ops.gemm.planner import GemmPlan, best, plan_gemm
from ckcupy.ops.gemm.portable import PortableMainloop, PortableSplitMainloop
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.gemm.schedule import SplitKConfig, Tile
from ckcupy.runtime.chips import Chip

METHODS = "pingpong", "cooperative", "mma", "fma", "direct", "mma_bf16x6", "wgmma_bf16x6"
PORTABLE_METHODS = "mma", "fma", "mma_bf16x6"
DEFAULT_TILES = {"pingpong": (128, 128, 64), "cooperative": (128, 128, 64), "mma_bf16x6": (64, 64, 32)}
MAX_STAGES = 16
# A tile with such short sides loads slowly. The cost model misses that, so its estimate is multiplied by a margin.
SMALL_TILE, SMALL_TILE_MARGIN = 16, 1.25

Self = TypeVar("Self", bound="GemmOperation[Any]")


class GemmOperation(DeviceOperation[P]):
    """An instance names a main loop. If it names none, the cost model picks a built-in one for each problem."""

    name_format: ClassVar[names.NameFormat] = {
        "method": METHODS,
        "tile": "",
        "stages": "stages",
        "cluster": "cluster",
        "waves": "waves",
        "swizzle": "swizzle",
        "k_batch": "kbatch",
    }

    def __init__(
        self,
        *,
        tile: Sequence[int] | None = None,
        stages: int | None = None,
        method: str | None = None,
        waves: Sequence[int] | None = None,
        cluster: int | None = None,
        swizzle: int | None = None,
        k_batch: int | None = None,
    ) -> None:
        self.swizzle, self.k_batch = optional_count("swizzle", swizzle), optional_count("k_batch", k_batch)
        self.split_k = None if self.k_batch is None else SplitKConfig(self.k_batch)
        given = {"tile": tile, "stages": stages, "waves": waves, "cluster": cluster}
        has_mainloop = any(value is not None for value in given.values())
        self.method = one_of("method", method or "mma", METHODS) if method or has_mainloop else None
        self.tile = self.stages = self.waves = self.cluster = None
        self.mainloop: Mainloop | None = None
        if self.method == "direct":
            refuse_parameters(self.method, **given, swizzle=swizzle, k_batch=k_batch)
        elif self.method:
            is_portable, splits_floats = self.method in PORTABLE_METHODS, self.method.endswith("bf16x6")
            self.tile = Tile(*integers("tile", tile or DEFAULT_TILES.get(self.method, (128, 128, 32)), 3))
            self.stages = one_of(
                "stages", stages or (2 if is_portable else 4), range(1 if is_portable else 2, MAX_STAGES + 1)
            )
            if is_portable:
                refuse_parameters(self.method, cluster=cluster)
                self.waves = positive_pair("waves", waves or (2, 2))
                kind = PortableSplitMainloop if splits_floats else PortableMainloop
                self.mainloop = kind(self.tile, self.stages, self.waves, self.method != "fma")
                self.margin = SMALL_TILE_MARGIN if max(self.tile[:2]) <= SMALL_TILE else 1.0
            elif splits_floats:
                refuse_parameters(self.method, waves=waves, cluster=cluster)
                self.mainloop = HopperSplitMainloop(self.tile, self.stages, 1, False)
            else:
                refuse_parameters(self.method, waves=waves)
                self.cluster = one_of("cluster", 1 if cluster is None else cluster, CLUSTERS)
                self.mainloop = HopperMainloop(self.tile, self.stages, self.cluster, method == "pingpong")

    @classmethod
    @functools.cache
    def instances_for(cls: type[Self], chip: Chip) -> Sequence[Self]:
        return cls._built(data_parallel_instances(chip), chip)

    @classmethod
    def _built(cls: type[Self], suffixes: Iterable[str], chip: Chip) -> Sequence[Self]:
        instances = (cls.named(f"{cls.__name__}_{suffix}", chip) for suffix in suffixes)
        return tuple(instance for instance in instances if not instance.mainloop or instance.mainloop.runs_on(chip))

    @property
    def is_switched_off(self) -> bool:
        return bool(self.mainloop and self.mainloop.splits_floats) and is_splitting_switched_off()

    def plan_tiled(self, problem: GemmProblem, chip: Chip, split_k: SplitKConfig | None) -> GemmPlan:
        """Returns the best plan on this instance's main loop, or on any built-in one if it names none."""
        if self.mainloop:
            return plan_gemm(problem, chip, self.mainloop, split_k, self.swizzle)
        mainloops = dict.fromkeys(
            op.mainloop for op in self.instances_for(chip) if op.mainloop and not op.is_switched_off
        )
        return best([plan_gemm(problem, chip, mainloop, split_k, self.swizzle) for mainloop in mainloops])

    def least_tiled_cycles(self, problem: GemmProblem, chip: Chip, *, is_split: bool) -> float:
        """Returns a lower bound on that plan's time."""
        if not self.mainloop:
            return 0
        return self.mainloop.least_cycles(problem, chip, is_split=is_split) + (
            least_fixup_cycles(chip) if is_split else 0
        )


def optional_count(name: str, value: int | None, least: int = 1) -> int | None:
    if value is not None and integer(name, value) < least:
        raise ValueError(f"{name} is {value}; it must be {least} or more")
    return None if value is None else int(value)

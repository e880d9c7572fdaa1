"""DeviceFilter, which cuts an image filter into passes over memory and launches them."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.filter.direct import DirectPass
from ckcupy.ops.filter.lowering import make_filter_call
from ckcupy.ops.filter.passes import Pass, Tile
from ckcupy.ops.filter.problem import FilterProblem, innermost_first
from ckcupy.ops.filter.separable import SeparablePass
from ckcupy.ops.filter.windows import dense_window, separable_windows
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor


@register
class DeviceFilter(DeviceOperation[FilterProblem]):
    """One instance of the filters of `ckcupy.ndimage`.

    Args:
        rows: The largest number of rows of the result that one thread computes. A separable window takes more, in
            proportion to this.
    """

    problem_type = FilterProblem
    name_format: ClassVar = {"rows": "rows"}

    def __init__(self, *, rows: int = 4) -> None:
        self.rows = one_of("rows", rows, (1, 2, 4, 8))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceFilter"]:
        return cls(rows=4), cls(rows=2)

    @staticmethod
    def make_argument(
        x: Array,
        weights: Any,
        out: Array,
        *,
        mode: Any = "reflect",
        cval: float = 0.0,
        origin: Any = 0,
        axes: Any = None,
        epilogue: Any = None,
        separable: bool = False,
    ) -> Argument[FilterProblem]:
        """Returns the argument for a correlation. It takes the keywords of `ckcupy.ndimage.correlate`.

        If the window is `separable`, `weights` has one list of numbers for each filtered axis.
        """
        options = x, weights, mode, origin, axes
        windows = separable_windows(*options) if separable else [dense_window(*options)]
        return Argument.of(make_filter_call(x, windows, out, cval, epilogue))

    def estimate(self, problem: FilterProblem, chip: Chip) -> float:
        return sum(each.cycles(tile, chip) for each, tile in _tiled_passes(problem, chip, self.rows))

    def notes(self, problem: FilterProblem, chip: Chip) -> list[str]:
        return [f"it makes {count} passes over memory"] if (count := len(problem.groups)) > 1 else []

    def build(self, problem: FilterProblem, plan: PlanBuilder) -> None:
        for each, tile in _tiled_passes(problem, plan.chip, self.rows):
            each.build(tile, plan)


@functools.lru_cache(16)
def _tiled_passes(problem: FilterProblem, chip: Chip, rows: int) -> list[tuple[Pass, Tile]]:
    """Returns each pass with its best tile. The estimate and the launches of an instance share this search."""
    return [(each, each.best_tile(chip, rows)) for each in _passes(problem)]


@functools.lru_cache(16)
def _passes(problem: FilterProblem) -> list[Pass]:
    """Returns the passes in order. All but the last write to the workspace."""
    x, (*earlier, last) = problem.x, problem.groups
    order = innermost_first(x)[::-1]  # of the workspace, so that every pass has the same columns
    stored = problem.writes[0].dtype if problem.truncates else problem.acc_dtype
    passes: list[Pass] = []
    for number, group in enumerate(earlier):
        partly = Tensor.packed_in_order("the workspace", f"filtered {number % 2}", stored, x.shape, order)
        passes.append(DirectPass(problem, x, group, Epilogue.plain(problem.sum_dtype, partly)))
        x = partly
    kind = DirectPass if len(last) == 1 else SeparablePass
    return [*passes, kind(problem, x, last, problem.epilogue, problem.reductions)]

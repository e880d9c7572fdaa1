"""DeviceElementwise and DeviceRows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ckcupy.fusion.operations.argument import argument_of
from ckcupy.fusion.operations.launches import chain_launch, registers_of
from ckcupy.fusion.operations.problems import ElementwiseProblem, RowsProblem
from ckcupy.fusion.operations.shifts import Stencil
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.checks import one_of
from ckcupy.ops.copy.cost import PermuteCosts, direct_cost, registers_cost
from ckcupy.ops.copy.launches import patch_launch
from ckcupy.ops.copy.tiling import PatchAccess, Sides, Tiling
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.registry import register
from ckcupy.ops.row_kernel import RowOperation
from ckcupy.runtime.chips import REGISTER_FILE, Chip
from ckcupy.runtime.tensors import WIDEST_ACCESS

METHODS = "direct", "registers", "shifted"
PATCH_BYTES = 64  # of one array, in a transposing patch
MAX_LOADED_VALUES = 96  # that a thread holds of a stencil's views
ANY_TRIPS = 2**22  # so that one block takes a row of any length
MERGING_CYCLES = 3  # of a compute unit, for each thread (H200, 16,384 bodies: 431 us with 128 threads, 573 with 512)
FEW_THREADS = 128  # in a block, with which a thread may have all the registers that it can address


@register
class DeviceElementwise(DeviceOperation[ElementwiseProblem]):
    """One instance of a fused function's formula, which may have several results and read shifted views of one array.

    Args:
        method: "direct" gives a thread one vector of neighbouring elements, and "registers" a small patch, for arrays
            that are contiguous along different axes. "shifted" is for stencils: it aligns the patches, and views of one
            array share their loads.
        threads: The number of threads in a block.
        rows: The number of rows in a patch of the "shifted" method.
    """

    problem_type = ElementwiseProblem
    name_format: ClassVar = {"method": METHODS, "threads": "threads", "rows": "rows"}

    def __init__(self, *, method: str = "direct", threads: int = 256, rows: int = 1) -> None:
        self.method = one_of("method", method, METHODS)
        self.threads = one_of("threads", threads, (64, 128, 256, 512, 1024))
        self.rows = one_of("rows", rows, (1, 2, 4, 8) if method == "shifted" else (1,))

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceElementwise"]:
        return cls(), cls(method="registers"), *(cls(method="shifted", rows=rows) for rows in (1, 2, 4))

    @staticmethod
    def make_argument(function: Callable[..., Any], *args: Any) -> Argument[ElementwiseProblem]:
        """Returns the argument for a function that `ck.fuse` makes into one formula. Its results are `call.outs`."""
        return argument_of(ElementwiseProblem, function, args)

    def unsupported_reason(self, problem: ElementwiseProblem, chip: Chip) -> str | None:
        if self.method == "registers" and problem.transposed_input is None:
            return "all the arrays are contiguous along the same axis"
        if self.method == "shifted" and not _stencil(problem).has_shifts:
            return "it is for shifted or unaligned views with long, contiguous rows"
        return None

    def estimate(self, problem: ElementwiseProblem, chip: Chip) -> float:
        """Returns the cost of a copy with such accesses. A stencil's is less, and counts a thread's loads."""
        costs, sides = PermuteCosts.of(chip), _sides(problem)
        if self.method != "shifted":
            moved, latency = (direct_cost if self.method == "direct" else registers_cost)(
                sides, self._tiling(sides), costs
            )
            return costs.launch + latency + moved / chip.compute_units * costs.byte
        stencil = _stencil(problem)
        lines = stencil.loaded_lines(self.rows)
        patch_bytes = self.rows * stencil.width * problem.outputs[0].dtype.itemsize
        return (lines / self.rows + 2 * max(0, WIDEST_ACCESS / patch_bytes - 1)) * (
            1 + lines * stencil.width // MAX_LOADED_VALUES
        )

    def build(self, problem: ElementwiseProblem, plan: PlanBuilder) -> None:
        formula = problem.formula
        if self.method == "shifted":
            tiling = _stencil(problem).tiling(self.rows)
            outputs, inputs = _stencil(problem).parts(tiling)
        else:
            tiling = self._tiling(sides := _sides(problem))
            accesses = [PatchAccess.of(x, number, tiling) for number, x in enumerate(sides.tensors)]
            outputs = [accesses[index].part(index, value, tiling) for index, value in enumerate(formula.results)]
            inputs = [
                accesses[len(outputs) + index].part(index, value, tiling) for index, value in enumerate(formula.inputs)
            ]
        parts = tiling, formula.code, outputs, inputs
        plan.launch(patch_launch("fused_formula", self.threads, *parts, alternates=self.method == "shifted"))

    def _tiling(self, sides: Sides) -> Tiling:
        return sides.in_vectors() if self.method == "direct" else sides.in_patches(PATCH_BYTES)


@register
class DeviceRows(RowOperation[RowsProblem]):
    """One instance of a fused function's chain of reductions along the same axes, with the formulas between them.

    It takes `DeviceSoftmax`'s keywords. A reduction that needs another's result can only have the "block" method.
    """

    problem_type = RowsProblem
    trip_counts = range(1, ANY_TRIPS + 1)
    launch = staticmethod(chain_launch)

    @classmethod
    @functools.cache
    def instances_for(cls, chip: Chip) -> Sequence["DeviceRows"]:
        blocks = [(FEW_THREADS, 1), (256, 1), (512, 1), (512, 2), (FEW_THREADS, ANY_TRIPS), (512, ANY_TRIPS)]
        return *(cls(method="block", threads=n, trips=trips) for n, trips in blocks), cls(), cls(threads=FEW_THREADS)

    @staticmethod
    def make_argument(function: Callable[..., Any], *args: Any) -> Argument[RowsProblem]:
        """Returns the argument for a function that `ck.fuse` makes into one chain. Its results are `call.outs`."""
        return argument_of(RowsProblem, function, args)

    def estimate(self, problem: RowsProblem, chip: Chip) -> float:
        """A sum over pairs reads from the caches, so no wait for memory hides its threads' merging of their states."""
        cycles = super().estimate(problem, chip)
        if not problem.is_pairwise:
            return cycles
        thread_map = self._thread_map(problem, chip)
        return cycles + thread_map.tiles * thread_map.splits * self.threads * MERGING_CYCLES / chip.compute_units

    def unsupported_reason(self, problem: RowsProblem, chip: Chip) -> str | None:
        if self.method != "block" and any(x.stage for x in problem.chain.reductions):
            return "one of the reductions needs another's result, so a row cannot be split between blocks"
        if (
            self.threads > FEW_THREADS
            and self.threads * registers_of(problem, self._thread_map(problem, chip)) > REGISTER_FILE
        ):
            return "a block of so many threads has too few registers for each"
        return super().unsupported_reason(problem, chip)


_stencil = functools.lru_cache(16)(Stencil)


@functools.lru_cache(16)
def _sides(problem: ElementwiseProblem) -> Sides:
    source = problem.transposed_input
    if source is None:
        source = problem.inputs.index(max(problem.elementwise_reads, key=lambda x: x.distinct_bytes))
    return Sides([*problem.outputs, *problem.inputs], len(problem.outputs) + source)

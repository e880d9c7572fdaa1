"""The last step: chooses an instance for each kernel's problem, and launches them in order."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ckcupy.functions.dispatch import choose
from ckcupy.fusion.buffers import Place, plan_buffers
from ckcupy.fusion.cut import cut
from ckcupy.fusion.graph import Graph
from ckcupy.fusion.inline import inline
from ckcupy.fusion.lower import lower
from ckcupy.fusion.results import Run
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.target import Target

PROGRAMS_KEPT = 256


class Compilation:
    """What each step makes of a graph. No kernel is compiled for it.

    A call's run-time values form one list: 0, the workspace's address, the results' addresses, the arrays' addresses,
    and the scalars. Each of a kernel's run-time arguments is one of those, plus an offset.
    """

    def __init__(self, graph: Graph, chip: Chip) -> None:
        self.graph, self.expressions = graph, inline(graph)
        self.kernels = cut(graph, self.expressions, chip)
        self.buffers = plan_buffers(graph, self.kernels)
        self.lowered = [lower(kernel, self.buffers) for kernel in self.kernels]
        first_array = 2 + len(graph.results)
        starts = {"zero": 0, "workspace": 1, "result": 2, "argument": first_array, "scalar": first_array + graph.arrays}

        def located(place: Place) -> tuple[int, int]:
            return starts[place.source] + place.number, place.offset

        self.sources = [list(map(located, kernel.places)) for kernel in self.lowered]

    def arguments(self, kernel: int, run: Run, workspace: int) -> list[Any]:
        return list(_picker(self.sources[kernel])([0, workspace, *run.addresses, *run.scalars]))


class Program:
    """A graph's kernels, compiled and loaded. It serves any arrays of the same layouts."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.compilation = compilation = Compilation(graph, chip := target.chip)
        chosen = functools.cache(lambda problem, instance: choose(problem, chip, instance)[0])
        steps = [(kernel.problem, chosen(kernel.problem, kernel.instance)) for kernel in compilation.lowered]
        if len(distinct := dict.fromkeys(steps)) > 1:
            for problem, instance in distinct:
                instance.require_support(problem, chip)
                target.check_size(problem.work)
            target.compile_in_parallel([x for p, op in distinct if p.has_results for x in op.launches(p, chip)])
        plans = [instance.plan(problem, target) for problem, instance in steps]
        self._plans = list(zip(plans, map(_picker, compilation.sources), strict=True))
        self._workspace_bytes = compilation.buffers.workspace_bytes

    def run(self, target: Target, values: tuple[Any, ...]) -> None:
        """Launches the kernels. `values` holds the results' addresses, then the arrays', and then the scalars."""
        workspace = target.scratch((self._workspace_bytes,), BYTE) if self._workspace_bytes else None
        values = 0, 0 if workspace is None else target.address(workspace), *values
        for plan, pick in self._plans:
            plan.run(pick(values))


program_for = functools.lru_cache(PROGRAMS_KEPT)(Program)


def _picker(sources: Sequence[tuple[int, int]]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Returns the function that makes a kernel's run-time arguments of a call's run-time values."""
    if len(sources) > 1 and not any(offset for _, offset in sources):
        return operator.itemgetter(*(place for place, _ in sources))
    return lambda values: [values[place] + offset if offset else values[place] for place, offset in sources]

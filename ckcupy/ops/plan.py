"""A problem's kernels, compiled and ready to launch on any arrays of the same layout."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Protocol

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.runtime.launch import Launch, RuntimeArgs
from ckcupy.runtime.target import Launcher, Target
from ckcupy.runtime.tensors import Tensor, round_up

WORKSPACE_ALIGNMENT = 256


class Problem(Protocol):
    """What an operation is asked to do, without addresses. It is hashable."""

    @property
    def reads(self) -> Sequence[Tensor]:
        """Arrays of which any element may be needed for any result."""

    @property
    def operands(self) -> Sequence[Tensor]:
        """Arrays of the result's shape, whose elements are each needed for one result."""

    @property
    def writes(self) -> Sequence[Tensor]: ...

    @property
    def work(self) -> int:
        """Multiply-adds, or elements."""

    @property
    def summary(self) -> str:
        """What its arrays do not tell. Stored winners are found by it, so its wording is part of their format."""

    @property
    def formulas(self) -> Sequence[TypedFormula]: ...


def has_results(problem: Problem) -> bool:
    return any(out.size for out in problem.writes)


class Hazards:
    """Finds arrays whose memory a launch might overwrite before it has read them."""

    def __init__(self, problem: Problem) -> None:
        self._pairs = [
            (written, read, is_elementwise and _same_layout(written, read))
            for written in problem.writes
            for is_elementwise, group in ((False, problem.reads), (True, problem.operands))
            for read in group
            if written.size and read.size
        ]

    def first(self, args: RuntimeArgs) -> tuple[Tensor, Tensor] | None:
        """An output and an input that may overlap. An operand that is exactly the output is no hazard."""
        for written, read, may_be_same in self._pairs:
            gap = args[read.arg_index] - args[written.arg_index]
            if written.span[0] - read.span[1] < gap < written.span[1] - read.span[0] and not (may_be_same and gap == 0):
                return written, read
        return None


class Plan:
    """Its workspace is one allocation, made at each run."""

    def __init__(self, target: Target, problem: Problem, launches: Sequence[Launch]) -> None:
        self._target = target
        by_size = sorted((x for launch in launches for x in launch.workspace), key=lambda x: x.span[1])
        workspace = {x.arg_index: x for x in by_size}  # launches that use a slot in turn need only the largest
        sizes = [
            workspace[arg_index].span[1] if arg_index in workspace else 0
            for arg_index in range(min(workspace, default=0), 0)
        ]
        *self._offsets, self.workspace_bytes = accumulate((round_up(x, WORKSPACE_ALIGNMENT) for x in sizes), initial=0)
        tensors = [*problem.reads, *problem.operands, *problem.writes, *workspace.values()]
        self._steps: list[Launcher] = []
        for launch in launches:
            self._steps += [partial(launch.preprocess, target)] if launch.preprocess else []
            self._steps.append(target.load(launch, tensors))

    def run(self, args: RuntimeArgs) -> None:
        if self._offsets:
            workspace = self._target.workspace(self.workspace_bytes)
            start = self._target.address(workspace)
            args = [*args, *[start + offset for offset in self._offsets]]
        for step in self._steps:
            step(args)


def _same_layout(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.strides, a.dtype.itemsize) == (b.shape, b.strides, b.dtype.itemsize)

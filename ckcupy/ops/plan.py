"""A plan is the launches of one problem, with their workspace. It serves any arrays of the same layout."""

from functools import partial
from itertools import accumulate

from ckcupy.ops.problem import Problem
from ckcupy.ops.registry import default_instance
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BYTE, DType
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import WORKSPACE, RuntimeArgs
from ckcupy.runtime.target import Target
from ckcupy.runtime.tensors import WIDEST_ACCESS, Shape, Tensor, round_up

WORKSPACE_ALIGNMENT = 256


class PlanBuilder:
    """Collects the steps of a plan, and the sizes of the named parts of its workspace.

    Steps that use the same name share that part, which is as large as the largest of them needs.
    """

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.steps: list[Launch | Tensor] = []  # a tensor is one to be cleared
        self.workspace_bytes: dict[str, int] = {}

    @property
    def launches(self) -> list[Launch]:
        return [step for step in self.steps if isinstance(step, Launch)]

    def workspace(self, name: str, shape: Shape, dtype: DType) -> Tensor:
        """Returns a C-contiguous tensor in that part of the workspace."""
        self.reserve(tensor := Tensor.packed(name, name, dtype, shape))
        return tensor

    def reserve(self, *tensors: Tensor) -> None:
        """Makes room for those of the tensors that lie in the workspace, up to a whole number of 16-byte chunks."""
        for x in tensors:
            if isinstance(x.buffer, str):
                end = round_up(x.offset + x.span[1], WIDEST_ACCESS)
                self.workspace_bytes[x.buffer] = max(end, self.workspace_bytes.get(x.buffer, 0))

    def launch(self, launch: Launch) -> None:
        self.steps.append(launch)

    def clear(self, tensor: Tensor) -> None:
        """Zeroes a tensor that `workspace` returned."""
        self.steps.append(tensor)

    def add(self, problem: Problem) -> None:
        """Adds the steps of another operation's problem, with that operation's default instance."""
        if problem.has_results:
            self.reserve(*problem.tensors)
            default_instance(problem, self.chip).build(problem, self)


class Plan:
    """The steps, compiled and loaded. The workspace is one allocation, which is made at each run."""

    def __init__(self, target: Target, problem: Problem, built: PlanBuilder) -> None:
        self._target, sizes = target, built.workspace_bytes
        *starts, self.workspace_bytes = accumulate(
            (round_up(x, WORKSPACE_ALIGNMENT) for x in sizes.values()), initial=0
        )
        self._offsets = dict(zip(sizes, starts, strict=True))
        parts = (Tensor.packed(name, name, BYTE, (size,)) for name, size in sizes.items())
        tensors = [*problem.tensors, *parts] if target.chip.emulated else []  # only the emulator checks each access
        if len(built.steps) > 1:
            target.compile_in_parallel(built.launches)
        self._steps = [
            target.load(step, tensors, self._offsets) if isinstance(step, Launch) else partial(self._clear, step)
            for step in built.steps
        ]

    def run(self, args: RuntimeArgs) -> None:
        if self._offsets:
            workspace = self._target.workspace(self.workspace_bytes)
            args = [*args, self._target.address(workspace)]
        for step in self._steps:
            step(args)

    def _clear(self, tensor: Tensor, args: RuntimeArgs) -> None:
        self._target.clear(args[WORKSPACE] + self._offsets[str(tensor.buffer)], tensor.span[1])

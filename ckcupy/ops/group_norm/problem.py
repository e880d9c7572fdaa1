"""A group norm is a layer norm of a view that has an axis for the groups, and then one for each group's channels."""

from collections.abc import Sequence

from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.problem import Problem
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor


@record
class GroupNormProblem(Problem):
    """A group norm runs either as one layer norm or as several steps. Its epilogue is that of the layer norm.

    Attributes:
        rows: The layer norm, each of whose rows is one group of one image.
        by_channels: Steps with the same result, which read whole pixels. They exist only for 16-bit channels-last
            images, since they round each mean to float32.
    """

    rows: NormProblem
    epilogue: Epilogue
    by_channels: tuple[Problem, ...]

    @property
    def reads(self) -> Sequence[Tensor]:
        return ()

    @property
    def elementwise_reads(self) -> Sequence[Tensor]:
        return self.rows.elementwise_reads

    @property
    def summary(self) -> str:
        return f"grouped {self.rows.summary}"

    @property
    def work(self) -> int:
        return self.rows.work

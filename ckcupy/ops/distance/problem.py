"""The distances between the rows of x and those of y: all of them, or each x's k least."""

from ckcupy.formula.trace import Trace
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.problem import Problem
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Tensor, format_sizes

# These metrics can be found from a product. They are in the order of the kernels' `Metric`.
EXPANDED_METRICS = "euclidean", "sqeuclidean", "cosine"


@record
class DistanceProblem(Problem):
    """The epilogue's arrays have a row for each of x's. If the nearest are wanted, it has indices and no formula.

    Attributes:
        ab_dtype: The type in which the centred points are multiplied.
        real: The type in which distances are computed.
        formula: The epilogue's formula before it was given types, if the user passed one.
    """

    x: Tensor
    y: Tensor
    metric: str
    ab_dtype: DType
    real: DType
    epilogue: Epilogue
    formula: Trace | None = None

    @property
    def reads(self) -> tuple[Tensor, ...]:
        """Returns the epilogue's arrays too, since it runs twice on close pairs."""
        return self.x, self.y, *self.epilogue.arrays

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def summary(self) -> str:
        wanted = f", the {self.writes[0].shape[1]} nearest" if self.epilogue.indices else ""
        return f"{self.ab_dtype} {self.metric} distances {format_sizes((self.x.shape[0], *self.y.shape))}{wanted}"

    @property
    def work(self) -> int:
        return self.x.shape[0] * self.y.shape[0] * max(self.x.shape[1], 1)

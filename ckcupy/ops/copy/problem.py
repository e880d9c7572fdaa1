"""A copy as the kernels see it: destination = formula(source, inputs), where all have one shape."""

from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula
from ckcupy.ops.problem import Problem
from ckcupy.ops.strided import TensorOrScalar
from ckcupy.runtime.dtypes import require_kernel_type
from ckcupy.runtime.records import record, replace
from ckcupy.runtime.tensors import Tensor, format_sizes


@record
class CopyProblem(Problem):
    source: Tensor
    epilogue: Epilogue

    @property
    def destination(self) -> Tensor:
        return self.writes[0]

    @property
    def inputs(self) -> tuple[TensorOrScalar, ...]:
        """Returns the formula's arguments: the source, and then the operands."""
        return self.source, *self.epilogue.inputs

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return self.source, *self.epilogue.arrays

    @property
    def summary(self) -> str:
        return f"{self.source.dtype} copy {format_sizes(self.destination.shape)}"

    @property
    def work(self) -> int:
        return self.destination.size


def lower_copy(source: Tensor, destination: Tensor, formula: UntypedFormula | None = None) -> CopyProblem:
    """Returns the copy of a source that broadcasts to the destination. With no formula, it converts as `astype`."""
    for x in (source, destination):
        require_kernel_type(x.name, x.dtype)
    while source.ndim > destination.ndim and source.shape[0] == 1:
        source = replace(source, shape=source.shape[1:], strides=source.strides[1:])
    source = source.broadcast_to(destination.shape)
    if formula is None:
        return CopyProblem(source, Epilogue.plain(source.dtype, destination))
    return CopyProblem(source, Epilogue.of(formula, Accumulator(source.dtype), destination, is_type_given=True))

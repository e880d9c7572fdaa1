"""A row operation as the kernel sees it: results = epilogue(scaled(term(inputs)))."""

import math

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.row_kernel import RowProblem
from ckcupy.ops.strided import TensorOrScalar
from ckcupy.ops.thread_map import ReduceDims
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.program import template
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes

SOFTMAXES = "softmax", "log_softmax"
DEFAULT_EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6}


@record
class NormProblem(RowProblem):
    op: str
    eps: float
    shape: Shape
    axes: tuple[int, ...]
    inputs: tuple[TensorOrScalar, ...]  # the term's arguments, of that shape
    term: TypedFormula
    real: DType
    epilogue: Epilogue
    fast_math: bool  # whether the result is too narrow to show a quick exponential's error
    has_small_range: bool  # whether the squares of any elements can be summed as they are

    @property
    def reads(self) -> tuple[Tensor, ...]:
        """Returns no arrays, so that `out` may be the input: a thread writes only elements that it has read."""
        return ()

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return *(x for x in self.inputs if isinstance(x, Tensor)), *self.epilogue.arrays

    @property
    def summary(self) -> str:
        return f"{self.inputs[0].dtype} {self.op} {format_sizes(self.shape)} over {list(self.axes)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.epilogue.formula

    @property
    def work(self) -> int:
        return math.prod(self.shape)

    @property
    def unvectorized_dims(self) -> ReduceDims:
        """Returns the merged axes, each of which has the strides of the inputs and then those of the epilogue."""
        return ReduceDims.of(self.shape, self.axes, self.inputs, self.epilogue.tensors, self.state_bytes)

    @property
    def held_bytes(self) -> int:
        return self.real.itemsize

    @property
    def has_costly_statistics(self) -> bool:
        """On contiguous float64 rows, half the threads take a fifth less time (H200, rows of 3,000 to 12,000)."""
        return self.real.itemsize == 8 and self.dims.is_rowwise and self.dims.vector.length > 1

    @property
    def statistic(self) -> str:
        """Returns the C++ type of the row's statistic, from kernels/norm/statistics.h."""
        if self.op in SOFTMAXES:
            return template("Softmax", self.real, self.op == "log_softmax", self.fast_math)
        keeping = template("AsSum" if self.has_small_range else "AsSumOrRoot", self.real)
        return template("LayerNorm" if self.op == "layer_norm" else "RmsNorm", self.real, keeping)

    @property
    def state_bytes(self) -> int:
        return self.real.itemsize * {"layer_norm": 4, "rms_norm": 1}.get(self.op, 2)

"""A copy as the kernels see it: destination = formula(source, operands), all of one shape."""

from dataclasses import dataclass, replace

from ckcupy.epilogues.codegen import TypedFormula, identity
from ckcupy.ops.formulas import Accumulator, Epilogue, UntypedFormula
from ckcupy.ops.strided import Operand
from ckcupy.runtime.dtypes import require_kernel_type
from ckcupy.runtime.tensors import Tensor, spelled


@dataclass(frozen=True)
class CopyProblem:
    destination: Tensor
    inputs: tuple[Operand, ...]  # the source, then the formula's operands
    formula: TypedFormula

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self.inputs if isinstance(x, Tensor))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (self.destination,)

    @property
    def summary(self) -> str:
        return f"{self.inputs[0].dtype} copy {spelled(self.destination.shape)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return (self.formula,)

    @property
    def work(self) -> int:
        return self.destination.size


def lower_copy(source: Tensor, destination: Tensor, formula: UntypedFormula | None) -> CopyProblem:
    """With no formula, elements are converted as by `astype`."""
    for x in (source, destination):
        require_kernel_type(x.name, x.dtype)
    while source.ndim > destination.ndim and source.shape[0] == 1:
        source = replace(source, shape=source.shape[1:], strides=source.strides[1:])
    source = source.broadcast_to(destination.shape)
    if formula is None:
        return CopyProblem(destination, (source,), identity(source.dtype))
    typed, operands = Epilogue.of(formula, Accumulator(source.dtype), destination, is_type_given=True)
    return CopyProblem(destination, (source, *operands), typed)

"""A reduction as the kernel sees it: results = epilogue(fold(term(inputs)))."""

import math
from dataclasses import dataclass, replace

from ckcupy.epilogues.codegen import TypedFormula
from ckcupy.ops.reduce.operators import ReduceOp
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.strided import Operand
from ckcupy.runtime.tensors import Shape, Tensor, spelled


@dataclass(frozen=True)
class ReduceProblem:
    shape: Shape
    axes: tuple[int, ...]  # that are reduced
    inputs: tuple[Operand, ...]  # the term's arguments, of that shape
    term: TypedFormula
    reduce_op: ReduceOp
    divisor: float  # of a mean or a variance
    results: Results  # of that shape too, with no stride along the reduced axes
    is_linear: bool  # so that the results of parts add up to the result of the whole
    mask: Tensor | None = None  # of that shape; only the terms at which it is true count
    stored_as: "ReduceProblem | None" = None  # the problem under which its winner is stored, if that is another

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(x for x in (*self.inputs, self.mask) if isinstance(x, Tensor))

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(map(self._kept, self.results.epilogue.arrays))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return tuple(map(self._kept, self.results.outputs))

    @property
    def summary(self) -> str:
        return f"{self.reads[0].dtype} reduce {self.reduce_op.stored_name} {spelled(self.shape)} over {list(self.axes)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.results.epilogue.formula

    @property
    def work(self) -> int:
        return max(math.prod(self.shape), self.writes[0].size)

    def _kept(self, x: Tensor) -> Tensor:
        return replace(x, shape=tuple(1 if axis in self.axes else n for axis, n in enumerate(self.shape)))

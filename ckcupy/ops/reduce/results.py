"""The outputs of a reduction or a pooling. kernels/reduce/epilogue.h is the other side of this file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ckcupy.ops.formulas import Epilogue
from ckcupy.ops.strided import Access, Axis, Operand
from ckcupy.runtime.dtypes import I64
from ckcupy.runtime.launch import Fields
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import Tensor


class Results(NamedTuple):
    values: Tensor | None
    indices: Tensor | None
    epilogue: Epilogue

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(x for x in (self.values, self.indices) if x)

    @property
    def tensors(self) -> tuple[Operand | None, ...]:
        return self.values, self.indices, *self.epilogue.operands

    def map(self, change: Callable[[Tensor], Tensor]) -> "Results":
        values, indices = (x and change(x) for x in (self.values, self.indices))
        return Results(values, indices, self.epilogue.map(change))

    def part(self, vector: Axis, axes: Sequence[Axis], reduce_op: str = "ReduceOp") -> tuple[str, Fields]:
        """The type `Results`, of a fold and `Formula`, and its parameters. An axis's last strides are for these."""
        accesses = [
            Access.of(x, i, vector, axes) if x else None for i, x in enumerate(self.tensors, -len(self.tensors))
        ]
        value, *operand_types = self.epilogue.formula.inputs
        roles = [(0, value), (0, I64), *enumerate(operand_types)]
        accessors = [x.accessor(*role) if x else "Unwanted" for x, role in zip(accesses, roles, strict=True)]
        fields = tuple(x.fields() if x else (0,) * (2 + len(axes)) for x in (*accesses, None))
        return template("Epilogue", reduce_op, "Formula", len(axes), *accessors), fields

"""The epilogue, which every operation ends with: a formula of each accumulator, whose value goes to the result."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from ckcupy.formula.codegen import TypedFormula, identity, specialise
from ckcupy.formula.promotion import ValueType
from ckcupy.ops.formulas import UntypedFormula
from ckcupy.ops.strided import Access, Axis, TensorOrScalar, unused_tensor
from ckcupy.runtime.dtypes import F32, F64, I32, I64, DType, is_float
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Shape, Tensor


class Accumulator(NamedTuple):
    """The value that an operation hands to its epilogue."""

    dtype: DType
    element: DType | None = None  # if the value is an element of the input, the dtype that the formula sees instead
    real: DType | None = None  # the narrowest float type to compute in, if that does not follow from `dtype`
    is_product: bool = False


class Epilogue(NamedTuple):
    """`values = formula(accumulator, *inputs)`. A reduction may write `indices` too, or instead.

    All its arrays have the same shape.
    """

    formula: TypedFormula
    inputs: tuple[TensorOrScalar, ...]
    values: Tensor | None
    indices: Tensor | None = None

    @classmethod
    def plain(cls, accumulator: DType, values: Tensor | None) -> "Epilogue":
        """Returns the epilogue that only converts, as `astype` does."""
        return cls(identity(accumulator), (), values)

    @classmethod
    def of(
        cls, untyped: UntypedFormula | None, accumulator: Accumulator, result: Tensor, *, is_type_given: bool
    ) -> "Epilogue":
        """Gives a user's formula its types, and checks that its value can be stored in the result."""
        if untyped is None:
            if is_float(accumulator.dtype) and not is_float(result.dtype):
                raise TypeError(
                    f"{result.name} would be {result.dtype}, but the sums are {accumulator.dtype}; choose a type of "
                    "the same kind, or pass an epilogue, whose value is rounded and saturated: "
                    "`epilogue=lambda acc: acc`"
                )
            return cls.plain(accumulator.dtype, result)
        formula = _typed(untyped, accumulator, result.dtype)
        if formula.is_float and not is_float(result.dtype) and not is_type_given:
            raise TypeError(
                f"the operands are {result.dtype}, but the epilogue's value is a float; "
                "say what the result should be with dtype= or out="
            )
        inputs = tuple(x.broadcast_to(result.shape) if isinstance(x, Tensor) else x for x in untyped.operands)
        return cls(formula, inputs, result)

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """Returns the inputs that are not scalars."""
        return tuple([x for x in self.inputs if isinstance(x, Tensor)]) if self.inputs else ()

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(filter(None, (self.values, self.indices)))

    @property
    def tensors(self) -> tuple[TensorOrScalar | None, ...]:
        """Returns every array and scalar that it touches, in the order of its kernel parameters."""
        return self.values, self.indices, *self.inputs

    def map(self, change: Callable[[Tensor], Tensor]) -> "Epilogue":
        """Returns it with `change(x)` in place of each array, in the order of `tensors`."""
        values, indices, *inputs = [change(x) if isinstance(x, Tensor) else x for x in self.tensors]
        return Epilogue(self.formula, tuple(inputs), values, indices)  # type: ignore[arg-type]

    def broadcast_over_terms(self, shape: Shape) -> "Epilogue":
        """Broadcasts its arrays to a reduction's shape. The reduced axes come last, and the arrays may lack them."""
        return self.map(lambda x: replace(x, shape=shape, strides=(*x.moving_strides, *(0,) * (len(shape) - x.ndim))))

    def with_arrays(self, arrays: Iterable[Tensor]) -> "Epilogue":
        """Returns it with other arrays: first its outputs, and then its inputs."""
        rest = iter(arrays)
        return self.map(lambda _: next(rest))

    def strided(
        self, vector: Axis, axes: Sequence[Axis], reduce_op: str = "ReduceOp", aligned: Container[Tensor] = ()
    ) -> Part:
        """Returns it as the `Epilogue` of kernels/reduce/epilogue.h. Its `tensors` have each axis's last strides.

        The kernel sees to it that the vectors of the `aligned` arrays are aligned, whatever the strides.
        """
        accesses = [
            Access.of(x, i, vector, axes, x in aligned) if x else None
            for i, x in enumerate(self.tensors, -len(self.tensors))
        ]
        types = self.formula.inputs  # those of one or more accumulators, and then those of the inputs
        roles = [(0, types[0]), (0, I64), *enumerate(types[len(types) - len(self.inputs) :])]
        accessors = [x.accessor(*role) if x else "Unwanted" for x, role in zip(accesses, roles, strict=True)]
        values, positions, *operands = (x.fields() if x else unused_tensor(len(axes)) for x in (*accesses, None))
        fields: Struct = {"values": values, "positions": positions, "operands": operands}
        return Part(template("Epilogue", reduce_op, "Formula", len(axes), *accessors), fields)


def _typed(untyped: UntypedFormula, accumulator: Accumulator, output: DType) -> TypedFormula:
    """Gives the formula its types. For speed, an int32 product meets floats in float32, unless an array is float64."""
    dtype, element, real, is_product = accumulator
    arrays = output, *(x.dtype for x in untyped.operands if isinstance(x, Tensor))
    default_float = F32 if is_product and dtype == I32 and F64 not in arrays else F64
    if real is None:
        real = F64 if dtype.itemsize == F64.itemsize or output == F64 else F32
    first = ValueType(dtype if element is None else element)
    return specialise(untyped.traced(first, default_float), dtype, real, output)

"""The problems of the elementwise kernel and of the row kernel. Both have any number of results."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ckcupy.formula.codegen import FORMULAS_KEPT, Term, Writer
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Reference, Step, Trace
from ckcupy.fusion.operations.chain import Chain, chain_code
from ckcupy.ops.copy.tiling import Sides
from ckcupy.ops.problem import Problem
from ckcupy.ops.row_kernel import RowProblem
from ckcupy.ops.strided import AddressOf, TensorOrScalar
from ckcupy.ops.thread_map import ReduceDims
from ckcupy.runtime.dtypes import BOOL, F32, I32, INDEX, DType, is_float
from ckcupy.runtime.program import cpp, template
from ckcupy.runtime.records import cached_property, record, replace
from ckcupy.runtime.tensors import Shape, Tensor, format_sizes

# A thread of a contiguous row may hold this many times an instance's `held`, because each stage has a high fixed cost.
HELD_FACTOR = 2
STEPS_PER_REGISTER = 48  # a formula is unrolled over fewer elements for each so many steps that it has


@record
class SeveralResults:
    """The C++ of a formula that returns one value, or a Tuple of them, and the types of its inputs and results."""

    inputs: tuple[DType, ...]
    results: tuple[DType, ...]
    code: str

    @classmethod
    def of(
        cls,
        types: tuple[ValueType, ...],
        steps: tuple[Step, ...],
        results: tuple[Reference, ...],
        outputs: Sequence[Tensor],
    ) -> "SeveralResults":
        return _several_results(
            types, steps, results, all(is_float(x.dtype) and x.dtype.itemsize == 2 for x in outputs)
        )

    @property
    def fingerprint(self) -> tuple[str, ...]:
        return (self.code,)


@functools.lru_cache(FORMULAS_KEPT)
def _several_results(
    types: tuple[ValueType, ...], steps: tuple[Step, ...], results: tuple[Reference, ...], quick: bool
) -> SeveralResults:
    writer = Writer(F32, quick=quick)
    inputs, values = writer.write_steps(Trace(types, steps, results[0], types[0])), list(map(writer.term, results))
    returned, value = cpp(values[0].dtype), values[0].code
    if len(values) > 1:  # with no padding, which ROCm 5.0's compiler would copy through scratch memory
        values = [x.to(I32) if x.dtype == BOOL else x for x in values]
        is_padded = sum(x.dtype.itemsize for x in values) % max(x.dtype.itemsize for x in values)
        members = sorted(enumerate(values + [Term("0", I32)] * bool(is_padded)), key=lambda x: -x[1].dtype.itemsize)
        returned = template("Tuple", *(template("Member", slot, x.dtype) for slot, x in members))
        value = "{" + ", ".join(f"{{{x.code}}}" for _, x in members) + "}"
    parameters = ", ".join(f"{cpp(dtype)} x{index}" for index, dtype in enumerate(inputs))
    body = "".join(f"    {line}\n" for line in (*writer.lines, f"return {value};"))
    code = f"struct Formula {{\n  CK_DEVICE {returned} operator()({parameters}) const {{\n{body}  }}\n}};"
    return SeveralResults(inputs, tuple(x.dtype for x in values), code)


class _SeveralOutputs(Problem):
    """All the arrays have one shape, but for those that a gather reads, whose addresses are scalar inputs."""

    inputs: tuple[TensorOrScalar, ...]
    outputs: tuple[Tensor, ...]

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tuple(x.array for x in self.inputs if isinstance(x, AddressOf))

    @property
    def elementwise_reads(self) -> tuple[Tensor, ...]:
        return tuple(x for x in self.inputs if isinstance(x, Tensor))

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return self.outputs

    @property
    def work(self) -> int:
        return self.outputs[0].size


@record
class ElementwiseProblem(_SeveralOutputs):
    """`outputs = formula(*inputs)`. Views of one buffer share its run-time argument, which is a multiple of 16."""

    outputs: tuple[Tensor, ...]
    inputs: tuple[TensorOrScalar, ...]
    formula: SeveralResults

    @property
    def summary(self) -> str:
        return f"{self.outputs[0].dtype} formula {format_sizes(self.outputs[0].shape)}"

    @property
    def formulas(self) -> Sequence[Any]:
        return (self.formula,)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """Returns its arrays, and the memory between shifted views, since one load may serve several of them."""
        ends: dict[Any, list[int]] = {}
        for x in self.elementwise_reads:
            ends.setdefault(x.buffer, []).extend(x.offset + end for end in x.span)
        hulls = (
            replace(
                x,
                shape=((max(ends[x.buffer]) - min(ends[x.buffer])) // x.dtype.itemsize,),
                strides=(1,),
                offset=min(ends[x.buffer]),
            )
            for x in {x.buffer: x for x in self.elementwise_reads if len(ends[x.buffer]) > 2}.values()
        )
        return *super().tensors, *hulls

    @cached_property
    def transposed_input(self) -> int | None:
        """Returns the number of a full-size input that is contiguous along another axis than the first output."""
        whole = (n for n, x in enumerate(self.inputs) if isinstance(x, Tensor) and x.dtype != INDEX and _is_whole(x))
        return next((n for n in whole if Sides([self.outputs[0], self.inputs[n]], 1).is_transposing), None)


@record
class RowsProblem(_SeveralOutputs, RowProblem):
    """A chain of reductions along `axes`. An array with one element for each row has no stride along those."""

    shape: Shape
    axes: Shape
    inputs: tuple[TensorOrScalar, ...]
    outputs: tuple[Tensor, ...]
    chain: Chain
    divisors: tuple[float, ...]

    @property
    def summary(self) -> str:
        names = ", ".join(x.reduce_op.stored_name for x in self.chain.reductions)
        return f"{self.outputs[0].dtype} rows ({names}) {format_sizes(self.shape)} over {list(self.axes)}"

    @property
    def formulas(self) -> Sequence[Any]:
        return (chain_code(self.chain, self.position_type),)

    @property
    def position_type(self) -> str:
        return "u32" if math.prod(self.shape[axis] for axis in self.axes) < 2**31 else "u64"

    @cached_property
    def operands(self) -> list[tuple[int, TensorOrScalar]]:
        """Returns the inputs and the outputs, numbered in that order. The one whose layout matters most is first."""
        operands = list(enumerate((*self.inputs, *self.outputs)))
        primary = max(
            (each for each in operands if isinstance(each[1], Tensor)),
            key=lambda each: (each[1].dtype != INDEX, each[1].distinct_bytes // each[1].dtype.itemsize),  # type: ignore[union-attr]
        )
        return [primary, *(each for each in operands if each is not primary)]

    @property
    def unvectorized_dims(self) -> ReduceDims:
        primary, *others = (x for _, x in self.operands)
        return ReduceDims.of(
            self.shape, self.axes, [primary], others, chain_code(self.chain, self.position_type).state_bytes
        )

    @property
    def is_pairwise(self) -> bool:
        """Tells whether all its arrays are broadcast, as in a sum over pairs of points."""
        return not any(map(_is_whole, (*self.elementwise_reads, *self.outputs)))

    @property
    def held_bytes(self) -> int:
        code, whole = chain_code(self.chain, self.position_type), list(filter(_is_whole, self.elementwise_reads))
        along_rows = [x for x in self.elementwise_reads if x.dtype != INDEX and any(x.strides[n] for n in self.axes)]
        loaded = sum(x.dtype.itemsize for x in whole or along_rows)  # a sum over pairs has no array of its whole shape
        states = 0 if self.dims.is_rowwise else code.state_bytes // 2
        values = max(code.carried_bytes, loaded) // (HELD_FACTOR if self.dims.is_rowwise else 1)
        return max(F32.itemsize, values, states) * (1 + len(self.chain.steps) // STEPS_PER_REGISTER)


def _is_whole(x: Tensor) -> bool:
    """Tells whether an array is broadcast along no axis."""
    return x.distinct_bytes == x.size * x.dtype.itemsize

"""The fifth step: describes each kernel as a problem of one of the package's operations."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ckcupy.formula.codegen import TypedFormula, identity, specialise
from ckcupy.formula.index import Index
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Trace
from ckcupy.fusion.buffers import Buffers, Place
from ckcupy.fusion.formulas import Formula, Repeats, formula_of
from ckcupy.fusion.graph import RANGE, Operand, Parameter, Pointer, RecordedFormula, Result, View
from ckcupy.fusion.inline import Expression
from ckcupy.fusion.kernels import Kernel
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.operations.chain import Chain, ChainReduction
from ckcupy.fusion.operations.problems import ElementwiseProblem, RowsProblem, SeveralResults
from ckcupy.fusion.tracing.library import scalar_type
from ckcupy.ops.call import CallSpec, Lowered
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.formulas import IndexOperand, UntypedFormula, chained
from ckcupy.ops.gemm_reduce.problem import GemmReduceProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import WholeReduction, real_type
from ckcupy.ops.strided import AddressOf
from ckcupy.runtime.dtypes import F32, I64, INDEX, U64, DType, is_float, promote
from ckcupy.runtime.records import cached_property, replace
from ckcupy.runtime.tensors import WIDEST_ACCESS, Scalar, Tensor


class LoweredKernel(NamedTuple):
    """A problem, the places of its run-time arguments, and the instance that the user named for it, if any."""

    problem: Problem
    places: list[Place]
    instance: Any = None


def lower(kernel: Kernel, buffers: Buffers) -> LoweredKernel:
    lowering = _Lowering(kernel, buffers)
    if first := kernel.result:
        problem = lowering.call(first) if kernel.axes is None else lowering.reduced_product(first)
        return LoweredKernel(problem, list(lowering.places), first.call.instance)
    problem = lowering.elementwise() if kernel.axes is None else lowering.reduction() or lowering.rows()
    return LoweredKernel(problem, list(lowering.places))


class _Lowering:
    def __init__(self, kernel: Kernel, buffers: Buffers) -> None:
        self._kernel, self._buffers, self._reductions = kernel, buffers, kernel.reductions
        self._outputs = [kernel.members[number].view for number in kernel.outputs]
        self.places: dict[Place, int] = {}

    def elementwise(self) -> Problem:
        """Returns the elementwise kernel's problem. A single result that transposes is a copy's, with its instances."""
        formula = self._formula(self._outputs)
        outputs, inputs = (
            tuple(self._operand(x, shares=True) for x in group) for group in (self._outputs, formula.inputs)
        )
        problem = ElementwiseProblem(
            outputs, inputs, SeveralResults.of(formula.types, formula.steps, formula.results, outputs)
        )
        source = problem.transposed_input
        if source is None or len(outputs) > 1 or self._gathers:
            return problem
        self.places.clear()
        formula = self._formula(self._outputs, [formula.inputs[source]])
        x, *operands = map(self._operand, formula.inputs)
        return CopyProblem(
            x, Epilogue(_typed(formula, self._outputs[0].dtype), tuple(operands), self._operand(self._outputs[0]))
        )

    def reduction(self) -> ReduceProblem | None:
        """Returns a plain reduction with a `pre` and an epilogue, if that is all that the kernel has."""
        (number, node), *others = self._reductions.items()
        is_one_result = len(self._outputs) == 1 and self._kernel.members[self._kernel.outputs[0]].is_of_row
        if (
            others
            or not is_one_result
            or self._gathers
            or (node.reduce_op.has_index and self._kernel.outputs != [number])
        ):
            return None
        terms = self._formula([self._kernel.members[number].expression])
        inputs, term = tuple(map(self._operand, terms.inputs)), _typed(terms, node.terms.dtype, is_stored=False)
        axes = self._kernel.members[number].axes
        return ReduceProblem(self._kernel.shape, axes, inputs, term, node.reduce_op, self._after(number), node.divisor)

    def rows(self) -> RowsProblem:
        kernel, members = self._kernel, self._kernel.members
        counted = Layout.packed(tuple(n if axis in (kernel.axes or ()) else 1 for axis, n in enumerate(kernel.shape)))
        positions = View(RANGE, I64, counted.broadcast_to(kernel.shape))
        distinct = {n: node for n, node in self._reductions.items() if members[n].view not in self._repeats}
        terms: list[Any] = [members[number].expression for number in distinct]
        places = [
            positions if x.reduce_op.has_index else term for x, term in zip(distinct.values(), terms, strict=True)
        ]
        formula = self._formula([*terms, *places, *self._outputs], [members[n].view for n in distinct])
        count = len(terms)
        reductions = (
            ChainReduction(node.reduce_op, members[number].level, formula.results[n], formula.results[count + n])
            for n, (number, node) in enumerate(distinct.items())
        )
        operands = formula.inputs[count:]
        chain = Chain(
            *(formula.types, formula.steps, tuple(reductions), formula.results[2 * count :]),
            inputs_of_row=tuple(
                type(x) is not View or not any(x.layout.strides[axis] for axis in kernel.axes or ()) for x in operands
            ),
            outputs_of_row=tuple(members[number].is_of_row for number in kernel.outputs),
        )
        inputs, outputs = (tuple(map(self._operand, group)) for group in (operands, self._outputs))
        divisors = tuple(node.divisor for node in distinct.values())
        return RowsProblem(kernel.shape, kernel.axes or (), inputs, outputs, chain, divisors)

    def call(self, result: Result) -> Problem:
        """Lowers a call again, with its neighbours' formulas as its `pre` and its `epilogue`."""
        call, kernel = result.call, self._kernel
        first: Any = kernel.members[kernel.first].expression
        inputs, formulas, options = list(call.inputs), [x and self._recorded(x) for x in call.formulas], call.options
        if call.pre is not None and first != inputs[0]:
            arrays = [x for x in self._formula([first]).inputs if type(x) is View and x.node != RANGE]
            inputs[0] = max(arrays, key=lambda x: x.layout.distinct * x.dtype.itemsize)
            formulas[call.pre] = self._untyped(self._formula([first], inputs), call.inputs[0].dtype)
        if call.epilogue is not None and not kernel.only_copies():
            sums = [kernel.members[kernel.first].view, *map(kernel.graph.view, kernel.siblings)]
            after = self._untyped(self._formula(self._outputs, sums), self._outputs[0].dtype)
            formulas[call.epilogue] = chained(formulas[call.epilogue], after)
            options = options._replace(dtype=None)  # type: ignore[attr-defined]
        tensors = tuple(map(self._operand, inputs))
        has_shared_start = len(tensors) == 2 and tensors[0].buffer == tensors[1].buffer
        lowered = options.lower(
            CallSpec(tensors, tuple(formulas), tuple(map(self._operand, self._outputs)), 0, has_shared_start)
        )
        assert isinstance(lowered, Lowered)
        problem = lowered.problem
        if kernel.siblings:
            problem = problem.with_siblings([self._sibling(number, tensors) for number in kernel.siblings])
        if kernel.whole_reductions:
            problem = problem.with_reductions(list(map(self._whole_reduction, kernel.whole_reductions)))
        return problem

    def _sibling(self, number: int, inputs: tuple[Tensor, ...]) -> Problem:
        node: Any = self._kernel.graph.nodes[number]
        lowered: Lowered = node.call.options.lower(CallSpec(inputs, node.call.formulas, (), 0))
        return lowered.problem

    def _whole_reduction(self, number: int) -> WholeReduction:
        node: Any = self._kernel.graph.nodes[number]
        return WholeReduction(node.reduce_op, node.divisor, self._operand(self._kernel.graph.view(number)))

    def reduced_product(self, result: Result) -> GemmReduceProblem:
        kernel, ((number, node),) = self._kernel, self._reductions.items()
        (axis,), batches = kernel.members[number].axes, kernel.shape[:-2]
        a, b = (x.broadcast_to((*batches, *x.shape[-2:])) for x in map(self._operand, result.call.inputs))
        rows, columns = (a, b.with_last_axis(b.ndim - 2))[:: 1 if axis == len(batches) + 1 else -1]
        ab_dtype = promote(a.dtype, b.dtype)
        terms = self._formula([kernel.members[number].expression], [kernel.members[kernel.first].view])
        operands = tuple(
            x.with_last_axis(axis) if isinstance(x, Tensor) else x for x in map(self._operand, terms.inputs[1:])
        )
        epilogue = self._after(number).map(lambda x: x.with_last_axis(axis).sliced(-1, 0, 1))
        term = _typed(terms, node.terms.dtype, is_stored=False)
        return GemmReduceProblem(
            rows, columns, ab_dtype, real_type(ab_dtype), operands, term, node.reduce_op, epilogue, divisor=node.divisor
        )

    @property
    def _gathers(self) -> bool:
        return any(type(x) is Pointer for x in self._kernel.loads)

    @cached_property
    def _repeats(self) -> Repeats:
        """Maps a reduction to an earlier one that differs only in how it is rounded, as the mean in a variance may."""
        firsts: dict[Hashable, View] = {}
        repeats: dict[Expression, Expression] = {}
        for number, node in self._reductions.items():
            member = self._kernel.members[number]
            first = firsts.setdefault((node.reduce_op, node.divisor, member.expression, member.level), member.view)
            if first != member.view and is_float(first.dtype) and is_float(node.dtype):
                repeats[member.view] = first
        return repeats

    def _after(self, reduction: int) -> Epilogue:
        """Returns the epilogue that gives the kernel's one output from a reduction's result."""
        reduce_op, (output,) = self._reductions[reduction].reduce_op, self._outputs
        if reduce_op.has_index:
            return Epilogue(identity(reduce_op.value), (), None, self._operand(output))
        formula = self._formula([output], [self._kernel.members[reduction].view])
        return Epilogue(
            _typed(formula, output.dtype), tuple(map(self._operand, formula.inputs[1:])), self._operand(output)
        )

    def _formula(self, results: Sequence[Any], first: Sequence[Operand] = ()) -> Formula:
        """Returns a formula with at least one array among its operands, since a kernel takes its shape from them."""
        formula = formula_of(self._kernel, results, first, self._repeats)
        is_anchored = self._kernel.result or (first and len(results) == 1)
        if is_anchored or any(type(x) is View and x.node not in self._kernel.members for x in formula.inputs):
            return formula
        zeros = View(RANGE, I64, Layout((), ()).broadcast_to(self._kernel.shape))
        return formula_of(self._kernel, results, [*first, zeros], self._repeats)

    def _untyped(self, formula: Formula, dtype: DType) -> UntypedFormula:
        trace = formula.trace(dtype)
        return UntypedFormula(lambda *_: trace, tuple(map(self._operand, formula.inputs[1:])))

    def _recorded(self, formula: RecordedFormula) -> UntypedFormula:
        traces: dict[ValueType, Trace] = dict(formula.traces)
        return UntypedFormula(
            lambda first, _: traces.get(first, formula.traces[-1][1]), tuple(map(self._operand, formula.operands))
        )

    def _operand(self, x: Operand | Index, *, shares: bool = False) -> Any:
        """Describes an operand. It has a run-time argument of its own, unless it `shares` that of its buffer."""
        if isinstance(x, Index):
            return IndexOperand.of("an index", self._index(Place("zero")), x)
        if isinstance(x, Parameter):
            return Scalar("a scalar", self._index(Place("scalar", x.place)), scalar_type(x))
        if isinstance(x, Pointer):
            array = self._operand(x.view, shares=True)
            start = replace(array, shape=(x.view.layout.span[1],), strides=(1,), alignment=WIDEST_ACCESS, offset=0)
            return AddressOf("an address", array.buffer, U64, start)
        assert isinstance(x, View)
        if x.node in self._kernel.siblings:  # which takes no memory
            return Tensor.packed("a sibling's result", 0, x.dtype, x.layout.shape)
        place, offset = self._buffers.places[x.node], x.layout.offset * x.dtype.itemsize
        dtype, alignment = (INDEX, INDEX.itemsize) if x.node == RANGE else (x.dtype, math.gcd(offset, WIDEST_ACCESS))
        index = self._index(place if shares else place._replace(offset=place.offset + offset))
        return Tensor("an array", index, dtype, x.layout.shape, x.layout.strides, alignment, offset if shares else 0)

    def _index(self, place: Place) -> int:
        return self.places.setdefault(place, len(self.places))


def _typed(formula: Formula, dtype: DType, *, is_stored: bool = True) -> TypedFormula:
    """Returns a formula's C++. Only a stored float of 16 bits allows approximate activations."""
    return specialise(
        formula.trace(dtype), formula.types[0].dtype, F32, dtype if is_stored and is_float(dtype) else None
    )

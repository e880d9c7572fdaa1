"""Turns a kernel's expressions into the steps of a formula, each of which is computed once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckcupy.formula.operations import OPERATIONS
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Constant, Reference, Trace
from ckcupy.formula.trace import Step as FormulaStep
from ckcupy.fusion.graph import Elementwise, Operand, Parameter, Reduction, Result, View, node_of
from ckcupy.fusion.inline import Expression, Step
from ckcupy.fusion.kernels import Kernel
from ckcupy.runtime.dtypes import I64, U64, DType, is_float

Repeats = Mapping[Expression, Expression]  # maps a value to an equal one that the kernel computes in its place


class Formula(NamedTuple):
    """Steps with several results. Its inputs are operands, and the members that are reductions or a call's result."""

    inputs: list[Operand]
    types: tuple[ValueType, ...]
    steps: tuple[FormulaStep, ...]
    results: tuple[Reference, ...]

    def trace(self, dtype: DType) -> Trace:
        """Returns the trace of its first result, which has that type."""
        return Trace(self.types, self.steps, self.results[0], ValueType(dtype))


def formula_of(kernel: Kernel, results: Sequence[Expression], first: Sequence[Operand], repeats: Repeats) -> Formula:
    """Returns the formula of some of a kernel's expressions. Its inputs start with `first`."""
    inputs, steps = dict.fromkeys(first), dict[Step, None]()
    waiting = [(x, False) for x in reversed(results)]
    while waiting:
        x, is_ready = waiting.pop()
        x = _resolved(kernel, x, repeats)
        if type(x) is not Step:
            inputs |= {} if type(x) is Constant else {x: None}  # type: ignore[dict-item]
        elif is_ready:
            steps[x] = None
        elif x not in steps:
            waiting += [(x, True), *((argument, False) for argument in reversed(x.arguments))]
    writer = _Steps(len(inputs))
    types = tuple(_type_of(kernel, x) for x in inputs)
    values: dict[Expression, Reference] = {}
    for number, x in enumerate(inputs):
        is_converted = type(x) is View and x.node in kernel.members and not is_float(x.dtype)
        values[x] = writer.add("astype", [number], x.dtype) if is_converted and type(x) is View else number

    def value_of(x: Expression) -> Reference:
        x = _resolved(kernel, x, repeats)
        return x if type(x) is Constant else values[x]

    for step in steps:
        node = kernel.graph.nodes[step.node]
        assert isinstance(node, Elementwise)
        values[step] = writer.add_node(node, list(map(value_of, step.arguments)))
    return Formula(list(inputs), types, tuple(writer.steps), tuple(map(value_of, results)))


def _resolved(kernel: Kernel, x: Expression, repeats: Repeats) -> Expression:
    """Replaces a view of a member that is a formula by that formula, and a repeated value by its first occurrence."""
    while (
        type(x) is View and x.node in kernel.members and not isinstance(kernel.graph.nodes[x.node], Reduction | Result)
    ):
        x = kernel.members[x.node].expression  # type: ignore[assignment]
    return repeats.get(x, x)


def _type_of(kernel: Kernel, x: Operand) -> ValueType:
    """Returns the type in which an input enters. A reduction's result has not been rounded yet."""
    if type(x) is not View:
        return x.type if type(x) is Parameter else ValueType(U64)
    if node_of(x) in kernel.members and isinstance(node := kernel.graph.nodes[x.node], Reduction):
        return ValueType(I64 if node.reduce_op.has_index else node.reduce_op.value)
    return ValueType(x.dtype)


class _Steps:
    """Numbers the steps of a formula, and gives equal steps one number."""

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self.steps: dict[FormulaStep, int] = {}

    def add(self, operation: str, arguments: Sequence[Reference], dtype: DType) -> int:
        return self.steps.setdefault(FormulaStep(operation, tuple(arguments), dtype), self._inputs + len(self.steps))

    def add_node(self, node: Elementwise, arguments: list[Reference]) -> Reference:
        """Adds a node's step. A formula computes in wider types than NumPy, so this also does what NumPy's would.

        Integers wrap. Floats of 16 bits are rounded before they are tested, since the value that one is compared with
        may have been stored.
        """
        operation, dtype = node.operation, node.argument_type
        is_half = is_float(dtype) and dtype.itemsize == 2
        if operation == "copy":
            return arguments[0]
        if is_half and operation in OPERATIONS and OPERATIONS[operation].is_test:
            arguments = [self.add("astype", [x], dtype) for x in arguments]
        value = self.add("fast_exp" if is_half and operation == "exp" else operation, arguments, dtype)
        may_wrap = operation not in ("astype", "gather") and node.dtype.kind in "iu" and node.dtype not in (I64, U64)
        return self.add("astype", [value], node.dtype) if may_wrap else value

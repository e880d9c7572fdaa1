"""The graph of a traced function: a list of nodes, each of which reads views of earlier ones.

A node is one version of a buffer. Only a `Write` shares its buffer, with the version that it replaces, and no node
reads a version after it has been replaced. A graph is hashable, and holds no address and no run-time value.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ckcupy.formula.index import Index
from ckcupy.formula.promotion import ValueType
from ckcupy.formula.trace import Constant, Trace
from ckcupy.fusion.layout import Layout
from ckcupy.ops.call import Options
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import record
from ckcupy.runtime.tensors import Shape

RANGE = 0  # the first node of any graph; it takes no memory, and each of its elements equals its own offset


@record
class View:
    node: int
    dtype: DType
    layout: Layout

    def at(self, layout: Layout) -> "View":
        return View(self.node, self.dtype, layout)


@record
class Pointer:
    """The address of a buffer, through which a "gather" reads any element of the view."""

    view: View


@record
class Parameter:
    """A scalar that is known only at run time. `place` is its place in the function's `ScalarProgram`."""

    place: int
    type: ValueType


Operand: TypeAlias = View | Pointer | Parameter | Constant


def views_among(operands: Iterable[Any]) -> list[View]:
    return [x.view if type(x) is Pointer else x for x in operands if type(x) in (View, Pointer)]


def node_of(x: Operand) -> int | None:
    """Returns the node that an operand reads, unless it is a scalar."""
    return x.node if type(x) is View else x.view.node if type(x) is Pointer else None


@record
class Node:
    """This base class is a buffer with no contents yet. `layout` says where a node puts its elements."""

    dtype: DType
    layout: Layout

    @property
    def operands(self) -> Sequence[Any]:
        return ()


@record
class Argument(Node):
    """The memory of an array that the caller supplies, and of any others that overlap it."""

    number: int


@record
class Elementwise(Node):
    """One step of a formula, on operands that have the node's shape. "copy" changes nothing."""

    operation: str
    arguments: tuple[Operand, ...]
    argument_type: DType

    @property
    def operands(self) -> Sequence[Operand]:
        return self.arguments


@record
class Reduction(Node):
    """A reduction that keeps its axes. If the operator has an index, the result is that index."""

    reduce_op: ReduceOp
    terms: View
    axes: Shape
    divisor: float

    @property
    def operands(self) -> Sequence[View]:
        return (self.terms,)


@record
class Write(Node):
    """The buffer of `base`, after a value has been assigned to the part of it that `layout` describes."""

    base: int
    value: View

    @property
    def operands(self) -> Sequence[View]:
        return (self.value,)


class RecordedFormula(NamedTuple):
    """A formula that was passed to one of the package's functions, with the traces that its operation asked for."""

    traces: tuple[tuple[ValueType, Trace], ...]  # by the type of the first parameter
    operands: tuple[View | Parameter | Index, ...]


@record
class LibraryCall:
    """A call of one of the package's functions.

    Attributes:
        kind: The class of the options, since tuples of different classes may be equal.
        pre, epilogue: The places among `formulas` of those two, if a neighbouring formula could join them.
        is_plain_product: Whether it is `a @ b` of float matrices, with no options.
        sibling_key: A value that is equal for calls which one launch can make on the same inputs, or else None.
        reduces_in: The type in which its kernel could also reduce its whole result, or None if it cannot.
    """

    name: str
    kind: type
    options: Options
    inputs: tuple[View, ...]
    formulas: tuple[RecordedFormula | None, ...]
    result_count: int
    pre: int | None
    epilogue: int | None
    instance: Any
    is_plain_product: bool
    sibling_key: Hashable
    reduces_in: DType | None

    @property
    def operands(self) -> Sequence[Any]:
        return *self.inputs, *(x for formula in self.formulas if formula for x in formula.operands)

    def is_sibling_of(self, other: "LibraryCall") -> bool:
        """Tells whether one launch can make both calls."""
        is_alike = (self.sibling_key, self.inputs, self.instance) == (other.sibling_key, other.inputs, other.instance)
        return is_alike and self.sibling_key is not None


@record
class Result(Node):
    """One result of a call. A call's results are consecutive nodes."""

    call: LibraryCall
    index: int

    @property
    def operands(self) -> Sequence[Any]:
        return self.call.operands


class Graph(NamedTuple):
    nodes: tuple[Node, ...]
    arrays: int  # that the caller supplies, whether or not they are used
    results: tuple[int, ...]  # the nodes whose buffers are allocated for the caller
    written: tuple[int, ...]  # the last version of each argument that is written to

    def view(self, number: int) -> View:
        """Returns the elements that a node computes."""
        return View(number, self.nodes[number].dtype, self.nodes[number].layout)

    def needed(self) -> list[int]:
        """Returns the nodes on which the results and the writes depend, in order."""
        needed = {*self.results, *self.written}
        for number in reversed(range(len(self.nodes))):
            if number in needed:
                node = self.nodes[number]
                needed.update(x.node for x in views_among(node.operands))
                if isinstance(node, Write):
                    needed.add(node.base)
                elif isinstance(node, Result):
                    needed.update(range(number - node.index, number - node.index + node.call.result_count))
        return sorted(needed)

    def first_versions(self) -> list[int]:
        """Returns, for each node, the first node that has the same buffer."""
        firsts: list[int] = []
        for number, node in enumerate(self.nodes):
            firsts.append(firsts[node.base] if isinstance(node, Write) else number)
        return firsts

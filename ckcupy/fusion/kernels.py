"""A kernel as a group of the graph's nodes, and the rules for what one kernel can hold."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ckcupy.fusion.graph import Elementwise, Graph, Operand, Reduction, Result, View, Write, node_of, views_among
from ckcupy.fusion.inline import Expression, Step, conflicts, fits_formula, leaves_of, moved, steps_of
from ckcupy.fusion.layout import Layout
from ckcupy.ops.gemm_reduce.problem import MAX_COLUMNS
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import F64, DType, is_float
from ckcupy.runtime.tensors import Shape

MAX_STEPS, MAX_OPERANDS, MAX_MEMBERS = 400, 32, 16
MAX_STAGES, MAX_REDUCTIONS = 4, 6  # of the row kernel, and in one of its stages
SMALL_WORK = 2**16  # elements, on which a launch saved is worth more than idle compute units
LONGEST_ROW = 2**22  # that one block takes through several stages
ROWS_PER_UNIT, COLUMNS_PER_UNIT = 0.5, 16  # the rows that keep a compute unit busy, if they are contiguous and if not
LEAST_FUSED_TERMS = 2**22  # of a whole reduction (H200, the edges of a 2048² image: 2% faster; of 4096², 10%)
PLAIN_REDUCTIONS = "Sum", "Product", "Mean", "Min", "Max"


class Member(NamedTuple):
    """A node of a kernel. Its expression and its view both have the kernel's shape.

    Attributes:
        level: The number of stages of reductions that must end before its expression can be evaluated.
        is_of_row: Whether it has one element for each row, and not one for each element.
        axes: The axes that it reduces, if it is a reduction.
    """

    expression: Expression | None
    view: View
    level: int = 0
    is_of_row: bool = False
    axes: Shape = ()

    @classmethod
    def of(cls, graph: Graph, number: int, expression: Expression | None) -> "Member":
        """Returns a node in its own shape, which for a reduction is that of its terms."""
        node, view = graph.nodes[number], graph.view(number)
        if isinstance(node, Reduction):
            return cls(
                expression, view.at(view.layout.broadcast_to(node.terms.layout.shape)), is_of_row=True, axes=node.axes
            )
        return cls(expression, view)

    def with_unit_axes_of(self, shape: Shape) -> "Member":
        """Returns a reduction in another shape, if the two differ only in axes of length 1."""
        own = self.view.layout.shape
        old, new = ([axis for axis, length in enumerate(each) if length > 1] for each in (own, shape))
        if own == shape or [own[axis] for axis in old] != [shape[axis] for axis in new]:
            return self
        view, frame = Layout.packed(shape), Layout.packed(own)
        axes = tuple(to for axis, to in zip(old, new, strict=True) if axis in self.axes)
        expression, layout = self.expression and moved(self.expression, view, frame), self.view.layout.reshaped(shape)
        return self._replace(expression=expression, view=self.view.at(layout), axes=axes) if axes and layout else self


@dataclass(eq=False)
class Kernel:
    """Nodes that run together. If the first is a call's result, the others are that call's epilogue.

    Attributes:
        outputs: The members that it stores.
        siblings: The results of other calls with the same inputs, which it computes for its epilogue alone.
        whole_reductions: The reductions of all of its one output, which a call computes as it stores that.
    """

    graph: Graph
    members: dict[int, Member]
    outputs: list[int] = field(default_factory=list)
    siblings: list[int] = field(default_factory=list)
    whole_reductions: list[int] = field(default_factory=list)

    @property
    def stored(self) -> list[int]:
        return [*self.outputs, *self.whole_reductions]

    @property
    def first(self) -> int:
        return next(iter(self.members))

    @property
    def shape(self) -> Shape:
        return self.members[self.first].view.layout.shape

    @property
    def result(self) -> Result | None:
        """Returns its first member, if that is a call's result."""
        return node if isinstance(node := self.graph.nodes[self.first], Result) else None

    @property
    def reductions(self) -> dict[int, Reduction]:
        return {n: node for n in self.members if isinstance(node := self.graph.nodes[n], Reduction)}

    @property
    def axes(self) -> Shape | None:
        """Returns the axes that it reduces."""
        return next((self.members[number].axes for number in self.reductions), None)

    @property
    def loads(self) -> set[Operand]:
        """Returns the operands that it takes from memory, or as parameters."""
        leaves = {x for member in self.members.values() for x in leaves_of(member.expression)}
        others = views_among(self.result.operands[1:]) if self.result else []
        return {x for x in (*leaves, *others) if node_of(x) not in self.members and node_of(x) not in self.siblings}

    def placed(self, member: Member) -> Member | None:
        """Returns a node in this kernel's shape, if it reads each of the members just where that is computed."""
        member = member.with_unit_axes_of(self.shape) if member.is_of_row else member
        expression, view, is_reduction = member.expression, member.view, member.is_of_row
        for leaf in () if is_reduction else sorted(self._members_in(expression), key=lambda x: (x.node, x.layout)):
            own = self.members[leaf.node].view.layout
            if expression and leaf.layout.size == leaf.layout.distinct == own.distinct:  # it may be in another shape
                layout = own.through(leaf.layout, view.layout)
                expression, view = layout and moved(expression, own, leaf.layout), view.at(layout or view.layout)
                break
        read = [leaf for leaf in leaves_of(expression) if node_of(leaf) in self.members]
        if not expression or view.layout.shape != self.shape:
            return None
        if any(type(leaf) is not View or leaf != self.members[leaf.node].view for leaf in read):
            return None
        levels = (self.members[x.node].level + (x.node in self.reductions) for x in views_among(read))
        is_of_row = is_reduction or view.layout.distinct < view.layout.size
        return Member(expression, view, max(levels, default=0), is_of_row, member.axes)

    def overwritten(self) -> set[int]:
        """Returns the writes among its members that a later member repeats, so that they need not be stored."""
        writes = ((node.base, x) for n, x in self.members.items() if isinstance(node := self.graph.nodes[n], Write))
        return {base for base, x in writes if base in self.members and self.members[base].view.layout == x.view.layout}

    def is_possible(self, chip: Chip, buffer_of: list[int]) -> bool:
        """Tells whether one of the operations can run it. `buffer_of` gives the first version of each node."""
        steps = sum(steps_of(member.expression) for member in self.members.values())
        if len(self.members) > MAX_MEMBERS or len(self.loads) > MAX_OPERANDS or steps > MAX_STEPS:
            return False
        if self._has_race(buffer_of):
            return False
        return self._is_call_with_epilogue(self.result) if self.result else self._is_chain(chip)

    def can_reduce_output(self, node: Reduction, terms: Expression | None) -> bool:
        """Tells whether its call could compute a reduction as it stores its last member, and so save a pass over it."""
        *_, last = self.members.values()
        if not self.result or self.result.call.reduces_in != node.reduce_op.term or node.layout.size > 1:
            return False
        is_plain = node.reduce_op.name in PLAIN_REDUCTIONS and not node.reduce_op.has_index
        is_of_output = terms == last.view and node.dtype == last.view.dtype and is_float(node.dtype)
        pays = last.view.layout.size >= LEAST_FUSED_TERMS
        return is_plain and is_of_output and pays and len(self.whole_reductions) < MAX_REDUCTIONS

    def only_copies(self) -> bool:
        """Tells whether all its members after a call's results are those results, with no conversion."""

        def is_copy(x: Expression | None, dtype: DType) -> bool:
            if type(x) is Step and isinstance(node := self.graph.nodes[x.node], Elementwise):
                return node.operation == "copy" and is_copy(x.arguments[0], dtype)
            return type(x) is View and x.dtype == dtype

        return all(
            is_copy(x.expression, x.view.dtype)
            for x in list(self.members.values())[self.result.call.result_count if self.result else 1 :]
        )

    def _members_in(self, expression: Expression | None) -> Iterable[View]:
        return (x for x in leaves_of(expression) if type(x) is View and x.node in self.members)

    def _has_race(self, buffer_of: list[int]) -> bool:
        """Tells whether one thread might write an element that another reads or writes."""
        writes = [x for n, x in self.members.items() if isinstance(self.graph.nodes[n], Write)]
        if not writes:
            return False
        first, loads = self.members[self.first].expression, self.loads
        inputs = [*leaves_of(first), *self.result.operands[1:]] if self.result else []
        for write in writes:
            shared = [*inputs, *(loads if write.is_of_row else ())]  # which other threads read too
            for x in (*loads, *(other.view for other in writes)):
                is_same_buffer = buffer_of[node_of(x) or 0] == buffer_of[write.view.node]
                if is_same_buffer and (x in shared or conflicts(x, write.view.layout)):
                    return True
        return False

    def _is_chain(self, chip: Chip) -> bool:
        stages = Counter(self.members[number].level for number in self.reductions)
        if len({self.members[number].axes for number in self.reductions}) > 1 or len(stages) > MAX_STAGES:
            return False
        return max(stages.values(), default=0) <= MAX_REDUCTIONS and (len(stages) < 2 or self._has_many_rows(chip))

    def _has_many_rows(self, chip: Chip) -> bool:
        """Tells whether the card is kept busy if no row is split between blocks, as several stages require."""
        axes = self.axes or ()
        work, length = math.prod(self.shape), math.prod(self.shape[axis] for axis in axes)
        largest = max((x.layout for x in self.loads if type(x) is View), key=lambda x: (x.distinct, x), default=None)
        moving = [axis for axis in largest.memory_order if largest.strides[axis]] if largest else []
        least_rows = chip.compute_units * (ROWS_PER_UNIT if not moving or moving[-1] in axes else COLUMNS_PER_UNIT)
        return work <= SMALL_WORK or (work // length >= least_rows and length <= LONGEST_ROW)

    def _is_call_with_epilogue(self, result: Result) -> bool:
        """Tells whether a call can store the last member in place of its result."""
        _, *others = self.members.values()
        operands = frozenset(x for each in others for x in leaves_of(each.expression) if node_of(x) not in self.members)
        if result.call.result_count > 1 or not fits_formula(operands):
            return False
        if not self.reductions:
            return self.only_copies() or _can_end_with(result, others[-1].view.dtype)
        (number, reduction), *more = self.reductions.items()
        axes = self.members[number].axes
        is_one_side = axes in ((len(self.shape) - 2,), (len(self.shape) - 1,))
        if more or not (result.call.is_plain_product and is_one_side) or self.shape[axes[0]] > MAX_COLUMNS:
            return False
        is_last = others[-1].view.node == number if reduction.reduce_op.has_index else others[-1].is_of_row
        return is_last and reduction.reduce_op.name in PLAIN_REDUCTIONS


def _can_end_with(result: Result, dtype: DType) -> bool:
    """Tells whether a call can have an epilogue of that type, and still compute what it did."""
    call, types = result.call, [x.dtype for x in result.call.inputs]
    if not is_float(result.dtype):  # it must not have been converted from floats, or saturated
        return call.epilogue is not None and not any(call.formulas) and not any(map(is_float, types))
    keeps_accumulator = F64 in types or (result.dtype == F64) == (dtype == F64)
    return call.epilogue is not None and keeps_accumulator

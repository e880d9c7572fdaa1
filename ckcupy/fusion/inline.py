"""The second step: decides which elementwise nodes are computed inside the formulas that use them.

A node is inlined if it has one use, or if it is cheaper to compute again than to store. Each node that remains gets an
expression of the others. It may still never reach memory, if the next step puts all its users in its own kernel.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ckcupy.formula.binding import MAX_OPERANDS
from ckcupy.formula.operations import OPERATIONS, SMALL_POWERS
from ckcupy.formula.trace import Constant
from ckcupy.fusion.graph import (
    RANGE,
    Elementwise,
    Graph,
    Operand,
    Pointer,
    Reduction,
    Result,
    View,
    Write,
    node_of,
    views_among,
)
from ckcupy.fusion.layout import Layout
from ckcupy.runtime.dtypes import is_float

MAX_STEPS, MAX_LEAVES = 64, 12  # of an expression that is inlined
COSTLY = 10  # instructions, which is what the cheapest transcendental function takes
COSTS = {"copy": 0, "astype": 1, "where": 1, "divide": 4, "gather": COSTLY}  # where they are not an `Operation`'s
MAX_REREAD = 2.25  # times a value's own bytes that its operands may have, for computing it again to pay


@dataclass(frozen=True, eq=False)
class Step:
    """An elementwise node with its inlined operands. `steps` and `cost` count a shared part once for each use."""

    node: int
    arguments: tuple["Expression", ...]
    leaves: frozenset[Operand]  # all but the constants
    steps: int
    cost: int


Expression: TypeAlias = Step | Operand


def leaves_of(x: Expression | None) -> frozenset[Operand]:
    return x.leaves if type(x) is Step else frozenset() if x is None or type(x) is Constant else frozenset([x])  # type: ignore[list-item]


def steps_of(x: Expression | None) -> int:
    return x.steps if type(x) is Step else 0


def moved(x: Expression, view: Layout, frame: Layout) -> Expression | None:
    """Returns the same view of an expression as `view` is of `frame`, or None if one of its arrays has no such view."""
    if view == frame:
        return x
    layouts = {leaf: view.through(frame, leaf.layout) for leaf in leaves_of(x) if type(leaf) is View}
    if None in layouts.values():
        return None
    done: dict[Expression, Expression] = {leaf: leaf.at(layout) for leaf, layout in layouts.items() if layout}

    def move(part: Expression) -> Expression:
        if type(part) is Step and part not in done:
            arguments = tuple(map(move, part.arguments))
            done[part] = Step(
                part.node, arguments, frozenset().union(*map(leaves_of, arguments)), part.steps, part.cost
            )
        return done.get(part, part)

    return move(x)


def inline(graph: Graph) -> dict[int, Expression | None]:
    """Returns the nodes that remain, in order, each with its expression.

    That of a reduction gives its terms, that of a write its value, and that of a call its first input.
    """
    return _Inliner(graph).run()


class _Inliner:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._nodes, self._needed = graph, graph.nodes, graph.needed()
        self._uses: dict[int, dict[tuple[int, Layout], None]] = defaultdict(dict)  # each node's users and their views
        self._replaced_by: dict[int, int] = {}
        self._stored, self._in_epilogues = set(graph.results), set[int]()
        for number in self._needed:
            self._note_uses(number)
        for number in self._needed:
            if isinstance(node := self._nodes[number], Result) and node.call.epilogue is not None:
                self._find_epilogue(number)

    def run(self) -> dict[int, Expression | None]:
        inlined: dict[View, Expression] = {}  # by each view that is used
        remaining: dict[int, Expression | None] = {}
        for number in self._needed:
            node = self._nodes[number]
            operands = [inlined.get(x, x) for x in node.operands]
            if isinstance(node, Elementwise):
                step = _step(number, node, operands)
                if (views := self._inlined(number, step)) is None:
                    remaining[number] = step
                inlined |= views or {}
            elif isinstance(node, Reduction | Write | Result):
                remaining[number] = operands[0]
        return remaining

    def _note_uses(self, number: int) -> None:
        node = self._nodes[number]
        for view in views_among(node.operands):
            self._uses[view.node][number, view.layout] = None
        self._stored.update(x.view.node for x in node.operands if type(x) is Pointer)
        if isinstance(node, Write):
            self._replaced_by[node.base] = number
        elif isinstance(node, Result):
            takes_pre = (
                node.call.pre is not None and node.call.result_count == 1 and is_float(node.call.inputs[0].dtype)
            )
            self._stored.update(view.node for view in views_among(node.operands[takes_pre:]))

    def _find_epilogue(self, call: int) -> None:
        """Finds the last node that takes all that becomes of a call's result, and that the call could store instead.

        That node is not inlined, and those before it are, whatever they cost.
        """
        size, itemsize = self._nodes[call].layout.size, self._nodes[call].dtype.itemsize
        waiting, passed, number, end = list[int](), list[int](), call, None
        while len(passed) < MAX_STEPS and number not in self._stored:
            uses = self._uses[number]
            if not all(isinstance(self._nodes[user], Elementwise) and x.size == x.distinct == size for user, x in uses):
                break
            for user in {user for user, _ in uses} - set(waiting):
                heapq.heappush(waiting, user)
            passed.append(number)
            number = heapq.heappop(waiting)
            if not waiting:
                self._in_epilogues.update(passed)
                end = number if self._nodes[number].dtype.itemsize <= itemsize else end
        if end is not None:
            self._stored.add(end)

    def _inlined(self, number: int, step: Step) -> Mapping[View, Expression] | None:
        """Returns the node's expression for each of the views of it that are used, or None if it is not inlined."""
        node, uses = self._nodes[number], self._uses[number]
        if number in self._stored or step.steps > MAX_STEPS or len(step.leaves) > MAX_LEAVES:
            return None
        is_repeated = sum(layout.size for _, layout in uses) > node.layout.size
        if (
            is_repeated
            and number not in self._in_epilogues
            and not _is_cheap(step, node.layout.size * node.dtype.itemsize)
        ):
            return None
        views = {}
        for user, layout in uses:
            expression = moved(step, layout, node.layout)
            if expression is None or not self._can_wait_for(user, expression):
                return None
            views[View(number, node.dtype, layout)] = expression
        return views

    def _can_wait_for(self, user: int, expression: Expression) -> bool:
        """Tells whether a later node can evaluate an expression, whose arrays may have been written to by then."""
        node, leaves = self._nodes[user], leaves_of(expression)
        if any(self._replaced_by.get(view.node, math.inf) < user for view in views_among(leaves)):
            return False
        if isinstance(node, Write):
            return not any(conflicts(leaf, node.layout) for leaf in leaves if node_of(leaf) == node.base)
        if isinstance(node, Result):
            return fits_formula(leaves) and any(view.node != RANGE for view in views_among(leaves))
        return True


def conflicts(leaf: Operand, region: Layout) -> bool:
    """Tells whether a kernel that reads this part of a buffer could not write that one in place."""
    return type(leaf) is not View or (leaf.layout != region and leaf.layout.overlaps(region))


def fits_formula(leaves: frozenset[Operand]) -> bool:
    """Tells whether the `pre` or the `epilogue` of any operation could have these operands."""
    ranges = [x.layout for x in views_among(leaves) if x.node == RANGE]
    are_indices = all(not x.offset and sum(map(abs, x.strides)) == sum(x.strides) <= 1 for x in ranges)
    return len(leaves) <= MAX_OPERANDS and are_indices and not any(type(x) is Pointer for x in leaves)


def _step(number: int, node: Elementwise, arguments: list[Expression]) -> Step:
    is_product = node.operation == "power" and getattr(arguments[1], "text", None) in SMALL_POWERS
    cost = 2 if is_product else COSTS[node.operation] if node.operation in COSTS else OPERATIONS[node.operation].cost
    parts = [x for x in arguments if type(x) is Step]
    leaves = frozenset().union(*map(leaves_of, arguments))
    return Step(number, tuple(arguments), leaves, 1 + sum(x.steps for x in parts), cost + sum(x.cost for x in parts))


def _is_cheap(step: Step, own_bytes: int) -> bool:
    read: dict[int, int] = {}
    for view in views_among(step.leaves):
        read[view.node] = max(read.get(view.node, 0), view.layout.distinct * view.dtype.itemsize)
    return step.cost < COSTLY and sum(read.values()) - read.get(RANGE, 0) <= MAX_REREAD * own_bytes

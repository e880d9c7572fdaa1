"""The third step: groups the nodes that were not inlined into kernels, and puts the kernels in order.

The nodes are taken in the function's own order. One joins a kernel that computes or reads one of its operands, if each
thread would need only the elements that it has itself, or its row's statistics. Otherwise it starts a kernel. A kernel
on which no other depends yet can still be moved later, which lets it take a node that needs a later kernel's result.
Calls of the same kind on the same inputs are siblings. At the end, a kernel takes the siblings that only it reads.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ckcupy.fusion.graph import RANGE, Graph, Reduction, Result, View, Write, views_among
from ckcupy.fusion.inline import Expression, leaves_of
from ckcupy.fusion.kernels import Kernel, Member
from ckcupy.runtime.chips import Chip

MAX_CANDIDATES = 4  # the kernels that a node tries
MAX_SIBLINGS = 2  # of one call; with it they are enough for an image's three second derivatives


@dataclass(eq=False)
class _Scheduled:
    """A kernel, its position in the order, and the last position among the kernels on which it depends."""

    kernel: Kernel
    position: int = 0
    after: int = -1
    has_dependents: bool = False

    def can_follow(self, position: int) -> bool:
        return not self.has_dependents or self.position > position


def cut(graph: Graph, expressions: Mapping[int, Expression | None], chip: Chip) -> list[Kernel]:
    return _Cutter(graph, expressions, chip).run()


class _Cutter:
    def __init__(self, graph: Graph, expressions: Mapping[int, Expression | None], chip: Chip) -> None:
        self._graph, self._nodes, self._expressions, self._chip = graph, graph.nodes, expressions, chip
        self._buffer_of, self._kept = graph.first_versions(), {*graph.results, *graph.written}
        self._scheduled: dict[int, _Scheduled] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)  # so far
        self._users: dict[int, set[int]] = defaultdict(set)  # in all
        for number in expressions:
            for used in self._depends_on(number):
                self._users[used].add(number)

    def run(self) -> list[Kernel]:
        for number, expression in self._expressions.items():
            self._add(number, Member.of(self._graph, number, expression))
            for view in self._reads(number):
                self._readers[view.node].append(number)
        kernels = [x.kernel for x in _latest_first(self._scheduled.values())[::-1]]
        for kernel in kernels:
            kernel.outputs = self._outputs(kernel)
            kernel.siblings = self._siblings(kernel)[:MAX_SIBLINGS]
        joined = {number for kernel in kernels for number in kernel.siblings}
        return [kernel for kernel in kernels if kernel.first not in joined]

    def _reads(self, number: int) -> list[View]:
        node = self._nodes[number]
        others = node.operands[1:] if isinstance(node, Result) else ()
        return views_among([*leaves_of(self._expressions[number]), *others])

    def _depends_on(self, number: int) -> list[int]:
        read = [view.node for view in self._reads(number)]
        return [*read, node.base] if isinstance(node := self._nodes[number], Write) else read

    def _kernels_before(self, number: int) -> list[_Scheduled]:
        """Returns the kernels that compute what a node reads, and those that read what it overwrites."""
        overwritten = self._readers[node.base] if isinstance(node := self._nodes[number], Write) else []
        return _latest_first(
            self._scheduled[n] for n in (*self._depends_on(number), *overwritten) if n in self._scheduled
        )

    def _add(self, number: int, member: Member) -> None:
        node = self._nodes[number]
        if isinstance(node, Result) and node.index:
            own = self._scheduled[number - node.index]
            own.kernel.members[number] = member
        elif isinstance(node, Reduction) and (source := self._reducing_source(node, member)):
            (own := source).kernel.whole_reductions.append(number)
        elif isinstance(node, Result) or not (own := self._joined(number, member)):  # type: ignore[assignment]
            own = _Scheduled(Kernel(self._graph, {number: member}))
        self._scheduled[number] = own
        own.position = own.position if own.has_dependents else number
        for other in self._kernels_before(number):
            if other is not own:
                other.has_dependents, own.after = True, max(own.after, other.position)

    def _reducing_source(self, node: Reduction, member: Member) -> _Scheduled | None:
        """Returns the kernel that stores a reduction's terms, if that can reduce them too."""
        source = self._scheduled.get(node.terms.node)
        return source if source and source.kernel.can_reduce_output(node, member.expression) else None

    def _joined(self, number: int, member: Member) -> _Scheduled | None:
        """Adds a node to one of the kernels that there are, and returns that."""
        self._merge([x for x in self._kernels_before(number)[:MAX_CANDIDATES] if x.kernel.placed(member)])
        before = self._kernels_before(number)
        whole = (x for x in self._reads(number) if x.node != RANGE and x.layout.distinct == x.layout.size)
        siblings = _latest_first(self._scheduled[reader] for view in whole for reader in self._readers[view.node][-2:])
        for candidate in itertools.islice(dict.fromkeys([*before, *siblings]), MAX_CANDIDATES):
            latest = next((x.position for x in before if x is not candidate), -1)
            placed = candidate.kernel.placed(member) if candidate.can_follow(latest) else None
            if placed and self._grow(candidate, {number: placed}):
                return candidate
        return None

    def _merge(self, candidates: list[_Scheduled]) -> None:
        """Merges kernels that one node could join each of, if none of them depends on another."""
        formulas = sorted((x for x in candidates if not x.kernel.result), key=lambda x: not x.has_dependents)
        for other in formulas[1:]:
            first = formulas[0]
            is_independent = not other.has_dependents and first.can_follow(other.after)
            if is_independent and other.kernel.shape == first.kernel.shape and self._grow(first, other.kernel.members):
                self._scheduled |= dict.fromkeys(other.kernel.members, first)
                first.after = max(first.after, other.after)
                first.position = first.position if first.has_dependents else max(first.position, other.position)

    def _grow(self, scheduled: _Scheduled, members: Mapping[int, Member]) -> bool:
        if scheduled.kernel.whole_reductions:  # they reduce its last member, which must stay the last
            return False
        grown = Kernel(self._graph, {**scheduled.kernel.members, **members})
        if not grown.is_possible(self._chip, self._buffer_of) or (grown.result and len(self._outputs(grown)) > 1):
            return False
        scheduled.kernel = grown
        return True

    def _outputs(self, kernel: Kernel) -> list[int]:
        """Returns the members that must be stored: writes, results, and what other kernels use."""

        def is_stored(number: int) -> bool:
            node = self._nodes[number]
            if isinstance(node, Write):
                return number not in kernel.overwritten()
            is_one_of_several = isinstance(node, Result) and node.call.result_count > 1
            return is_one_of_several or self._is_used_outside(number, kernel)

        return list(filter(is_stored, kernel.members))

    def _is_used_outside(self, number: int, kernel: Kernel) -> bool:
        return number in self._kept or not self._users[number] <= kernel.members.keys()

    def _siblings(self, kernel: Kernel) -> list[int]:
        """Returns the results of other calls that a kernel could compute beside its own, and need not store."""
        if not (own := kernel.result) or own.call.sibling_key is None:
            return []
        loads = views_among(kernel.loads)

        def is_sibling(number: int) -> bool:
            node = self._nodes[number]
            if not isinstance(node, Result) or len(self._scheduled[number].kernel.members) > 1:
                return False
            is_read_in_place = all(x.layout == node.layout == own.layout for x in loads if x.node == number)
            return node.call.is_sibling_of(own.call) and is_read_in_place and not self._is_used_outside(number, kernel)

        return sorted(filter(is_sibling, {x.node for x in loads}))


def _latest_first(kernels: Iterable[_Scheduled]) -> list[_Scheduled]:
    return sorted(set(kernels), key=lambda x: -x.position)

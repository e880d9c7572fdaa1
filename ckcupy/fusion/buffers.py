"""The fourth step: gives memory to each value that a kernel stores. Temporaries whose lives do not meet share it."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ckcupy.fusion.graph import RANGE, Argument, Graph, Node, views_among
from ckcupy.fusion.kernels import Kernel
from ckcupy.fusion.layout import Layout
from ckcupy.ops.plan import WORKSPACE_ALIGNMENT
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.tensors import Shape, round_up


class Place(NamedTuple):
    """Says where a run-time argument comes from: a "result", an "argument", the "workspace", a "scalar" or "zero"."""

    source: str
    number: int = 0
    offset: int = 0  # in bytes


class Buffers(NamedTuple):
    """The memory of a function's values.

    Attributes:
        places: The start of each node's buffer, which is a multiple of 16 bytes.
        results: The shape and the type of each array that is allocated for the caller.
    """

    places: dict[int, Place]
    results: list[tuple[Shape, DType]]
    workspace_bytes: int


def plan_buffers(graph: Graph, kernels: Sequence[Kernel]) -> Buffers:
    first_of = graph.first_versions()
    places = {RANGE: Place("zero")} | {first_of[node]: Place("result", n) for n, node in enumerate(graph.results)}
    lives: dict[int, tuple[int, int]] = {}  # each temporary's first kernel and its last
    for position, kernel in enumerate(kernels):
        for number in sorted(first_of[x] for x in (*kernel.stored, *(view.node for view in views_among(kernel.loads)))):
            if isinstance(node := graph.nodes[number], Argument):
                places[number] = Place("argument", node.number, -node.layout.offset * node.dtype.itemsize)
            elif number not in places:
                lives[number] = lives.get(number, (position,))[0], position
    slots, sizes = _shared_slots(lives, {number: _bytes(graph.nodes[number]) for number in lives})
    *starts, total = itertools.accumulate(sizes, initial=0)
    places |= {number: Place("workspace", 0, starts[slot]) for number, slot in slots.items()}
    results = [_allocation(graph.nodes[first_of[node]]) for node in graph.results]
    return Buffers({n: places[first] for n, first in enumerate(first_of) if first in places}, results, total)


def _shared_slots(lives: dict[int, tuple[int, int]], needs: dict[int, int]) -> tuple[dict[int, int], list[int]]:
    """Returns each temporary's slot, and the slots' sizes. Each takes the least free slot that fits, or grows one."""
    slots: dict[int, int] = {}
    sizes: list[int] = []
    free: list[tuple[int, int]] = []
    ending: dict[int, list[int]] = defaultdict(list)
    now = 0
    for number, (start, end) in lives.items():
        for slot in itertools.chain.from_iterable(ending.pop(position, ()) for position in range(now, start)):
            bisect.insort(free, (sizes[slot], slot))
        now = start
        if not free:
            free.append((0, len(sizes)))
            sizes.append(0)
        _, slot = free.pop(min(bisect.bisect_left(free, (needs[number], 0)), len(free) - 1))
        slots[number], sizes[slot] = slot, max(sizes[slot], needs[number])
        ending[end].append(slot)
    return slots, sizes


def _bytes(node: Node) -> int:
    return round_up(max(node.layout.span[1], 1) * node.dtype.itemsize, WORKSPACE_ALIGNMENT)


def _allocation(node: Node) -> tuple[Shape, DType]:
    shape = node.layout.shape
    return shape if node.layout == Layout.packed(shape) else (node.layout.span[1],), node.dtype

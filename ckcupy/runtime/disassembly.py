"""Reads the disassembly of an AMD kernel, as `llvm-objdump` prints it: its instructions, its loops and its waits."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

# Each kind of instruction is a pattern that matches the start of its text, in every generation's spelling.
MATRIX = r"v_mfma|v_wmma|v_dot"
GLOBAL_LOAD, GLOBAL_STORE = r"(global|buffer|flat)_load", r"(global|buffer|flat)_(store|atomic)"
LDS_READ, LDS_WRITE = r"ds_(read|load)", r"ds_(write|store)"
DIRECT_TO_LDS = r"buffer_load.* lds|global_load_lds"
SCALAR_SPILL = r"v_(read|write)lane"  # scalar registers are spilled to the lanes of a vector register
SPLIT_ACCESS = r"(global|buffer|ds)_\w+(dwordx3|b96)"  # what is left of 16 bytes that a compiler has taken apart
SCRATCH_ACCESS = r"scratch_|buffer_\w+ \S+ off,"  # the kernels' own buffer accesses all have an offset register
FLAT_ACCESS = r"flat_"
BARRIER = r"s_barrier($|_signal)"
LDS_WAIT, GLOBAL_WAIT = r"s_waitcnt.*lgkmcnt\(0\)|s_wait_\w*dscnt 0x\w*0$", r"s_waitcnt.*vmcnt\(0\)"

_LINE = re.compile(r"^\s+(\w.*?) *// 0*(\w+):.*?(?:<\w+\+0x(\w+)>)?$", re.MULTILINE)
_LOADS_LEFT = re.compile(r"s_waitcnt.*vmcnt\((\d+)\)|s_wait_loadcnt (\w+)")


class Instructions(tuple[str, ...]):
    """The texts of some instructions, in the order of their addresses."""

    def of_kind(self, pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).match, self))

    def number(self, pattern: str) -> int:
        return len(self.of_kind(pattern))


class SteadyLoop(Instructions):
    """The loop in which a kernel does most of its work."""

    @property
    def others_per_matrix_instruction(self) -> float:
        return len(self) / self.number(MATRIX) - 1

    @property
    def load_distance(self) -> int:
        """Returns the fewest matrix instructions that lie between a global load and the wait for it."""
        issued: list[int] = []  # for each load in flight, the matrix instructions before it
        distances, matrix = [], 0
        for text in self * 3:
            matrix += bool(re.match(MATRIX, text))
            if re.match(GLOBAL_LOAD, text):
                issued.append(matrix)
            elif wait := _LOADS_LEFT.match(text):
                while len(issued) > int(wait[1] or wait[2], 0):  # loads return in order
                    distances.append(matrix - issued.pop(0))
        return min(distances)


class _Line(NamedTuple):
    text: str
    successors: list[int]


class Disassembly:
    def __init__(self, listing: str) -> None:
        found = _LINE.findall(listing)
        index_of = {int(address, 16) - int(found[0][1], 16): index for index, (_, address, _) in enumerate(found)}
        self._lines = [
            _Line(text, [index + 1] * _falls_through(text) + ([index_of[int(target, 16)]] if target else []))
            for index, (text, _, target) in enumerate(found)
        ]
        self.instructions = Instructions(line.text for line in self._lines)

    @cached_property
    def steady_loop(self) -> SteadyLoop:
        """Returns the innermost loop that reads global memory without writing it, and multiplies or loads the most.

        It is empty if the kernel has no such loop.
        """
        loops = (SteadyLoop(self.instructions[index] for index in sorted(loop)) for loop in self._innermost_loops())
        readers = (loop for loop in loops if loop.number(GLOBAL_LOAD) and not loop.number(GLOBAL_STORE))
        kinds = MATRIX, LDS_READ, GLOBAL_LOAD
        return max(readers, key=lambda loop: [loop.number(kind) for kind in kinds], default=SteadyLoop())

    @property
    def waits_before_barriers(self) -> bool:
        """Returns whether, on every path, each access to LDS has been waited for before the next barrier."""
        accesses = {f"{LDS_READ}|{LDS_WRITE}": LDS_WAIT, DIRECT_TO_LDS: GLOBAL_WAIT}
        return not any(self._reaches(access, BARRIER, without=wait) for access, wait in accesses.items())

    def _reaches(self, start: str, goal: str, without: str) -> bool:
        seen = {index for index, text in enumerate(self.instructions) if re.match(start, text)}
        todo = list(seen)
        while todo:
            text, successors = self._lines[todo.pop()]
            if re.match(goal, text):
                return True
            if not re.match(without, text):
                todo += set(successors) - seen
                seen.update(successors)
        return False

    def _innermost_loops(self) -> list[set[int]]:
        """Returns the natural loops that hold no other. A loop is its header, and all that leads to its back edges."""
        predecessors = defaultdict(list)
        for index, line in enumerate(self._lines):
            for successor in line.successors:
                predecessors[successor].append(index)
        loops: dict[int, set[int]] = {}
        for last, header in self._back_edges():
            loop, todo = loops.setdefault(header, {header}), [last]
            while todo:
                if (index := todo.pop()) not in loop:
                    loop.add(index)
                    todo += predecessors[index]
        return [loop for loop in loops.values() if len(loop & loops.keys()) == 1]

    def _back_edges(self) -> Iterator[tuple[int, int]]:
        """Yields the jumps that a depth-first search finds to lead back onto its own path."""
        path, seen = {0: iter(self._lines[0].successors)}, {0}
        while path:
            index = next(reversed(path))
            successor = next(path[index], None)
            if successor is None:
                del path[index]
            elif successor in path:
                yield index, successor
            elif successor not in seen:
                seen.add(successor)
                path[successor] = iter(self._lines[successor].successors)


def _falls_through(text: str) -> bool:
    return not text.startswith(("s_branch", "s_endpgm", "s_setpc"))

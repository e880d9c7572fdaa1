"""Says which kernels a fused function runs, which of its lines each covers, and how many bytes each moves."""

import html
import inspect
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ckcupy.functions.dispatch import choose
from ckcupy.fusion.call import FusedCall
from ckcupy.fusion.graph import RANGE, Graph, Pointer, View
from ckcupy.fusion.inline import Step
from ckcupy.fusion.kernels import Kernel
from ckcupy.fusion.printing import steps_as_text
from ckcupy.fusion.program import Compilation
from ckcupy.fusion.tracing.source import Line

MAX_MARKS = 8  # the kernels that are named beside one line
_TRACED_AT_EVERY_CALL = "it is traced at every call, because it reads an array or an object that could change unseen"


@dataclass(frozen=True)
class KernelExplanation:
    """One operation of a fused function. A few operations, such as a reduction of few long rows, launch twice."""

    instance: str
    problem: str
    lines: tuple[Line, ...]
    bytes_read: int
    bytes_written: int


@dataclass(frozen=True, repr=False)
class FusedExplanation:
    """It prints as a list of the kernels. A notebook shows the source, with each line's kernels beside it.

    Attributes:
        workspace_bytes: The memory that the values which pass from one kernel to another take.
        steps: What each step of the compiler has made, as text, by the step's name.
        is_traced_at_every_call: Whether the function reads something that could change unseen, such as a global array.
    """

    name: str
    device: str
    kernels: list[KernelExplanation]
    workspace_bytes: int
    steps: dict[str, str]
    source: tuple[Line, ...]
    is_traced_at_every_call: bool

    @property
    def title(self) -> str:
        count = f"{len(self.kernels)} kernel{'s' * (len(self.kernels) != 1)}"
        title = f"{self.name}: {count} and {_size(self.workspace_bytes)} of temporaries, on {self.device}"
        return f"{title}; {_TRACED_AT_EVERY_CALL}" if self.is_traced_at_every_call else title

    def __repr__(self) -> str:
        lines = [self.title]
        for numbers, kernel in self._distinct():
            lines.append(f"{numbers}. {_summary(kernel)}")
            lines += [f"    {line.number:>4}  {line.text.strip()}" for line in kernel.lines]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        marks: dict[Line, list[int]] = defaultdict(list)
        for number, kernel in enumerate(self.kernels, 1):
            for line in kernel.lines:
                marks[line].append(number)
        rows = (_row(line, marks[line]) for line in dict.fromkeys([*self.source, *sorted(marks)]))
        kernels = (
            f"<div>{html.escape(numbers)}. {html.escape(_summary(kernel))}</div>"
            for numbers, kernel in self._distinct()
        )
        return f"<table><caption>{html.escape(self.title)}</caption>{''.join(rows)}</table>{''.join(kernels)}"

    def _distinct(self) -> list[tuple[str, KernelExplanation]]:
        """Returns each kernel once, with its numbers. Those of a loop's body recur."""
        numbers: dict[KernelExplanation, list[int]] = defaultdict(list)
        for number, kernel in enumerate(self.kernels, 1):
            numbers[kernel].append(number)
        return [(f"{first} and {len(more)} more" if more else str(first), x) for x, (first, *more) in numbers.items()]


def explain_call(name: str, call: FusedCall) -> FusedExplanation:
    with call.target.activate():
        traced = call.trace()
    compilation, kernels = Compilation(traced.graph, chip := call.target.chip), []
    for kernel, (problem, _, instance) in zip(compilation.kernels, compilation.lowered, strict=True):
        lines = sorted({line for node in _nodes_of(kernel) if (line := traced.lines[node])})
        read, written = _bytes_moved(traced.graph, kernel)
        kernels.append(
            KernelExplanation(choose(problem, chip, instance)[0].name, problem.summary, tuple(lines), read, written)
        )
    workspace_bytes, steps = compilation.buffers.workspace_bytes, steps_as_text(compilation)
    source = _source_of(call.function)
    return FusedExplanation(name, call.target.title, kernels, workspace_bytes, steps, source, call.key() is None)


def _nodes_of(kernel: Kernel) -> set[int]:
    """Returns the nodes that a kernel computes, and those that are inlined in them."""
    waiting, steps = [member.expression for member in kernel.members.values()], set()
    while waiting:
        if isinstance(x := waiting.pop(), Step) and x not in steps:
            steps.add(x)
            waiting += x.arguments
    return {*kernel.members, *kernel.siblings, *kernel.whole_reductions, *(step.node for step in steps)}


def _bytes_moved(graph: Graph, kernel: Kernel) -> tuple[int, int]:
    """Returns the bytes that a kernel must read and write. Views that overlap count as the memory that they span."""
    gathers = [x.view for x in kernel.loads if isinstance(x, Pointer)]
    read = sum(min(x.layout.distinct, math.prod(kernel.shape)) * x.dtype.itemsize for x in gathers)
    views = sorted((x for x in kernel.loads if isinstance(x, View) and x.node != RANGE), key=lambda x: x.node)
    for node, group in itertools.groupby(views, lambda x: x.node):
        layouts = [x.layout for x in group]
        span = max(x.span[1] for x in layouts) - min(x.span[0] for x in layouts)
        read += min(span, sum(x.distinct for x in layouts)) * graph.nodes[node].dtype.itemsize
    return read, sum(graph.nodes[n].layout.size * graph.nodes[n].dtype.itemsize for n in kernel.stored)


def _source_of(function: Any) -> tuple[Line, ...]:
    try:
        lines, first = inspect.getsourcelines(function)
        return tuple(Line(inspect.getfile(function), number) for number in range(first, first + len(lines)))
    except (OSError, TypeError):
        return ()


def _summary(x: KernelExplanation) -> str:
    return f"{x.problem}: reads {_size(x.bytes_read)}, writes {_size(x.bytes_written)}; {x.instance}"


def _row(line: Line, kernels: Sequence[int]) -> str:
    marks = " ".join(map(_mark, kernels[:MAX_MARKS])) + " …" * (len(kernels) > MAX_MARKS)
    code = f'<code style="white-space:pre">{html.escape(line.text)}</code>'
    return f'<tr><td>{marks}</td><td>{line.number}</td><td style="text-align:left">{code}</td></tr>'


def _mark(number: int) -> str:
    return f'<span style="background:hsl({number * 67 % 360},70%,80%);color:black;padding:0 .4em">{number}</span>'


def _size(count: float) -> str:
    units: Sequence[str] = "B", "kB", "MB", "GB"
    power = next((n for n in range(len(units)) if count < 999.5 * 1000**n), len(units) - 1)
    return f"{count / 1000**power:.3g} {units[power]}"

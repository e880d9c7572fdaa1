"""Writes what each step of the compiler has made as text."""

from collections.abc import Iterable
from typing import Any

from ckcupy.formula.trace import Constant
from ckcupy.fusion.graph import RANGE, Argument, Elementwise, Graph, Parameter, Pointer, Reduction, Result, View, Write
from ckcupy.fusion.inline import Step
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.program import Compilation
from ckcupy.runtime.tensors import format_sizes


def steps_as_text(compilation: Compilation) -> dict[str, str]:
    graph, kernels = compilation.graph, compilation.kernels
    places = sorted(compilation.buffers.places.items())
    return {
        "trace": _lines(_node(graph, n, graph.nodes[n].operands) for n in graph.needed() if n != RANGE),
        "inline": _lines(
            _node(graph, n, [x, *graph.nodes[n].operands[1:]], x) for n, x in compilation.expressions.items()
        ),
        "cut": _lines(
            f"kernel {number} computes {_names([*x.siblings, *x.members])}, and stores {_names(x.stored)}"
            for number, x in enumerate(kernels, 1)
        ),
        "buffers": _lines(
            f"t{n}: {place.source} {place.number}, at byte {place.offset}" for n, place in places if n != RANGE
        ),
        "lower": _lines(f"kernel {n}: {kernel.problem.summary}" for n, kernel in enumerate(compilation.lowered, 1)),
    }


def _node(graph: Graph, number: int, operands: Iterable[Any], expression: Any = None) -> str:
    node, arguments = graph.nodes[number], ", ".join(_expression(graph, x) for x in operands)
    if isinstance(node, Write):
        return f"t{number} = t{node.base}, after {_layout(node.layout)} = {arguments}"
    if isinstance(node, Elementwise):
        value = _expression(graph, expression) if expression else f"{node.operation}({arguments})"
    elif isinstance(node, Reduction):
        value = f"{'arg' * node.reduce_op.has_index}{node.reduce_op.name.lower()}({arguments}, axes={node.axes})"
    elif isinstance(node, Result):
        value = f"{node.call.name}({arguments})" + f"[{node.index}]" * (node.call.result_count > 1)
    else:
        value = f"array {node.number}" if isinstance(node, Argument) else "empty"
    return f"t{number}: {node.dtype}[{format_sizes(node.layout.shape)}] = {value}"


def _expression(graph: Graph, x: Any) -> str:
    if isinstance(x, Step):
        return (
            f"{getattr(graph.nodes[x.node], 'operation', '')}({', '.join(_expression(graph, y) for y in x.arguments)})"
        )
    if isinstance(x, View):
        is_whole = x.layout == graph.nodes[x.node].layout and not isinstance(graph.nodes[x.node], Write)
        return ("range" if x.node == RANGE else f"t{x.node}") + ("" if is_whole else _layout(x.layout))
    if isinstance(x, Pointer):
        return f"t{x.view.node}"
    return f"s{x.place}" if isinstance(x, Parameter) else x.text if isinstance(x, Constant) else repr(x)


def _layout(x: Layout) -> str:
    return f"[{format_sizes(x.shape)} by {', '.join(map(str, x.strides))} from {x.offset}]"


def _names(nodes: Iterable[int]) -> str:
    return ", ".join(f"t{number}" for number in nodes)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(lines)

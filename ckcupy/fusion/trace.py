"""The first step: runs a function on stand-ins for its arrays, and keeps the graph that they record."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.fusion.arguments import SCALAR_TYPES, is_array, items_of, mapped
from ckcupy.fusion.graph import RANGE, Argument, Elementwise, Graph
from ckcupy.fusion.layout import Layout
from ckcupy.fusion.results import ArgumentResult, ArrayResult, ScalarResult
from ckcupy.fusion.tracing import dispatch, writes
from ckcupy.fusion.tracing.arrays import DO_IT_OUTSIDE, Storage, Traced, TracedArray, TracedComplex
from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import ScalarProgram, TracedScalar
from ckcupy.fusion.tracing.source import Line, is_users
from ckcupy.runtime.dtypes import COMPLEX_TYPES, DType, require_kernel_type
from ckcupy.runtime.host import is_read_only
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import WIDEST_ACCESS

Overlaps = list[tuple[int, int, int]]  # an array, the first in memory of those that it overlaps, and the bytes between
Change = tuple[int, Any, Any]  # the number of a container among the arguments, a key, and what was put there


class FunctionTrace(NamedTuple):
    """All that a function does, for arguments of one signature.

    Attributes:
        constants: The arrays that the function made or found by itself. They follow its arguments in the graph.
        spans: For each argument, the bytes from its first element to its lowest, and to the end of its highest.
        overlaps: How the arguments must overlap for the trace to be valid, or None if that does not matter.
        written: The numbers of the arguments that are written to.
        returned, changes: What it returns, and the items that it replaces, with placeholders from results.py.
    """

    graph: Graph
    lines: Sequence[Line | None]
    scalars: ScalarProgram
    constants: list[Array]
    spans: list[tuple[int, int]]
    overlaps: Overlaps | None
    written: list[int]
    returned: Any
    changes: list[Change]


def trace(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    arrays: Sequence[Array],
    scalars: Sequence[Any],
    target: Target,
    *,
    only_reads: bool = False,
) -> FunctionTrace:
    """Traces a call, given the arrays and the scalars among its arguments, in the order of `Arguments`.

    Args:
        only_reads: Whether the call is known to write to no argument. Its arrays then count as separate, so
            that the trace is valid however they overlap.
    """
    tape = Recorder(target, len(arrays), scalars, dispatch.apply)
    addresses, spans = list(map(target.address, arrays)), list(map(_span, arrays))
    overlaps = [] if only_reads else overlaps_of(addresses, spans)
    stand_ins = _stand_ins(tape, arrays, addresses, overlaps)
    next_array, next_scalar = iter(stand_ins).__next__, iter(range(len(scalars))).__next__

    def stand_in(x: Any) -> Any:
        return next_array() if is_array(x) else TracedScalar(tape, next_scalar()) if type(x) in SCALAR_TYPES else x

    copies: dict[int, Any] = {}
    args, *values = mapped((args, *kwargs.values()), stand_in, copies)
    before = [dict(items_of(container) or {}) for container in copies.values()]
    try:
        returned = function(*args, **dict(zip(kwargs, values, strict=True)))
        changes = _changes(list(copies.values()), before)
        placeholders = _Placeholders(tape, stand_ins)
        returned, changes = mapped((returned, changes), placeholders.of, {})
        for x in stand_ins:
            writes.write_back(tape, x.real)
    except (TypeError, ValueError, AttributeError) as error:
        if isinstance(error, TraceError) or "ckcupy.fusion.tracing" in str(error) or "Traced" in str(error):
            raise _at_users_line(error).with_traceback(error.__traceback__) from None
        raise
    finally:
        tape.is_closed = True
    written = [
        number for number, x in enumerate(stand_ins) if not isinstance(tape.nodes[x.real.storage.node], Argument)
    ]
    _check_overlaps(tape, arrays, [x.real.storage for x in stand_ins], written)
    last_versions = dict.fromkeys(stand_ins[number].real.storage.node for number in written)
    graph = Graph(tuple(tape.nodes), len(arrays) + len(tape.captured), tuple(placeholders.nodes), tuple(last_versions))
    constants, required = [copy for _, copy in tape.captured], overlaps if overlaps or written else None
    return FunctionTrace(graph, tape.lines, tape.scalars, constants, spans, required, written, returned, changes)


def overlaps_of(addresses: Sequence[int], spans: Sequence[tuple[int, int]]) -> Overlaps:
    """Returns the arrays whose spans of memory overlap another's, even if their elements only interleave."""
    overlaps, first, end = [], 0, 0
    ranges = zip(addresses, spans, range(len(spans)), strict=True)
    for low, high, number in sorted([(at + low, at + high, n) for at, (low, high), n in ranges if low < high]):
        if low < end:
            overlaps.append((number, first, addresses[number] - addresses[first]))
        else:
            first = number
        end = max(end, high)
    return overlaps


def _span(x: Array) -> tuple[int, int]:
    low, high = Layout.of(x.shape, x.strides).span
    return (low, high + x.itemsize - 1) if x.size else (0, 0)


def _real_type(x: Array) -> DType:
    dtype: DType = np.finfo(x.dtype).dtype if x.dtype in COMPLEX_TYPES else x.dtype
    require_kernel_type("an argument", dtype)
    return dtype


def _stand_ins(tape: Recorder, arrays: Sequence[Array], addresses: Sequence[int], overlaps: Overlaps) -> list[Any]:
    """Returns a stand-in for each array. Overlapping arrays of one type are views of one buffer, which is aligned."""
    firsts = {n: first for n, first, _ in overlaps if _real_type(arrays[n]) == _real_type(arrays[first])}
    buffers: dict[int, tuple[Storage, int]] = {}
    stand_ins: list[Any] = [None] * len(arrays)
    for number in sorted(range(len(arrays)), key=firsts.__contains__):
        x, address, dtype = arrays[number], addresses[number], _real_type(arrays[number])
        strides = [stride // dtype.itemsize for stride in x.strides]
        if number in firsts:
            storage, start = buffers[firsts[number]]
            layout = Layout.of(x.shape, strides, (address - start) // dtype.itemsize)
            storage.frame = storage.frame if layout == storage.frame and x.dtype == dtype else None
        else:
            start = (address + _span(x)[0]) // WIDEST_ACCESS * WIDEST_ACCESS
            layout = Layout.of(x.shape, strides, (address - start) // dtype.itemsize)
            node = tape.add(Argument(dtype, layout, number)).node
            storage = Storage(node, layout if layout.is_dense and x.dtype == dtype else None, True, node)
            buffers[number] = storage, start
        real = TracedArray(tape, storage, dtype, layout, is_writable=not is_read_only(x))
        stand_ins[number] = real if x.dtype == dtype else TracedComplex(real, real.at(_next_to(layout)))
    return stand_ins


def _next_to(layout: Layout) -> Layout:
    """Returns the layout of the imaginary parts, given that of the real ones."""
    return Layout.of(layout.shape, layout.strides, layout.offset + 1)


def _changes(containers: Sequence[Any], before: Sequence[dict[Any, Any]]) -> list[Change]:
    changes = []
    for number, (container, old) in enumerate(zip(containers, before, strict=True)):
        new = items_of(container) or {}
        if old.keys() - new.keys():
            raise TraceError(f"the function removes items from a {type(container).__name__} that it is given")
        changes += [(number, key, value) for key, value in new.items() if key not in old or old[key] is not value]
    return changes


class _Placeholders:
    """Describes what a function returns. `nodes` collects the nodes whose buffers the caller receives."""

    def __init__(self, tape: Recorder, arguments: Sequence[Any]) -> None:
        self._tape, self._arguments = tape, {id(x): number for number, x in enumerate(arguments)}
        self._owners = {x.real.storage: (number, x.real.layout.offset) for number, x in enumerate(arguments)}
        self._storages: dict[Storage, int] = {}
        self.nodes: dict[int, int] = {}  # each with its number among them

    def of(self, x: Any) -> Any:
        if type(x) is TracedScalar:
            return ScalarResult(self._tape.place_of(x))
        if id(x) in self._arguments:
            return ArgumentResult(self._arguments[id(x)])
        if not is_array(x) and not isinstance(x, Traced):
            return x
        x = self._tape.as_array(x)
        real = x if type(x) is TracedArray else self._interleaved(x)
        storage, size = real.storage, real.dtype.itemsize
        if storage in self._owners:  # an argument's, whose first element does not start the buffer
            number, first = self._owners[storage]
            return ArrayResult.of(number, x.dtype, real.layout._replace(offset=real.layout.offset - first), size, True)
        if storage.node == RANGE or isinstance(self._tape.nodes[storage.node], Argument):
            return self.of(x.copy("K"))
        if storage not in self._storages:
            if storage.node in self.nodes and storage.frame:  # an equal array, which must not share its memory
                copy = Elementwise(real.dtype, storage.frame, "copy", (real.elements.at(storage.frame),), real.dtype)
                storage.node = self._tape.add(copy, is_unique=True).node
            self._storages[storage] = self.nodes.setdefault(storage.node, len(self.nodes))
        return ArrayResult.of(self._storages[storage], x.dtype, real.layout, size, False)

    def _interleaved(self, z: TracedComplex) -> TracedArray:
        """Returns the real parts of a copy in which each is followed by its imaginary part, unless that is so."""
        real, imag = z.parts
        if real.storage is imag.storage and imag.layout == _next_to(real.layout):
            return real
        pairs = self._tape.empty(Layout.packed((*z.shape, 2), (*real.layout.memory_order, z.ndim)), real.dtype)
        pairs[..., 0], pairs[..., 1] = real, imag
        return pairs[..., 0]  # type: ignore[no-any-return]


def _check_overlaps(tape: Recorder, arrays: Sequence[Array], storages: Sequence[Storage], written: list[int]) -> None:
    """Refuses a write to memory that the function also reads as an array which the trace could not relate to it."""
    captured = [x for x, _ in tape.captured if isinstance(x, tape.target.xp.ndarray)]
    everything = [*arrays, *captured]
    groups: dict[int, list[int]] = {}
    for number, first, _ in overlaps_of(list(map(tape.target.address, everything)), list(map(_span, everything))):
        groups.setdefault(first, [first]).append(number)
    for group in groups.values():
        is_one_buffer = max(group) < len(arrays) and len({storages[number] for number in group}) == 1
        if not is_one_buffer and set(group) & set(written):
            raise TraceError(
                "the function writes to an argument whose memory it also has as an array of another type, or as a "
                "global; pass a copy of one of them"
            )


def _at_users_line(error: Exception) -> TraceError:
    frames = [(frame, number) for frame, number in traceback.walk_tb(error.__traceback__) if is_users(frame)]
    message = str(error)
    if not isinstance(error, TraceError):
        message = (
            f"the function passes a traced array to something that cannot take one ({error}); use the NumPy function "
            f"or the array's method of that name, or {DO_IT_OUTSIDE}"
        )
    if frames:
        line = Line(frames[-1][0].f_code.co_filename, frames[-1][1])
        message += f"\n  at {line.file}, line {line.number}: {line.text.strip()}".removesuffix(": ")
    return TraceError(message)

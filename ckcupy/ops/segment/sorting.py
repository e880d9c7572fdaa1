"""Sorts rows by their labels, with the passes of kernels/select/radix.hip, and finds each label's rows."""

from typing import NamedTuple

from ckcupy.formula.codegen import identity
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.scan.problem import ScanProblem
from ckcupy.ops.strided import Access, Axis
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import I32, U64
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition, Program
from ckcupy.runtime.tensors import Tensor, ceil_div, next_power_of_two

MAX_DIGIT_BITS = 11
LEAST_CHUNK_ROWS, LARGE_CHUNK_ROWS = 256, 1024
ENOUGH_CHUNKS = 8  # for each compute unit; with more rows than that needs, chunks grow up to the large size
SEARCH_THREADS = 128


class Sorted(NamedTuple):
    """The labels in order, the row that each came from, and where each label starts and the last one ends."""

    labels: Tensor
    rows: Tensor
    starts: Tensor


class _Digit(NamedTuple):
    """The bits by which one pass sorts, and the number of values that they can have."""

    shift: int
    bits: int
    values: int


def sort_by_label(labels: Tensor, segments: int, plan: PlanBuilder) -> Sorted:
    """Adds the steps of a stable sort. A label that is negative, or `segments` or more, becomes `segments`.

    If one digit is the whole label, its pass finds the starts too. Otherwise a search follows.
    """
    passes = ceil_div(segments.bit_length(), MAX_DIGIT_BITS)
    bits, starts = ceil_div(segments.bit_length(), passes), plan.workspace("the starts of labels", (segments + 1,), I32)
    source: Tensor | Sorted = labels
    for number in range(passes):
        names = (f"sorted {what}, {'odd' if number % 2 else 'even'} passes" for what in ("labels", "rows"))
        sorted_labels, rows = (plan.workspace(name, (labels.size or 1,), I32) for name in names)
        order, digit = Sorted(sorted_labels, rows, starts), _Digit(number * bits, bits, min(2**bits, segments + 1))
        if labels.size:
            _add_pass(source, order, digit, plan)
        source = order
    if passes > 1 or not labels.size:
        plan.launch(_search_launch(order, labels.size))
    return order


def _add_pass(source: Tensor | Sorted, to: Sorted, digit: _Digit, plan: PlanBuilder) -> None:
    """The source of the first pass is the caller's labels."""
    labels, rows = (source.labels, Address.of(source.rows)) if isinstance(source, Sorted) else (source, 0)
    chunk_rows = _chunk_rows(labels.size, digit, plan.chip)
    chunks = ceil_div(labels.size, chunk_rows)
    counts = plan.workspace("the counts of digits", (digit.values * chunks,), I32)
    access = Access.of(labels, 0, Axis(1, labels.strides), [Axis(labels.size, labels.strides)])
    parameters: Struct = {
        "labels": access.fields(),
        "rows": rows,
        "row_count": labels.size,
        "chunk_rows": chunk_rows,
        "segments": to.starts.size - 1,
        "shift": digit.shift,
        "mask": 2**digit.bits - 1,
        "digits": digit.values,
        "counts": Address.of(counts),
        "sorted_labels": Address.of(to.labels),
        "sorted_rows": Address.of(to.rows),
        "starts": Address.of(to.starts) if digit.values == to.starts.size else 0,
    }

    def launch(entry: str, *, places: bool) -> Launch:
        shared_bytes = 2**MAX_DIGIT_BITS * I32.itemsize
        own: dict[str, Definition] = {"SHARED_BYTES": shared_bytes, "PLACES": places, "Labels": access.accessor(0, U64)}
        program = Program(entry, "select/radix.hip", plan.chip.lanes, own, ["core/strided.h"])
        return Launch(program, chunks, shared_bytes, parameters, use_pdl=False)  # the blocks are few, and run for long

    plan.launch(launch("radix_count", places=False))
    plan.add(ScanProblem(counts, identity(I32), ReduceOp("Sum", I32), Epilogue.plain(I32, counts)))
    plan.launch(launch("radix_place", places=True))


def _chunk_rows(rows: int, digit: _Digit, chip: Chip) -> int:
    """Returns the rows that one wave takes. They are few, but the counts are never more than twice the rows."""
    even_share = min(rows // (ENOUGH_CHUNKS * chip.compute_units), LARGE_CHUNK_ROWS)
    return next_power_of_two(max(LEAST_CHUNK_ROWS, even_share, ceil_div(digit.values, 2)))


def _search_launch(order: Sorted, rows: int) -> Launch:
    definitions: dict[str, Definition] = {"THREADS": SEARCH_THREADS}
    program = Program("label_starts", "select/starts.hip", SEARCH_THREADS, definitions, ["core/memory.h"])
    parameters: Struct = {
        "labels": Address.of(order.labels),
        "row_count": rows,
        "start_count": order.starts.size,
        "starts": Address.of(order.starts),
    }
    return Launch(program, ceil_div(order.starts.size, SEARCH_THREADS), 0, parameters)

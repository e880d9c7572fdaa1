"""Sorts rows by their labels, with the passes of kernels/select/radix.hip, and finds each label's rows."""

from typing import NamedTuple

from ckcupy.formula.codegen import identity
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.ops.scan.problem import ScanProblem
from ckcupy.ops.strided import Access, Axis
from ckcupy.runtime.dtypes import I32, U64
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Definition, Program
from ckcupy.runtime.tensors import Tensor, ceil_div

MAX_DIGIT_BITS = 11
LEAST_CHUNK_ROWS = 1024
SEARCH_THREADS = 128


class Sorted(NamedTuple):
    """The labels in order, and the row that each came from. Before the first pass, the rows are in their own order."""

    labels: Tensor
    rows: Tensor | None


def sort_by_label(labels: Tensor, segments: int, plan: PlanBuilder) -> Sorted:
    """Adds the steps of a stable sort. A label that is negative, or `segments` or more, becomes `segments`."""
    passes = ceil_div(segments.bit_length(), MAX_DIGIT_BITS)
    bits, current = ceil_div(segments.bit_length(), passes), Sorted(labels, None)
    for number in range(passes):
        names = (f"sorted {what}, {'odd' if number % 2 else 'even'} passes" for what in Sorted._fields)
        following = Sorted(*(plan.workspace(name, (labels.size or 1,), I32) for name in names))
        if labels.size:
            _add_pass(current, following, segments, number * bits, 2**bits, plan)
        current = following
    return current


def find_starts(order: Sorted, rows: int, segments: int, plan: PlanBuilder) -> Tensor:
    """Adds the launch that finds the first row of each label in that order, and the end of the last label's rows."""
    starts = plan.workspace("the starts of labels", (segments + 1,), I32)
    program = Program(
        "label_starts", "select/starts.hip", SEARCH_THREADS, {"THREADS": SEARCH_THREADS}, ["core/memory.h"]
    )
    parameters: Struct = {
        "labels": Address.of(order.labels),
        "row_count": rows,
        "start_count": starts.size,
        "starts": Address.of(starts),
    }
    plan.launch(Launch(program, ceil_div(starts.size, SEARCH_THREADS), 0, parameters))
    return starts


def _add_pass(source: Sorted, to: Sorted, segments: int, shift: int, digits: int, plan: PlanBuilder) -> None:
    labels, chunk_rows = source.labels, max(LEAST_CHUNK_ROWS, digits)  # so that counts are no more than rows
    chunks = ceil_div(labels.size, chunk_rows)
    counts = plan.workspace("the counts of digits", (digits * chunks,), I32)
    access = Access.of(labels, 0, Axis(1, labels.strides), [Axis(labels.size, labels.strides)])
    parameters: Struct = {
        "labels": access.fields(),
        "rows": Address.of(source.rows) if source.rows else 0,
        "row_count": labels.size,
        "chunk_rows": chunk_rows,
        "segments": segments,
        "shift": shift,
        "digits": digits,
        "counts": Address.of(counts),
        **{f"sorted_{what}": Address.of(x) for what, x in to._asdict().items()},
    }

    def launch(entry: str, *, places: bool) -> Launch:
        shared_bytes = 2**MAX_DIGIT_BITS * I32.itemsize
        own: dict[str, Definition] = {"SHARED_BYTES": shared_bytes, "PLACES": places, "Labels": access.accessor(0, U64)}
        program = Program(entry, "select/radix.hip", plan.chip.lanes, own, ["core/strided.h"])
        return Launch(program, chunks, shared_bytes, parameters, use_pdl=False)  # the blocks are few, and run for long

    plan.launch(launch("radix_count", places=False))
    plan.add(ScanProblem(counts, identity(I32), ReduceOp("Sum", I32), Epilogue.plain(I32, counts)))
    plan.launch(launch("radix_place", places=True))

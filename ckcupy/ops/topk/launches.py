"""Configures kernels/select/select.hip and kernels/select/merge.hip."""

import math

from ckcupy.ops.reduce import io
from ckcupy.ops.strided import Axis, Grid, axes_of, count, divisors, merged, positions, vector_length
from ckcupy.ops.thread_map import ReduceDims, VectorizedDims
from ckcupy.ops.topk.problem import TopKProblem
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Part, Program, template
from ckcupy.runtime.records import replace
from ckcupy.runtime.tensors import Tensor, ceil_div, next_power_of_two

BATCH_BYTES = 128  # of the entries that a thread holds at once
FULL_UNIT = 1024  # threads
MERGE_THREADS = 256
SAMPLE_BYTES = 1280  # of shared memory, for the sample of the candidates and for the counters


class Selector:
    """Makes the launches of a top-k problem, whose rows' axes it merges.

    Each axis has the strides of the inputs, the positions and the epilogue.
    Between launches, a row's entries lie in the workspace as sorted lists. Those arrays have the shape
    (rows, lists, entries), and their rows are in the order of the merged axes.
    """

    def __init__(self, problem: TopKProblem) -> None:
        self._problem, shape = problem, problem.shape
        self._tensors = *problem.inputs, positions(shape, [len(shape) - 1]), *problem.epilogue.tensors
        *rows, self._along = axes_of(shape, self._tensors)
        self._rows = merged(rows, 0, len(self._tensors))
        self._state = problem.reduce_op.state_type()
        length = vector_length(problem.reads[0], 0, self._along, self._rows, BATCH_BYTES // self._state.itemsize)
        self.vector, self.items = self._along.split(length)

    def lists(self, name: str, lists: int, length: int) -> Tensor:
        return Tensor.packed(name, name, self._state, (self._problem.rows, lists, length))

    def remainder(self, lists: Tensor) -> TopKProblem:
        """Returns the problem of finding the best entries among a row's lists."""
        shape = (*(axis.length for axis in self._rows[::-1]), lists.shape[1] * lists.shape[2])
        axes = *self._rows[::-1], self._along._replace(length=self._problem.k)
        numbers = (i for i, x in enumerate(self._tensors) if i > len(self._problem.inputs) and isinstance(x, Tensor))

        def with_merged_rows(x: Tensor) -> Tensor:
            number = next(numbers)
            return replace(x, shape=tuple(a.length for a in axes), strides=tuple(a.strides[number] for a in axes))

        entries = Tensor.packed(lists.name, lists.buffer, lists.dtype, shape)
        return TopKProblem.of_entries(entries, self._problem.reduce_op, self._problem.epilogue.map(with_merged_rows))

    def batch(self, threads: int, split_items: int) -> int:
        """Returns the number of vectors that a thread loads at once."""
        most = BATCH_BYTES // self._state.itemsize // self.vector.length
        return min(most, next_power_of_two(ceil_div(split_items, threads)))

    def select(self, threads: int, capacity: int, split_items: int, to: Tensor | None, chip: Chip) -> Launch:
        """Returns the launch that leaves each split's best entries in those lists, or else finishes the problem."""
        problem, splits = self._problem, ceil_div(self.items.length, split_items)
        whole = ReduceDims(self._rows, [self._along], problem.reads[0], 0, self._state.itemsize)
        dims = VectorizedDims(whole, True, self.vector, self._rows, [self.items], is_peeled=False)
        source, sink = io.source(problem.inputs, problem.term, dims, len(problem.inputs)), self._sink(to)
        grid = Grid.of(problem.rows * splits, threads, problem.rows * splits, 2 * problem.shape[-1])
        shared_bytes = capacity * self._state.itemsize + SAMPLE_BYTES
        program = Program(
            entry="topk_select",
            file="select/select.hip",
            threads=threads,
            blocks_per_unit=min(FULL_UNIT // threads, chip.shared_bytes // shared_bytes),
            headers=["reduce/io.h"],
            code=[problem.term.definition("TermFormula"), problem.epilogue.formula.definition("Formula")],
            definitions={
                "THREADS": threads,
                "SHARED_BYTES": shared_bytes,
                "CAPACITY": capacity,
                "BATCH": self.batch(threads, split_items),
                "VEC": self.vector.length,
                "ROW_RANK": len(self._rows),
                "Index": grid.index_type,
                "ReduceOp": problem.reduce_op.definition("u32"),
                "Source": source.definition,
                "Sink": sink.definition,
            },
        )
        parameters: Struct = {
            "rows": divisors(axis.length for axis in self._rows),
            "blocks": divisors([splits, problem.rows]),
            "items": self.items.length,
            "split_items": split_items,
            "wanted": to.shape[-1] if to else problem.k,
            "source": source.fields,
            "sink": sink.fields,
        }
        return Launch(program, grid.blocks, shared_bytes, parameters)

    def merge(self, lists: Tensor, to: Tensor | None) -> Launch:
        """Returns the launch that merges pairs of lists into others, or else the last pair into the results."""
        problem, sink = self._problem, self._sink(to)
        shape = to.shape if to else (problem.rows, 1, problem.k)
        items = math.prod(shape)
        grid = Grid.of(ceil_div(items, MERGE_THREADS), MERGE_THREADS, items + MERGE_THREADS)
        program = Program(
            entry="topk_merge",
            file="select/merge.hip",
            threads=MERGE_THREADS,
            headers=["reduce/io.h"],
            code=[problem.epilogue.formula.definition("Formula")],
            definitions={
                "THREADS": MERGE_THREADS,
                "ROW_RANK": len(self._rows),
                "Index": grid.index_type,
                "ReduceOp": problem.reduce_op.definition("u32"),
                "Sink": sink.definition,
            },
        )
        parameters: Struct = {
            "rows": divisors(axis.length for axis in self._rows),
            "items": divisors(shape[::-1]),
            "item_count": items,
            "lists": lists.shape[1],
            "length": lists.shape[2],
            "entries": Address.of(lists),
            "sink": sink.fields,
        }
        return Launch(program, grid.blocks, 0, parameters)

    def _sink(self, lists: Tensor | None) -> Part:
        """Returns the sink, whose axes are the rows' and then the entries' ranks."""
        if not lists:
            epilogue = self._problem.epilogue.strided(self._along._replace(length=1), [*self._rows, self._along])
            return Part(template("ToEpilogue", epilogue.definition), {"outputs": epilogue.fields, "count": 1.0})
        row, each_list, entry = (Axis(n, (stride,)) for n, stride in zip(lists.shape, lists.strides, strict=True))
        rows = [Axis(axis.length, (row.strides[0] * count(self._rows[:i]),)) for i, axis in enumerate(self._rows)]
        return io.to_partials(lists, 0, entry._replace(length=1), [*rows, entry, each_list])

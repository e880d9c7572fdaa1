"""Configures kernels/reduce/reduce.hip: once, or twice with a workspace or a cleared output between."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce.thread_map import ReduceDims, ThreadMap, VectorizedDims
from ckcupy.ops.strided import MAX_SHORT_INDEX, Access, Axis, Grid, axes_of, count, counter, merged, positions
from ckcupy.runtime.dtypes import BOOL
from ckcupy.runtime.launch import Fields, Launch
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import Tensor

Part = tuple[str, Fields]  # a source's or a sink's type, and its parameters
WORKSPACE_SLOT = -1


class Reducer:
    """A problem with its axes merged. Their strides are the inputs', the positions', the workspace's, the results'."""

    def __init__(self, problem: ReduceProblem) -> None:
        self._problem = problem
        self._inputs = *problem.inputs, *([problem.mask] if problem.mask else [])
        self._positions, self._partials = len(self._inputs), len(self._inputs) + 1
        counted = positions(problem.shape, problem.axes) if problem.reduce_op.has_index else None
        tensors = [*self._inputs, counted, None, *problem.results.tensors]
        primary_input = max(problem.reads, key=lambda x: x.span[1] - x.span[0])
        number, axes = self._inputs.index(primary_input), axes_of(problem.shape, tensors)
        kept = merged((x for axis, x in enumerate(axes) if axis not in problem.axes), number, len(tensors))
        reduced = merged((axes[axis] for axis in problem.axes), number, len(tensors))
        kept = [self._with_partials_stride(axis, count(kept[:place])) for place, axis in enumerate(kept)]
        # Blocks hold at least one item, so this is also the most that a grid could need.
        self._reach = max(count(kept), count(reduced))
        self._state_bytes = problem.reduce_op.state_bytes("u32" if self._reach <= MAX_SHORT_INDEX else "u64")
        self._dims = ReduceDims(
            kept, reduced, primary_input, number, self._state_bytes, may_peel=len(problem.reads) == 1
        )

    @cached_property
    def dims(self) -> VectorizedDims:
        return VectorizedDims.of(self._dims)

    def second_dims(self, splits: int) -> VectorizedDims:
        """Over the states that a first launch leaves."""
        kept = self._dims.kept
        blank = Axis(splits, (0,) * len(kept[0].strides))
        reduced = [self._with_partials_stride(blank, count(kept))]
        return VectorizedDims.of(ReduceDims(kept, reduced, self._workspace(splits), self._partials, self._state_bytes))

    def in_one_call(self, thread_map: ThreadMap) -> list[Launch]:
        return [self._launch(thread_map, self._elements(thread_map.dims), self._results("ToEpilogue", thread_map.dims))]

    def in_two_calls(self, first: ThreadMap, second: ThreadMap) -> list[Launch]:
        workspace = self._workspace(first.splits)
        splits = self.second_dims(first.splits).unvectorized.reduced[0]._replace(length=2)
        written = Access.of(workspace, self._partials, _kept_vector(first.dims), [*first.dims.kept, splits])
        read = Access.of(workspace, self._partials, second.dims.vector, [*second.dims.kept, *second.dims.reduced])
        sink, source = (
            (template(name, x.accessor(0, "ReduceOp::State", "ReduceOp::State"), len(first.dims.kept)), x.fields())
            for name, x in (("ToPartials", written), ("FromPartials", read))
        )
        return [
            replace(self._launch(first, self._elements(first.dims), sink), workspace=(workspace,)),
            self._launch(second, source, self._results("ToEpilogue", second.dims), is_second=True),
        ]

    def atomically(self, thread_map: ThreadMap) -> list[Launch]:
        """The sum of nothing clears the output."""
        dims = thread_map.dims
        nothing = replace(dims, reduced=[axis._replace(length=0) for axis in dims.reduced], is_peeled=False)
        [clear] = self.in_one_call(ThreadMap(nothing, thread_map.threads, thread_map.threads, 1, 1))
        return [clear, self._launch(thread_map, self._elements(dims), self._results("ToAtomicSums", dims))]

    def _with_partials_stride(self, axis: Axis, stride: int) -> Axis:
        return Axis(axis.length, (*axis.strides[: self._partials], stride, *axis.strides[self._partials + 1 :]))

    def _workspace(self, splits: int) -> Tensor:
        state = np.dtype(f"V{self._state_bytes}")
        return Tensor.packed("the workspace", WORKSPACE_SLOT, state, (splits, count(self._dims.kept)))

    def _elements(self, dims: VectorizedDims) -> Part:
        problem = self._problem
        accesses = [
            replace(Access.of(x, number, dims.vector, [*dims.kept, *dims.reduced]), is_aligned_by_kernel=dims.is_peeled)
            for number, x in enumerate(problem.inputs)
        ]
        accessors = [x.accessor(number, problem.term.inputs[number]) for number, x in enumerate(accesses)]
        source = template("FromElements", "ReduceOp", "TermFormula", len(dims.kept), len(dims.reduced), *accessors)
        fields = *(x.fields() for x in accesses), counter(self._positions, dims.vector, dims.reduced)
        if not problem.mask:
            return source, fields
        mask = Access.of(problem.mask, len(accesses), dims.vector, [*dims.kept, *dims.reduced])
        masked = template("Masked", "ReduceOp", source, mask.accessor(0, BOOL), len(dims.kept), len(dims.reduced))
        return masked, (fields, mask.fields())

    def _results(self, sink: str, dims: VectorizedDims) -> Part:
        results, fields = self._problem.results.part(_kept_vector(dims), dims.kept)
        return template(sink, results), (fields, self._problem.divisor)

    def _launch(self, thread_map: ThreadMap, source: Part, sink: Part, *, is_second: bool = False) -> Launch:
        problem, dims = self._problem, thread_map.dims
        grid = Grid.of(thread_map.tiles * thread_map.splits, thread_map.threads, self._reach)
        shared_bytes = thread_map.threads * thread_map.items * dims.vector_state_bytes
        strides = [axis.strides[self._positions] for axis in dims.reduced]
        program = Program(
            entry="reduce_partials" if is_second else "reduce",
            file="reduce/reduce.hip",
            threads=thread_map.threads,
            blocks_per_unit=max(1, (1024 if dims.unvectorized.state_bytes <= 8 else 512) // thread_map.threads),
            headers=["reduce/masked.h" if problem.mask else "reduce/io.h", problem.reduce_op.header],
            code=[problem.term.definition("TermFormula"), problem.results.epilogue.formula.definition("Formula")],
            definitions={
                **thread_map.definitions(grid, shared_bytes),
                "BATCH": thread_map.batch,
                "IN_ORDER": not is_second and _is_ascending(strides),
                "PEELED": dims.is_peeled,
                "ReduceOp": problem.reduce_op.definition("u32" if self._reach <= MAX_SHORT_INDEX else "u64"),
                "Source": source[0],
                "Sink": sink[0],
            },
        )
        parameters = thread_map.fields(), source[1], sink[1]
        return Launch(program, grid.blocks, shared_bytes, parameters)


def _kept_vector(dims: VectorizedDims) -> Axis:
    return dims.vector._replace(length=1) if dims.is_rowwise else dims.vector


def _is_ascending(strides: Sequence[int]) -> bool:
    return list(strides) == sorted(strides)

"""Configures kernels/reduce/reduce.hip: once, or twice with a workspace or a cleared output between."""

import math
from collections.abc import Sequence

from ckcupy.ops.plan import PlanBuilder
from ckcupy.ops.reduce import io
from ckcupy.ops.reduce.cost import gains_from_pdl
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.strided import Access, Axis, Grid, count, index_type, positions
from ckcupy.ops.thread_map import ReduceDims, ThreadMap, VectorizedDims
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.dtypes import BOOL
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.program import Part, Program, template
from ckcupy.runtime.records import cached_property
from ckcupy.runtime.tensors import Tensor

PEEL_FROM = 32  # vectors in a row
PARTIALS = "partial results"  # the name of their part of the workspace


class Reducer:
    """A problem with its axes merged.

    Each axis has the strides of the inputs, of the positions, of the partial results, and then of the epilogue.
    """

    def __init__(self, problem: ReduceProblem) -> None:
        self._problem = problem
        inputs = *problem.inputs, *([problem.mask] if problem.mask else [])
        self._positions, self._partials = len(inputs), len(inputs) + 1
        counted = positions(problem.shape, problem.axes) if problem.reduce_op.has_index else None
        dims = ReduceDims.of(problem.shape, problem.axes, inputs, [counted, None, *problem.epilogue.tensors], 0)
        kept = [self._with_partials_stride(axis, count(dims.kept[:place])) for place, axis in enumerate(dims.kept)]
        self._reach = max(count(kept), count(dims.reduced))  # a block has at least one item, so no grid is larger
        self._merges_states = io.holds_states(inputs[0])
        self._position_type = "u32" if self._merges_states else index_type(self._reach)
        self._state_bytes = problem.reduce_op.state_bytes(self._position_type)
        peel_from = PEEL_FROM if len(problem.reads) == 1 and not self._merges_states else math.inf
        self._dims = dims._replace(kept=kept, state_bytes=self._state_bytes, peel_from=peel_from)

    @cached_property
    def dims(self) -> VectorizedDims:
        return VectorizedDims.of(self._dims)

    def second_dims(self, splits: int) -> VectorizedDims:
        """Returns the axes of the second launch, which reduces the first one's partial results."""
        kept = self._dims.kept
        blank = Axis(splits, (0,) * len(kept[0].strides))
        reduced = [self._with_partials_stride(blank, count(kept))]
        return VectorizedDims.of(ReduceDims(kept, reduced, self._workspace(splits), self._partials, self._state_bytes))

    def in_one_call(self, thread_map: ThreadMap, plan: PlanBuilder) -> None:
        dims = thread_map.dims
        plan.launch(self._launch(thread_map, self._elements(dims), self._epilogue("ToEpilogue", dims), plan.chip))

    def in_two_calls(self, first: ThreadMap, second: ThreadMap, plan: PlanBuilder) -> None:
        plan.reserve(partials := self._workspace(first.splits))
        splits = self.second_dims(first.splits).unvectorized.reduced[0]._replace(length=2)
        sink = io.to_partials(partials, self._partials, first.dims.kept_vector, [*first.dims.kept, splits])
        source = io.from_partials(
            partials, self._partials, second.dims.vector, [*second.dims.kept, *second.dims.reduced]
        )
        plan.launch(self._launch(first, self._elements(first.dims), sink, plan.chip))
        plan.launch(self._launch(second, source, self._epilogue("ToEpilogue", second.dims), plan.chip, is_second=True))

    def atomically(self, thread_map: ThreadMap, plan: PlanBuilder) -> None:
        """Adds a launch that clears the output by storing an empty sum, and one that adds to it atomically."""
        dims = thread_map.dims
        nothing = dims.without_terms()
        clearing = ThreadMap(nothing, thread_map.threads, thread_map.threads, 1, 1)
        for each, sink in ((clearing, "ToEpilogue"), (thread_map, "ToAtomicSums")):
            plan.launch(self._launch(each, self._elements(each.dims), self._epilogue(sink, each.dims)))

    def _with_partials_stride(self, axis: Axis, stride: int) -> Axis:
        return Axis(axis.length, (*axis.strides[: self._partials], stride, *axis.strides[self._partials + 1 :]))

    def _workspace(self, splits: int) -> Tensor:
        state = self._problem.reduce_op.state_type(self._position_type)
        return Tensor.packed("the workspace", PARTIALS, state, (splits, count(self._dims.kept)))

    def _elements(self, dims: VectorizedDims) -> Part:
        problem = self._problem
        source = io.source(problem.inputs, problem.term, dims, self._positions)
        if not problem.mask:
            return source
        mask = Access.of(problem.mask, len(problem.inputs), dims.vector, [*dims.kept, *dims.reduced])
        ranks = len(dims.kept), len(dims.reduced)
        masked = template("Masked", "ReduceOp", source.definition, mask.accessor(0, BOOL), *ranks)
        return Part(masked, {"elements": source.fields, "mask": mask.fields()})

    def _epilogue(self, sink: str, dims: VectorizedDims) -> Part:
        if io.holds_states(result := self._problem.epilogue.outputs[0]):
            one_split = dims.kept[0]._replace(length=1)
            return io.to_partials(result, self._partials + 1, dims.kept_vector, [*dims.kept, one_split])
        epilogue = self._problem.epilogue.strided(dims.kept_vector, dims.kept)
        return Part(template(sink, epilogue.definition), {"outputs": epilogue.fields, "count": self._problem.divisor})

    def _launch(
        self, thread_map: ThreadMap, source: Part, sink: Part, chip: Chip | None = None, *, is_second: bool = False
    ) -> Launch:
        """Returns a launch. Given a chip, the cost model decides on programmatic dependent launch; else it is used."""
        problem, dims = self._problem, thread_map.dims
        grid = Grid.of(thread_map.tiles * thread_map.splits, thread_map.threads, self._reach)
        shared_bytes = thread_map.threads * thread_map.items * dims.vector_state_bytes
        strides = [axis.strides[self._positions] for axis in dims.reduced]
        program = Program(
            entry="reduce_partials" if is_second else "reduce",
            file="reduce/reduce.hip",
            threads=thread_map.threads,
            blocks_per_unit=max(1, _resident_threads(thread_map) // thread_map.threads),
            headers=["reduce/masked.h" if problem.mask else "reduce/io.h", problem.reduce_op.header],
            code=[problem.term.definition("TermFormula"), problem.epilogue.formula.definition("Formula")],
            definitions={
                **thread_map.definitions(grid, shared_bytes),
                "BATCH": thread_map.batch,
                "IN_ORDER": not (is_second or self._merges_states) and _is_ascending(strides),
                "PEELED": dims.is_peeled,
                "ReduceOp": problem.reduce_op.definition(self._position_type),
                "Source": source.definition,
                "Sink": sink.definition,
            },
        )
        parameters = {**thread_map.fields(), "source": source.fields, "sink": sink.fields}
        return Launch(program, grid.blocks, shared_bytes, parameters, not chip or gains_from_pdl(thread_map, chip))


def _is_ascending(strides: Sequence[int]) -> bool:
    return list(strides) == sorted(strides)


def _resident_threads(thread_map: ThreadMap) -> int:
    """Returns the threads that a compute unit must have registers for: 64 each, or 128 if the states need them."""
    dims = thread_map.dims
    held_bytes = thread_map.items * (dims.vector_state_bytes + thread_map.batch * dims.vector_bytes)
    most_state_bytes = 16 if not dims.is_rowwise and held_bytes <= 128 else 8
    return 1024 if dims.unvectorized.state_bytes <= most_state_bytes else 512

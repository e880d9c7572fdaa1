"""Configures kernels/reduce/reduce.hip: once, or twice with a workspace or a cleared output between."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ckcupy.ops.reduce.geometry import Geometry, Table, Walk
from ckcupy.ops.reduce.problem import ReduceProblem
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
        counted = positions(problem.shape, problem.axes) if problem.fold.is_located else None
        tensors = [*self._inputs, counted, None, *problem.results.tensors]
        leader = max(problem.reads, key=lambda x: x.span[1] - x.span[0])
        number, axes = self._inputs.index(leader), axes_of(problem.shape, tensors)
        kept = merged((x for axis, x in enumerate(axes) if axis not in problem.axes), number, len(tensors))
        reduced = merged((axes[axis] for axis in problem.axes), number, len(tensors))
        kept = [self._with_partials_stride(axis, count(kept[:place])) for place, axis in enumerate(kept)]
        # Blocks hold at least one item, so this is also the most that a grid could need.
        self._reach = max(count(kept), count(reduced))
        self._state_bytes = problem.fold.state_bytes("u32" if self._reach <= MAX_SHORT_INDEX else "u64")
        self._table = Table(kept, reduced, leader, number, self._state_bytes, may_skew=len(problem.reads) == 1)

    @cached_property
    def walk(self) -> Walk:
        return Walk.of(self._table)

    def second_walk(self, splits: int) -> Walk:
        """Over the states that a first launch leaves."""
        kept = self._table.kept
        blank = Axis(splits, (0,) * len(kept[0].strides))
        reduced = [self._with_partials_stride(blank, count(kept))]
        return Walk.of(Table(kept, reduced, self._workspace(splits), self._partials, self._state_bytes))

    def in_one_call(self, geometry: Geometry) -> list[Launch]:
        return [self._launch(geometry, self._elements(geometry.walk), self._results("ToResults", geometry.walk))]

    def in_two_calls(self, first: Geometry, second: Geometry) -> list[Launch]:
        workspace = self._workspace(first.splits)
        splits = self.second_walk(first.splits).table.reduced[0]._replace(length=2)
        written = Access.of(workspace, self._partials, _kept_run(first.walk), [*first.walk.kept, splits])
        read = Access.of(workspace, self._partials, second.walk.run, [*second.walk.kept, *second.walk.reduced])
        sink, source = (
            (template(name, x.stream(0, "Fold::State", "Fold::State"), len(first.walk.kept)), x.fields())
            for name, x in (("ToPartials", written), ("FromPartials", read))
        )
        return [
            replace(self._launch(first, self._elements(first.walk), sink), workspace=(workspace,)),
            self._launch(second, source, self._results("ToResults", second.walk), is_second=True),
        ]

    def atomically(self, geometry: Geometry) -> list[Launch]:
        """The sum of nothing clears the output."""
        walk = geometry.walk
        nothing = replace(walk, reduced=[axis._replace(length=0) for axis in walk.reduced], is_skewed=False)
        [clear] = self.in_one_call(Geometry(nothing, geometry.threads, geometry.threads, 1, 1))
        return [clear, self._launch(geometry, self._elements(walk), self._results("ToAtomicSums", walk))]

    def _with_partials_stride(self, axis: Axis, stride: int) -> Axis:
        return Axis(axis.length, (*axis.strides[: self._partials], stride, *axis.strides[self._partials + 1 :]))

    def _workspace(self, splits: int) -> Tensor:
        state = np.dtype(f"V{self._state_bytes}")
        return Tensor.packed("the workspace", WORKSPACE_SLOT, state, (splits, count(self._table.kept)))

    def _elements(self, walk: Walk) -> Part:
        problem = self._problem
        accesses = [
            replace(Access.of(x, number, walk.run, [*walk.kept, *walk.reduced]), is_aligned_by_kernel=walk.is_skewed)
            for number, x in enumerate(problem.inputs)
        ]
        streams = [x.stream(number, problem.term.inputs[number]) for number, x in enumerate(accesses)]
        source = template("FromElements", "Fold", "TermFormula", len(walk.kept), len(walk.reduced), *streams)
        fields = *(x.fields() for x in accesses), counter(self._positions, walk.run, walk.reduced)
        if not problem.mask:
            return source, fields
        mask = Access.of(problem.mask, len(accesses), walk.run, [*walk.kept, *walk.reduced])
        masked = template("Masked", "Fold", source, mask.stream(0, BOOL), len(walk.kept), len(walk.reduced))
        return masked, (fields, mask.fields())

    def _results(self, sink: str, walk: Walk) -> Part:
        results, fields = self._problem.results.part(_kept_run(walk), walk.kept)
        return template(sink, results), (fields, self._problem.divisor)

    def _launch(self, geometry: Geometry, source: Part, sink: Part, *, is_second: bool = False) -> Launch:
        problem, walk = self._problem, geometry.walk
        grid = Grid.of(geometry.tiles * geometry.splits, geometry.threads, self._reach)
        shared_bytes = geometry.threads * geometry.items * walk.run_state_bytes
        strides = [axis.strides[self._positions] for axis in walk.reduced]
        program = Program(
            entry="reduce_partials" if is_second else "reduce",
            file="reduce/reduce.hip",
            threads=geometry.threads,
            blocks_per_unit=max(1, (1024 if walk.table.state_bytes <= 8 else 512) // geometry.threads),
            headers=["reduce/masked.h" if problem.mask else "reduce/ends.h", problem.fold.header],
            code=[problem.term.definition("TermFormula"), problem.results.epilogue.formula.definition("Formula")],
            definitions={
                **geometry.definitions(grid, shared_bytes),
                "BATCH": geometry.batch,
                "IN_ORDER": not is_second and _is_ascending(strides),
                "SKEWED": walk.is_skewed,
                "Fold": problem.fold.definition("u32" if self._reach <= MAX_SHORT_INDEX else "u64"),
                "Source": source[0],
                "Sink": sink[0],
            },
        )
        parameters = geometry.fields(), source[1], sink[1]
        return Launch(program, grid.blocks, shared_bytes, parameters)


def _kept_run(walk: Walk) -> Axis:
    return walk.run._replace(length=1) if walk.is_rowwise else walk.run


def _is_ascending(strides: Sequence[int]) -> bool:
    return list(strides) == sorted(strides)

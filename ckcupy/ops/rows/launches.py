"""Configures kernels/norm/rows.hip."""

import functools
import math

from ckcupy.ops.reduce.geometry import Geometry, Table, Walk
from ckcupy.ops.rows.problem import RowsProblem
from ckcupy.ops.strided import Access, Grid, axes_of, count, have_short_offsets, merged
from ckcupy.runtime.chips import REGISTER_FILE
from ckcupy.runtime.dtypes import BYTE
from ckcupy.runtime.launch import Address, Launch
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import Tensor

ONLY, BOTH, FIRST, SECOND = range(4)
WORKSPACE_SLOT = -1
OTHER_REGISTERS = 32  # than those that hold a thread's values


@functools.lru_cache(16)
def walk_of(problem: RowsProblem) -> Walk:
    """Its strides are the inputs', and then the results'."""
    tensors = [*problem.inputs, *problem.results.tensors]
    leader = max((x for x in problem.inputs if isinstance(x, Tensor)), key=lambda x: x.span[1] - x.span[0])
    number, axes = problem.inputs.index(leader), axes_of(problem.shape, tensors)
    kept = merged((x for axis, x in enumerate(axes) if axis not in problem.axes), number, len(tensors))
    reduced = merged((axes[axis] for axis in problem.axes), number, len(tensors))
    return Walk.of(Table(kept, reduced, leader, number, problem.state_bytes))


def rows_launch(problem: RowsProblem, geometry: Geometry, step: int) -> Launch:
    """In one launch, the splits are a cluster's blocks."""
    walk, cluster = geometry.walk, geometry.splits if step in (ONLY, BOTH) else 1
    axes = [*walk.kept, *walk.reduced]
    reach = max(count(walk.table.kept), count(walk.table.reduced) + geometry.share)
    grid = Grid.of(geometry.tiles * geometry.splits, geometry.threads, reach)
    shared_bytes = 2 * geometry.threads * walk.run_state_bytes  # for the merge, and for handing out its result
    accesses = [Access.of(x, number, walk.run, axes) for number, x in enumerate(problem.inputs)]
    streams = (x.stream(number, problem.term.inputs[number]) for number, x in enumerate(accesses))
    outputs, output_fields = problem.results.part(walk.run, axes, fold="PlainFold<Value>")
    held_registers = geometry.batch * walk.run.length * problem.real.itemsize // 4
    registers = held_registers + OTHER_REGISTERS * (1 if walk.is_rowwise and walk.run.length > 1 else 3)
    program = Program(
        entry=problem.op,
        file="norm/rows.hip",
        threads=geometry.threads,
        blocks_per_unit=max(1, min(REGISTER_FILE // registers, 1024) // geometry.threads),
        attributes=f"CK_CLUSTER({cluster})" if cluster > 1 else "",
        headers=["reduce/ends.h", "norm/statistics.h", "norm/cluster_team.h" if cluster > 1 else "norm/teams.h"],
        has_short_offsets=have_short_offsets([*problem.inputs, *problem.results.tensors]),
        code=[problem.term.definition("TermFormula"), problem.results.epilogue.formula.definition("Formula")],
        definitions={
            **geometry.definitions(grid, shared_bytes),
            "HELD": geometry.batch,
            "PASS": step,
            "Value": problem.real,
            "Fold": problem.statistic,
            "Team": template("Cluster", cluster) if cluster > 1 else "OneBlock",
            "Source": template(
                "FromElements", "PlainFold<Value>", "TermFormula", len(walk.kept), len(walk.reduced), *streams
            ),
            "Outputs": outputs,
        },
    )
    row = 1 / count(walk.table.reduced), problem.eps
    parameters = (
        geometry.fields(),
        (*(x.fields() for x in accesses), (0,) * (2 + len(walk.reduced))),  # no positions are wanted
        output_fields,
        (*row, *map(math.sqrt, row)),
        0 if step in (ONLY, BOTH) else Address(WORKSPACE_SLOT),
    )
    workspace = Tensor.packed("the workspace", WORKSPACE_SLOT, BYTE, (geometry.workspace_bytes,))
    return Launch(program, grid.blocks, shared_bytes, parameters, (workspace,) * (step == FIRST))

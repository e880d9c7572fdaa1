"""Configures kernels/norm/norm.hip."""

import functools
import math

from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.reduce.thread_map import ReduceDims, ThreadMap, VectorizedDims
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
def vectorized_dims(problem: NormProblem) -> VectorizedDims:
    """Its strides are the inputs', and then the results'."""
    tensors = [*problem.inputs, *problem.results.tensors]
    primary_input = max((x for x in problem.inputs if isinstance(x, Tensor)), key=lambda x: x.span[1] - x.span[0])
    number, axes = problem.inputs.index(primary_input), axes_of(problem.shape, tensors)
    kept = merged((x for axis, x in enumerate(axes) if axis not in problem.axes), number, len(tensors))
    reduced = merged((axes[axis] for axis in problem.axes), number, len(tensors))
    return VectorizedDims.of(ReduceDims(kept, reduced, primary_input, number, problem.state_bytes))


def norm_launch(problem: NormProblem, thread_map: ThreadMap, step: int) -> Launch:
    """In one launch, the splits are a cluster's blocks."""
    dims, cluster = thread_map.dims, thread_map.splits if step in (ONLY, BOTH) else 1
    axes = [*dims.kept, *dims.reduced]
    reach = max(count(dims.unvectorized.kept), count(dims.unvectorized.reduced) + thread_map.share)
    grid = Grid.of(thread_map.tiles * thread_map.splits, thread_map.threads, reach)
    shared_bytes = 2 * thread_map.threads * dims.vector_state_bytes  # for the merge, and for handing out its result
    accesses = [Access.of(x, number, dims.vector, axes) for number, x in enumerate(problem.inputs)]
    accessors = (x.accessor(number, problem.term.inputs[number]) for number, x in enumerate(accesses))
    outputs, output_fields = problem.results.part(dims.vector, axes, reduce_op="PlainOp<Value>")
    held_registers = thread_map.batch * dims.vector.length * problem.real.itemsize // 4
    registers = held_registers + OTHER_REGISTERS * (1 if dims.is_rowwise and dims.vector.length > 1 else 3)
    program = Program(
        entry=problem.op,
        file="norm/norm.hip",
        threads=thread_map.threads,
        blocks_per_unit=max(1, min(REGISTER_FILE // registers, 1024) // thread_map.threads),
        cluster=cluster,
        headers=["reduce/io.h", "norm/statistics.h", "norm/cluster_group.h" if cluster > 1 else "norm/block_group.h"],
        has_short_offsets=have_short_offsets([*problem.inputs, *problem.results.tensors]),
        code=[problem.term.definition("TermFormula"), problem.results.epilogue.formula.definition("Formula")],
        definitions={
            **thread_map.definitions(grid, shared_bytes),
            "HELD": thread_map.batch,
            "PASS": step,
            "Value": problem.real,
            "ReduceOp": problem.statistic,
            "RowGroup": template("ClusterGroup", cluster) if cluster > 1 else "BlockGroup",
            "Source": template(
                "FromElements", "PlainOp<Value>", "TermFormula", len(dims.kept), len(dims.reduced), *accessors
            ),
            "Outputs": outputs,
        },
    )
    row = 1 / count(dims.unvectorized.reduced), problem.eps
    parameters = (
        thread_map.fields(),
        (*(x.fields() for x in accesses), (0,) * (2 + len(dims.reduced))),  # no positions are wanted
        output_fields,
        (*row, *map(math.sqrt, row)),
        0 if step in (ONLY, BOTH) else Address(WORKSPACE_SLOT),
    )
    workspace = Tensor.packed("the workspace", WORKSPACE_SLOT, BYTE, (thread_map.workspace_bytes,))
    return Launch(program, grid.blocks, shared_bytes, parameters, (workspace,) * (step == FIRST))

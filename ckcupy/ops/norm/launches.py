"""Configures kernels/norm/norm.hip."""

import functools
import math

from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.strided import Access, Grid, count, have_short_offsets, unused_tensor
from ckcupy.ops.thread_map import ReduceDims, ThreadMap, VectorizedDims
from ckcupy.runtime.chips import REGISTER_FILE
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import Program, template
from ckcupy.runtime.tensors import Tensor

ONLY, BOTH, FIRST, SECOND = range(4)  # the kernel's `Pass`
OTHER_REGISTERS = 32  # that a thread needs beside those that hold its values


@functools.lru_cache(16)
def vectorized_dims(problem: NormProblem) -> VectorizedDims:
    """Returns the merged axes, each of which has the strides of the inputs and then those of the epilogue."""
    tensors = problem.inputs, problem.epilogue.tensors
    return VectorizedDims.of(ReduceDims.of(problem.shape, problem.axes, *tensors, problem.state_bytes))


def norm_launch(problem: NormProblem, thread_map: ThreadMap, step: int, partials: Tensor | None = None) -> Launch:
    """Returns the launch for one pass. If there is only one launch, the splits are the blocks of a cluster."""
    dims, cluster = thread_map.dims, thread_map.splits if step in (ONLY, BOTH) else 1
    axes = [*dims.kept, *dims.reduced]
    reach = max(count(dims.unvectorized.kept), count(dims.unvectorized.reduced) + thread_map.split_items)
    grid = Grid.of(thread_map.tiles * thread_map.splits, thread_map.threads, reach)
    shared_bytes = 2 * thread_map.threads * dims.vector_state_bytes  # for the tree, and for broadcasting its result
    accesses = [Access.of(x, number, dims.vector, axes) for number, x in enumerate(problem.inputs)]
    accessors = (x.accessor(number, problem.term.inputs[number]) for number, x in enumerate(accesses))
    epilogue = problem.epilogue.strided(dims.vector, axes, reduce_op="PlainOp<Value>")
    held_registers = thread_map.batch * dims.vector.length * problem.real.itemsize // 4
    registers = held_registers + OTHER_REGISTERS * (1 if dims.is_rowwise and dims.vector.length > 1 else 3)
    program = Program(
        entry=problem.op,
        file="norm/norm.hip",
        threads=thread_map.threads,
        blocks_per_unit=max(1, min(REGISTER_FILE // registers, 1024) // thread_map.threads),
        cluster=cluster,
        headers=["reduce/io.h", "norm/statistics.h", "norm/cluster_group.h" if cluster > 1 else "norm/block_group.h"],
        has_short_offsets=have_short_offsets([*problem.inputs, *problem.epilogue.tensors]),
        code=[problem.term.definition("TermFormula"), problem.epilogue.formula.definition("Formula")],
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
            "Outputs": epilogue.definition,
        },
    )
    reciprocal_length = 1 / count(dims.unvectorized.reduced)
    parameters: Struct = {
        **thread_map.fields(),
        "source": {"tensors": [x.fields() for x in accesses], "positions": unused_tensor(len(dims.reduced))},
        "outputs": epilogue.fields,
        "row": {
            "reciprocal_length": reciprocal_length,
            "epsilon": problem.eps,
            "root_reciprocal_length": math.sqrt(reciprocal_length),
            "root_epsilon": math.sqrt(problem.eps),
        },
        "partials": Address.of(partials) if partials else 0,
    }
    return Launch(program, grid.blocks, shared_bytes, parameters)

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
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor

ONLY, BOTH, FIRST, SECOND = range(4)  # the kernel's `Pass`
PEEL_FROM = 16  # vectors in a row (H200, softmax of 2^24 halves in rows of 197: 23 us peeled, and 33 not)
GENERIC_ROW = 1024  # elements; a small problem's unaligned rows up to this length all share one kernel
LEAST_LANES = 32  # in any chip's wave
OTHER_REGISTERS = 32  # that a thread needs beside those that hold its values


@functools.lru_cache(16)
def vectorized_dims(problem: NormProblem) -> VectorizedDims:
    """Returns the merged axes, each of which has the strides of the inputs and then those of the epilogue."""
    tensors = problem.inputs, problem.epilogue.tensors
    dims = ReduceDims.of(problem.shape, problem.axes, *tensors, problem.state_bytes)
    is_generic = problem.is_small and count(dims.reduced) <= GENERIC_ROW
    if is_generic:
        dims = dims._replace(primary_input=dims.primary_input.without_partial_alignment())
    return VectorizedDims.of(dims if is_generic or dims.number else dims._replace(peel_from=PEEL_FROM))


def norm_launch(problem: NormProblem, thread_map: ThreadMap, step: int, partials: Tensor | None = None) -> Launch:
    """Returns the launch for one pass. If there is only one launch, the splits are the blocks of a cluster."""
    dims, cluster = thread_map.dims, thread_map.splits if step in (ONLY, BOTH) else 1
    axes = [*dims.kept, *dims.reduced]
    reach = max(count(dims.unvectorized.kept), count(dims.unvectorized.reduced) + thread_map.split_items)
    grid = Grid.of(thread_map.tiles * thread_map.splits, thread_map.threads, reach)
    shared_bytes = 2 * thread_map.threads * dims.vector_state_bytes  # for the tree, and for broadcasting its result
    if is_staged := step == ONLY and _can_stage(problem, thread_map):
        staged_bytes = thread_map.threads * thread_map.batch * dims.vector.length * problem.writes[0].dtype.itemsize
        shared_bytes = max(shared_bytes, staged_bytes)
    aligned, all_axes = (_aligned_by_peeling(problem, dims), [*axes, dims.vector]) if dims.is_peeled else ([], axes)
    accesses = [Access.of(x, number, dims.vector, axes) for number, x in enumerate(problem.inputs)]
    accessors = (
        Access.of(x, number, dims.vector, all_axes, x in aligned).accessor(number, problem.term.inputs[number])
        for number, x in enumerate(problem.inputs)
    )
    epilogue = problem.epilogue.strided(dims.vector, all_axes, "PlainOp<Value>", aligned)
    held_registers = thread_map.batch * dims.vector.length * problem.real.itemsize // 4
    registers = held_registers + OTHER_REGISTERS * (
        problem.real.itemsize // 4 if dims.is_rowwise and dims.vector.length > 1 else 3
    )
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
            "PEELED": dims.is_peeled,
            "STAGED": is_staged,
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


def _aligned_by_peeling(problem: NormProblem, dims: VectorizedDims) -> list[Tensor]:
    """Returns the arrays in which each row starts as far from an aligned vector as it does in the input."""
    x, length = dims.unvectorized.primary_input, dims.vector.length

    def is_in_step(y: Tensor) -> bool:
        are_congruent = all((own - other) % length == 0 for own, other in zip(x.strides, y.strides, strict=True))
        return are_congruent and x.alignment == y.alignment == WIDEST_ACCESS

    return [x, *filter(is_in_step, problem.tensors)]


def _can_stage(problem: NormProblem, thread_map: ThreadMap) -> bool:
    """Tells whether a block's rows are narrow vectors within a wave, and one aligned run of the result."""
    dims, (result,) = thread_map.dims, problem.writes
    if not dims.is_rowwise or dims.vector_bytes >= WIDEST_ACCESS or len(dims.kept) > 1 or len(dims.reduced) > 1:
        return False
    number, length = len(problem.inputs), dims.unvectorized.reduced[0].length
    is_one_run = dims.vector.strides[number] == 1 and dims.kept[0].strides[number] == length
    is_aligned = (
        result.alignment == WIDEST_ACCESS and thread_map.kept_threads * result.dtype.itemsize % WIDEST_ACCESS == 0
    )
    return is_one_run and is_aligned and thread_map.reduced_threads <= LEAST_LANES and thread_map.splits == 1

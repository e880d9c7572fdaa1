"""Configures kernels/norm/norm.hip."""

import math

from ckcupy.ops.norm.problem import NormProblem
from ckcupy.ops.row_kernel import ONLY, aligned_by_peeling, row_program, scratch_bytes
from ckcupy.ops.strided import Access, count, have_short_offsets, unused_tensor
from ckcupy.ops.thread_map import ThreadMap
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import WIDEST_ACCESS, Tensor

LEAST_LANES = 32  # in any chip's wave
OTHER_REGISTERS = 32  # that a thread needs beside those that hold its values


def norm_launch(problem: NormProblem, thread_map: ThreadMap, step: int, partials: Tensor | None = None) -> Launch:
    dims, shared_bytes = thread_map.dims, scratch_bytes(thread_map)
    axes, aligned = [*dims.kept, *dims.reduced], aligned_by_peeling(dims, problem.tensors)
    all_axes = [*axes, dims.vector] if dims.is_peeled else axes
    if is_staged := step == ONLY and _can_stage(problem, thread_map):
        staged_bytes = thread_map.threads * thread_map.batch * dims.vector.length * problem.writes[0].dtype.itemsize
        shared_bytes = max(shared_bytes, staged_bytes)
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
    program, blocks = row_program(
        *(thread_map, step, registers, shared_bytes),
        entry=problem.op,
        file="norm/norm.hip",
        headers=["reduce/io.h", "norm/statistics.h"],
        has_short_offsets=have_short_offsets([*problem.inputs, *problem.epilogue.tensors]),
        code=[problem.term.definition("TermFormula"), problem.epilogue.formula.definition("Formula")],
        definitions={
            "STAGES": 1,
            "HAS_LAST_PASS": True,
            "STAGED": is_staged,
            "Value": problem.real,
            "ReduceOp": problem.statistic,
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
    return Launch(program, blocks, shared_bytes, parameters)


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

"""Configures kernels/rows/chain.hip."""

from ckcupy.fusion.operations.chain import chain_code
from ckcupy.fusion.operations.problems import RowsProblem
from ckcupy.ops.row_kernel import aligned_by_peeling, row_program, scratch_bytes
from ckcupy.ops.strided import Access, have_short_offsets
from ckcupy.ops.thread_map import ThreadMap
from ckcupy.runtime.launch import Launch
from ckcupy.runtime.parameters import Address, Struct
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import Tensor

OTHER_REGISTERS = 64  # that a thread needs beside those that hold its values and its states


def registers_of(problem: RowsProblem, thread_map: ThreadMap) -> int:
    held_bytes = thread_map.batch * thread_map.dims.vector.length * problem.held_bytes
    return OTHER_REGISTERS + (held_bytes + 2 * thread_map.dims.vector_state_bytes) // 4


def chain_launch(problem: RowsProblem, thread_map: ThreadMap, step: int, partials: Tensor | None = None) -> Launch:
    dims = thread_map.dims
    code = chain_code(problem.chain, problem.position_type)
    shared_bytes = scratch_bytes(thread_map)
    axes = [*dims.kept, *dims.reduced, *([dims.vector] if dims.is_peeled else [])]
    aligned = aligned_by_peeling(dims, (*problem.elementwise_reads, *problem.outputs))
    lists: dict[str, list[tuple[int, str]]] = {
        f"{kind}{side}": [] for kind in ("Row", "Element") for side in ("Inputs", "Outputs")
    }
    tensors = []
    for index, (number, x) in enumerate(problem.operands):
        slot = code.operands[number]
        access = Access.of(x, index, dims.kept_vector if slot.is_of_row else dims.vector, axes, x in aligned)
        name = ("Row" if slot.is_of_row else "Element") + ("Inputs" if number < len(problem.inputs) else "Outputs")
        lists[name].append((number, template("Operand", slot.level, slot.number, access.accessor(index, slot.dtype))))
        tensors.append(access.fields())
    program, blocks = row_program(
        *(thread_map, step, registers_of(problem, thread_map), shared_bytes),
        entry="fused_rows",
        file="rows/chain.hip",
        headers=["rows/stage.h"],
        has_short_offsets=have_short_offsets([*problem.inputs, *problem.outputs]),
        code=[code.formulas],
        definitions={
            "STAGED": False,
            "TENSORS": len(tensors),
            **code.definitions,
            **{name: template("List", *(x for _, x in sorted(operands))) for name, operands in lists.items()},
        },
    )
    parameters: Struct = {
        **thread_map.fields(),
        "tensors": tensors,
        "counts": list(problem.divisors),
        "partials": Address.of(partials) if partials else 0,
    }
    return Launch(program, blocks, shared_bytes, parameters)

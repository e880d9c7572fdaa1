"""Configures the sources and the sinks of kernels/reduce/io.h, which scans and top-k use too."""

from collections.abc import Sequence

import numpy as np

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.strided import Access, Axis, TensorOrScalar, counter
from ckcupy.ops.thread_map import VectorizedDims
from ckcupy.runtime.dtypes import INDEX
from ckcupy.runtime.parameters import Struct
from ckcupy.runtime.program import Part, template
from ckcupy.runtime.tensors import Tensor

STATE = "ReduceOp::State"


def holds_states(x: TensorOrScalar) -> bool:
    """Tells whether an array holds an operator's states, which an earlier launch has left, in place of elements."""
    return x.dtype.type is np.void and x.dtype != INDEX


def source(inputs: Sequence[TensorOrScalar], term: TypedFormula, dims: VectorizedDims, positions: int) -> Part:
    """Returns the source of those inputs, which have each axis's first strides.

    `positions` says which of the strides count the positions. The kernel must define `term` as `TermFormula`.
    """
    axes, ranks = [*dims.kept, *dims.reduced], (len(dims.kept), len(dims.reduced))
    accesses = [Access.of(x, number, dims.vector, axes, dims.is_peeled) for number, x in enumerate(inputs)]
    if holds_states(inputs[0]):
        return _partials("FromPartials", accesses[0])
    accessors = [x.accessor(number, term.inputs[number]) for number, x in enumerate(accesses)]
    counting = counter(positions, dims.vector, dims.reduced)
    fields: Struct = {"tensors": [x.fields() for x in accesses], "positions": counting}
    return Part(template("FromElements", "ReduceOp", "TermFormula", *ranks, *accessors), fields)


def from_partials(states: Tensor, number: int, vector: Axis, axes: Sequence[Axis]) -> Part:
    """Returns the source that reads an array of states. The last of the axes is the one that is reduced."""
    return _partials("FromPartials", Access.of(states, number, vector, axes))


def to_partials(states: Tensor, number: int, vector: Axis, axes: Sequence[Axis]) -> Part:
    """Returns the sink that writes an array of states. The last of the axes counts the splits."""
    return _partials("ToPartials", Access.of(states, number, vector, axes))


def _partials(name: str, access: Access) -> Part:
    return Part(template(name, access.accessor(0, STATE, STATE), len(access.strides) - 1), {"tensor": access.fields()})

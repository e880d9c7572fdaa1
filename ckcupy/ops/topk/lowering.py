"""Reads the arguments of `topk`."""

from typing import Any, NamedTuple

from ckcupy.formula.binding import bind
from ckcupy.formula.codegen import identity
from ckcupy.ops.axes import axis_number, common_shape
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import integer
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.reduce_ops import OPERATORS, real_type
from ckcupy.ops.topk.problem import MAX_LENGTH, TopKProblem, ranking
from ckcupy.runtime.dtypes import require_kernel_type
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor


class TopKOptions(NamedTuple):
    """These are the options of a top-k. Its formulas are `pre` and the epilogue."""

    k: int
    axis: int
    largest: bool
    dtype: Any
    has_indices: bool = True

    def lower(self, spec: CallSpec) -> Lowered:
        (x,), (pre, formula) = spec.inputs, spec.formulas
        arguments = x, *(pre.operands if pre else ())
        shape = common_shape(arguments)
        axis = axis_number(self.axis, len(shape))
        if not 0 <= self.k <= shape[axis]:
            raise ValueError(
                f"k is {self.k}, but axis {axis} has {shape[axis]} elements; it must lie between 0 and that"
            )
        if shape[axis] > MAX_LENGTH:
            raise ValueError(f"axis {axis} has {shape[axis]} elements; the limit is {MAX_LENGTH}, so take it in parts")
        result_shape = (*shape[:axis], self.k, *shape[axis + 1 :])
        values = spec.output(result_shape, spec.result_type(self.dtype, x.dtype))
        indices = spec.index_output(result_shape, 1, largest=shape[axis] - 1) if self.has_indices else None
        for each in (x, values):
            require_kernel_type(each.name, each.dtype)

        real = real_type(*(y.dtype for y in (*arguments, values) if isinstance(y, Tensor)))
        term = pre and pre.as_term(x.dtype, real)
        reduce_op = ranking(OPERATORS["max"].term_type(term.result if term else x.dtype, real), largest=self.largest)
        is_type_given = spec.is_type_given(self.dtype)
        epilogue = Epilogue.of(formula, Accumulator(reduce_op.term), values, is_type_given=is_type_given)._replace(
            indices=indices
        )
        inputs = tuple(y.broadcast_to(shape).with_last_axis(axis) if isinstance(y, Tensor) else y for y in arguments)
        problem = TopKProblem(
            inputs, term or identity(reduce_op.term), reduce_op, epilogue.map(lambda y: y.with_last_axis(axis))
        )
        return Lowered(problem, epilogue.outputs)


def make_topk_call(
    x: Array, out: Any, k: int, axis: int = -1, *, largest: bool = True, pre: Any = None, dtype: Any = None
) -> Call:
    options = TopKOptions(integer("k", k), integer("axis", axis), bool(largest), dtype)
    return Call(options, ("x",), (x,), (bind(pre), None), *outputs(out, is_pair=True, second=None))

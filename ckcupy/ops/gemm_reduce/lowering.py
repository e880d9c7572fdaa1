"""Reads the arguments of `matmul_reduce`. The product stands in for the input of a reduction, or of a top-k."""

from typing import Any, NamedTuple

from ckcupy.formula.binding import bind
from ckcupy.ops.axes import axis_number
from ckcupy.ops.call import Call, CallSpec, Lowered, outputs
from ckcupy.ops.checks import integer
from ckcupy.ops.gemm.lowering import batches_of
from ckcupy.ops.gemm.problem import accumulator_dtype
from ckcupy.ops.gemm_reduce.problem import MAX_COLUMNS, GemmReduceProblem
from ckcupy.ops.reduce.lowering import ReduceOptions, read_operator
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.topk.lowering import TopKOptions
from ckcupy.ops.topk.problem import TopKProblem
from ckcupy.runtime.dtypes import is_float, promote
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor


class GemmReduceOptions(NamedTuple):
    """These are the options of a reduced product. Its formulas are `pre` and the epilogue."""

    op: str
    axis: int
    k: int | None
    has_indices: bool
    dtype: Any

    def reduction(self, dtype: Any) -> ReduceOptions | TopKOptions:
        """Returns the options of the same reduction of an array, whose result has that type."""
        if self.k is not None:
            return TopKOptions(self.k, self.axis, self.op == "max", dtype, self.has_indices)
        operator = read_operator(self.op, return_indices=self.has_indices)
        return ReduceOptions(operator, self.axis, False, dtype, has_indices=self.has_indices)

    def lower(self, spec: CallSpec) -> Lowered:
        a, b = spec.inputs
        batches, ab_dtype = batches_of(a, b), promote(a.dtype, b.dtype)
        shape = (*batches, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
        axis = axis_number(self.axis, len(shape))
        if axis < len(batches):
            raise ValueError(
                f"axis is {self.axis}, a batch axis of the product {shape}; reduce its rows or its columns"
            )
        if shape[axis] > MAX_COLUMNS:
            raise ValueError(f"the product is {shape}, and the axis that is reduced may have {MAX_COLUMNS} elements")
        for x in spec.formulas[0].operands if spec.formulas[0] else ():
            if isinstance(x, Tensor):
                x.broadcast_to(shape)

        dtype = ab_dtype if self.dtype is None and not spec.outs and is_float(ab_dtype) else self.dtype
        result = replace(a, name="the result", dtype=spec.result_type(dtype, ab_dtype))
        acc_dtype = accumulator_dtype((a, b), ab_dtype, result, a.shape[-1], has_formula=True)
        product = Tensor.packed("the product", "nowhere", acc_dtype, shape)
        formulas = spec.formulas if self.k is not None else (*spec.formulas, None)
        lowered: Any = self.reduction(dtype).lower(replace(spec, inputs=(product,), formulas=formulas))
        inner: ReduceProblem | TopKProblem = lowered.problem

        def as_rows(x: Any) -> Any:
            """Returns an array of the reduction with a batch's axes, the rows, and last the axis that is reduced."""
            x = x.with_last_axis(axis) if isinstance(inner, ReduceProblem) else x
            return x.with_new_axis(len(batches)) if 1 in (a.ndim, b.ndim) else x

        factors = [_in_batches(x, batches) for x in (a, b.with_last_axis(max(b.ndim - 2, 0)))]
        rows, columns = factors if b.ndim > 1 and axis == len(shape) - 1 else factors[::-1]
        operands = tuple(as_rows(x) if isinstance(x, Tensor) else x for x in inner.inputs[1:])
        epilogue, divisor = inner.epilogue.map(as_rows), 1.0
        if isinstance(inner, ReduceProblem):
            epilogue, divisor = epilogue.map(lambda x: x.sliced(-1, 0, 1)), inner.divisor
        problem = GemmReduceProblem(
            *(rows, columns, ab_dtype, acc_dtype, operands, inner.term, inner.reduce_op, epilogue),
            is_top_k=self.k is not None,
            divisor=divisor,
        )
        return Lowered(problem, lowered.results)


def make_gemm_reduce_call(
    a: Array,
    b: Array,
    out: Any,
    op: str,
    axis: int = -1,
    *,
    pre: Any = None,
    k: int | None = None,
    return_indices: bool = False,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    read_operator(op, return_indices=return_indices)
    if k is not None and op not in ("min", "max"):
        raise ValueError(f"k is {k!r}, but op is {op!r}; only 'min' and 'max' have a k best")
    options = GemmReduceOptions(
        op, integer("axis", axis), k if k is None else integer("k", k), bool(return_indices), dtype
    )
    return Call(options, ("a", "b"), (a, b), (bind(pre), bind(epilogue)), *outputs(out, is_pair=return_indices))


def _in_batches(x: Tensor, batches: tuple[int, ...]) -> Tensor:
    x = x.with_new_axis(0) if x.ndim == 1 else x
    return x.broadcast_to((*batches, *x.shape[-2:]))

"""NumPy's rules for `cumsum` and `cumprod`."""

from typing import Any, NamedTuple

from ckcupy.formula.codegen import identity
from ckcupy.ops.axes import axis_number
from ckcupy.ops.call import COMPLEX, Call, CallSpec, Fallback, Lowered, outputs
from ckcupy.ops.checks import integer, one_of
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.epilogue import Epilogue
from ckcupy.ops.formulas import chained
from ckcupy.ops.reduce.lowering import cast_of_terms
from ckcupy.ops.reduce_ops import OPERATORS, ReduceOp, real_type
from ckcupy.ops.scan.problem import ScanProblem
from ckcupy.ops.strided import Axis, axes_of, joined
from ckcupy.runtime.dtypes import as_dtype, require_kernel_type
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor

FLATTENED = "x, flattened"  # the name of its part of the workspace


class ScanOptions(NamedTuple):
    op: str
    axis: int | None
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered | Fallback:
        (x,), op, flattening = spec.inputs, OPERATORS[self.op], None
        asked = None if self.dtype is None else as_dtype(self.dtype)
        dtype = spec.result_type(None, op.result_type(x.dtype) if asked is None else asked)
        if any(each is not None and each.kind == "c" for each in (x.dtype, dtype, asked)):
            return Fallback(f"cum{self.op}", COMPLEX, {"axis": self.axis, "dtype": self.dtype})
        require_kernel_type("the result", dtype)
        axis = axis_number(self.axis or 0, 1 if self.axis is None else x.ndim or 1)
        if self.axis is None or not x.ndim:
            if len(_joined_axes(x)) > 1:
                flattening = lower_copy(x, x := Tensor.packed(FLATTENED, FLATTENED, x.dtype, x.shape))
            x = replace(x, shape=(x.size,), strides=_joined_axes(x)[0].strides)
        result = spec.output(x.shape, dtype)
        if not spec.outs:
            result = Tensor.packed_in_order(result.name, result.buffer, dtype, x.shape, x.memory_order)

        real = real_type(x.dtype, dtype, dtype if asked is None else asked)
        cast = chained(cast_of_terms(x.dtype, asked, op))
        term = cast and cast.as_term(x.dtype, real)
        reduce_op = ReduceOp(op.reduce_op, op.term_type(term.result if term else x.dtype, real))
        epilogue = Epilogue.plain(reduce_op.term, result.with_last_axis(axis))
        problem = ScanProblem(x.with_last_axis(axis), term or identity(reduce_op.term), reduce_op, epilogue, flattening)
        return Lowered(problem, (result,))


def make_scan_call(x: Array, out: Array, op: str, axis: Any = None, dtype: Any = None) -> Call:
    options = ScanOptions(one_of("op", op, ("sum", "prod")), None if axis is None else integer("axis", axis), dtype)
    return Call(options, ("x",), (x,), (), *outputs(out, is_pair=False))


def _joined_axes(x: Tensor) -> list[Axis]:
    return joined(axes_of(x.shape, [x])[::-1], 1) if x.size else [Axis(0, (1,))]

"""A row operation as the kernel sees it: results = epilogue(scaled(term(inputs)))."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckcupy.epilogues.codegen import TypedFormula, identity
from ckcupy.epilogues.formula import BuiltIn, bind
from ckcupy.ops.call import Call, CallSpec
from ckcupy.ops.formulas import Accumulator, Epilogue, UntypedFormula, chained
from ckcupy.ops.reduce.axes import common_shape, normalised_axes, read_axis
from ckcupy.ops.reduce.operators import powers_stay_in_range, real_type
from ckcupy.ops.reduce.results import Results
from ckcupy.ops.strided import Operand
from ckcupy.runtime.dtypes import F64, DType, is_float, require_kernel_type
from ckcupy.runtime.program import template
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Shape, Tensor, spelled

SOFTMAXES = "softmax", "log_softmax"
DEFAULT_EPS = {"layer_norm": 1e-5, "rms_norm": 1e-6}


class NormOptions(NamedTuple):
    """A call's options."""

    op: str
    axis: int | tuple[int, ...] | None
    eps: float
    dtype: Any


@dataclass(frozen=True)
class NormProblem:
    op: str
    eps: float
    shape: Shape
    axes: tuple[int, ...]
    inputs: tuple[Operand, ...]  # the term's arguments, of that shape
    term: TypedFormula
    real: DType
    results: Results
    fast_math: bool  # whether the result is too narrow to show a quick exponential's error
    has_small_range: bool  # whether the squares of any elements can be summed as they are

    @property
    def reads(self) -> tuple[Tensor, ...]:
        """None: an element is written by the thread that read it last."""
        return ()

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *(x for x in self.inputs if isinstance(x, Tensor)), *self.results.epilogue.arrays

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return self.results.outputs

    @property
    def summary(self) -> str:
        return f"{self.inputs[0].dtype} {self.op} {spelled(self.shape)} over {list(self.axes)}"

    @property
    def formulas(self) -> tuple[TypedFormula, ...]:
        return self.term, self.results.epilogue.formula

    @property
    def work(self) -> int:
        return math.prod(self.shape)

    @property
    def statistic(self) -> str:
        """As in kernels/norm/statistics.h."""
        if self.op in SOFTMAXES:
            return template("Softmax", self.real, self.op == "log_softmax", self.fast_math)
        keeping = template("AsSum" if self.has_small_range else "AsSumOrRoot", self.real)
        return template("LayerNorm" if self.op == "layer_norm" else "RmsNorm", self.real, keeping)

    @property
    def state_bytes(self) -> int:
        return self.real.itemsize * {"layer_norm": 4, "rms_norm": 1}.get(self.op, 2)


@BuiltIn
def _weighted(value: Any, weight: Any) -> Any:
    return value * weight


@BuiltIn
def _biased(value: Any, bias: Any) -> Any:
    return value + bias


def make_norm_call(
    lower: Any,
    op: str,
    x: Array,
    out: Array,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 0.0,
    axis: Any = -1,
    pre: Any = None,
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; it must be 0 or more")
    scaling = None if weight is None else _weighted(weight)._replace(names=("weight",))
    shift = None if bias is None else _biased(bias)._replace(names=("bias",))
    formulas, outs = (bind(pre), scaling, shift, bind(epilogue)), () if out is None else (out,)
    return Call(lower, ("x",), (x,), formulas, outs, (NormOptions(op, read_axis(axis), float(eps), dtype),))


def lower_norm(spec: CallSpec, options: NormOptions) -> NormProblem:
    (x,), (pre, scaling, shift, formula) = spec.inputs, spec.formulas
    require_kernel_type(x.name, x.dtype)
    arguments = x, *(pre.operands if pre else ())
    shape = common_shape(arguments)
    axes = normalised_axes(options.axis, len(shape), allows_no_axes=True)
    result = spec.output(shape, spec.result_type(options.dtype, x.dtype if is_float(x.dtype) else F64))
    require_kernel_type(result.name, result.dtype)

    real = real_type(x.dtype, result.dtype)
    term = pre.as_term(x.dtype, real) if pre else identity(real)
    accumulator = Accumulator(real_type(real, term.result), real=real)
    is_type_given = options.dtype is not None or bool(spec.outs)
    finish = Epilogue.of(formula, accumulator, result, is_type_given=is_type_given)
    if affine := [_along(each, shape, axes) for each in (scaling, shift) if each]:
        finish = Epilogue.of(chained(*affine, formula), accumulator, result, is_type_given=is_type_given)
    inputs = tuple(y.broadcast_to(shape) if isinstance(y, Tensor) else y for y in arguments)
    return NormProblem(
        *(options.op, options.eps, shape, axes, inputs, term, accumulator.dtype, Results(result, None, finish)),
        fast_math=accumulator.dtype != F64 and result.dtype.itemsize <= 2,
        has_small_range=not pre and powers_stay_in_range(x.dtype, 2, real),
    )


def _along(formula: UntypedFormula, shape: Shape, axes: tuple[int, ...]) -> UntypedFormula:
    """Lays a weight or a bias along the row's axes."""
    (operand,), row = formula.operands, tuple(shape[axis] for axis in axes)
    if not isinstance(operand, Tensor):
        return formula
    if operand.shape != row:
        raise ValueError(
            f"{operand.name} has shape {operand.shape}, but x is {shape}, so along axes {axes} it must be {row}"
        )
    for axis in range(len(shape)):
        operand = operand if axis in axes else operand.with_new_axis(axis)
    return formula._replace(operands=(operand,))

"""Reads the arguments of `group_norm`."""

from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.codegen import identity
from ckcupy.ops.call import Call, CallSpec, Lowered
from ckcupy.ops.checks import integer, one_of
from ckcupy.ops.copy.problem import lower_copy
from ckcupy.ops.epilogue import Accumulator, Epilogue
from ckcupy.ops.formulas import UntypedFormula, chained, formula_of
from ckcupy.ops.group_norm.problem import GroupNormProblem
from ckcupy.ops.norm.lowering import NormOptions, laid_along, lower_norm, make_norm_call
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.ops.reduce_ops import ReduceOp
from ckcupy.runtime.dtypes import BF16, F16, F32
from ckcupy.runtime.records import replace
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor

CHANNEL_AXES = {"NHWC": -1, "NCHW": 1}


class GroupNormOptions(NamedTuple):
    groups: int
    channel_axis: int
    eps: float
    dtype: Any

    def lower(self, spec: CallSpec) -> Lowered:
        (x,), (_, *affine, formula), groups = spec.inputs, spec.formulas, self.groups
        if x.ndim < 2:
            raise ValueError(f"x has shape {x.shape}; it needs an axis of images and one of channels")
        axis = self.channel_axis % x.ndim
        size, rest = divmod(x.shape[axis], groups)
        if rest:
            raise ValueError(f"x has shape {x.shape}, so {x.shape[axis]} channels, which {groups} groups cannot share")

        def grouped(y: Any) -> Any:
            return y.split(axis, groups, size)

        whole = lower_norm(spec, NormOptions("layer_norm", None, self.eps, self.dtype), affine_axes=(axis,))
        axes = tuple(each for each in range(1, x.ndim + 1) if each != axis)
        source, epilogue = grouped(whole.inputs[0]), whole.epilogue.map(grouped)
        rows = replace(whole, shape=source.shape, axes=axes, inputs=(source,), epilogue=epilogue)
        (result,) = whole.writes
        steps: tuple[Problem, ...] = ()
        if x.dtype in (F16, BF16) and whole.fast_math and x.size and axis > 1 and x.strides[axis] == 1:
            finishing = chained(*(laid_along(each, x.shape, (axis,)) for each in affine if each), formula)
            steps = self._by_channels(x, result, finishing)
        return Lowered(GroupNormProblem(rows, epilogue, steps), (result,))

    def _by_channels(self, x: Tensor, result: Tensor, finishing: UntypedFormula | None) -> tuple[Problem, ...]:
        """Returns the steps that find each channel's moments, merge those of each group, and scale the elements."""
        (images, *pixels, channels), variance = x.shape, ReduceOp("Variance", F32)
        size, one_pixel = channels // self.groups, (images, *[1] * len(pixels), channels)
        moments, means, factors = (
            Tensor.packed(name, name, dtype, one_pixel)
            for name, dtype in {"the moments": variance.state_type(), "the means": F32, "the factors": F32}.items()
        )
        storing = Epilogue.plain(F32, moments.broadcast_to(x.shape))
        measuring = ReduceProblem(x.shape, tuple(range(1, x.ndim - 1)), (x,), identity(F32), variance, storing)

        def merging(op: str, to: Tensor, formula: UntypedFormula | None) -> ReduceProblem:
            """Gives each channel the statistic of its whole group."""
            shape, count = (images * self.groups, size, size), x.size // (images * self.groups)
            epilogue = Epilogue.of(
                formula, Accumulator(F32), replace(to, shape=shape, strides=(size, 1, 0)), is_type_given=True
            )
            states = replace(moments, shape=shape, strides=(size, 0, 1))
            return ReduceProblem(shape, (2,), (states,), identity(F32), ReduceOp(op, F32), epilogue, float(count))

        scaling = formula_of(lambda value, mean, factor: (value - mean) * factor, means, factors)
        return (
            measuring,
            merging("WelfordMean", means, None),
            merging("Variance", factors, formula_of(lambda spread: 1 / np.sqrt(spread + self.eps))),
            lower_copy(x, result, chained(scaling, finishing)),
        )


def make_group_norm_call(
    x: Array,
    out: Array,
    groups: int,
    weight: Array = None,
    bias: Array = None,
    *,
    eps: float = 1e-5,
    layout: str = "NHWC",
    dtype: Any = None,
    epilogue: Any = None,
) -> Call:
    if integer("groups", groups) < 1:
        raise ValueError(f"groups is {groups}; it must be 1 or more")
    call = make_norm_call("layer_norm", x, out, weight, bias, eps=eps, epilogue=epilogue)
    return call._replace(
        options=GroupNormOptions(int(groups), CHANNEL_AXES[one_of("layout", layout, CHANNEL_AXES)], float(eps), dtype)
    )

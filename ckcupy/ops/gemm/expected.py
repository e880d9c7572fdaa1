"""What a GEMM, or any other sum of products, must give, by `ckcupy.reference`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.copy.problem import CopyProblem
from ckcupy.ops.expected import entering, finished
from ckcupy.ops.gemm.einsum import DotOptions, EinsumOptions, TensordotOptions
from ckcupy.ops.gemm.int4 import PackedInt4
from ckcupy.ops.gemm.lowering import MatmulOptions
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.ops.problem import Problem
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.reference import Estimate, Expected


def expected(problem: GemmProblem | ReduceProblem | CopyProblem, call: Call) -> list[Expected]:
    options, factors, dtype = call.options, list(call.inputs), call.outs[0].dtype
    if isinstance(problem, CopyProblem) and dtype.kind == "c":
        return [Expected(Estimate(_product(options)(*factors), 0.0, 0.0), dtype)]
    if isinstance(problem, CopyProblem):
        return [finished(entering(_product(options)(*factors), dtype), call.formulas, call)]
    if isinstance(options, MatmulOptions):
        factors = [PackedInt4(x, how).unpack() if how else x for x, how in zip(factors, options.packings, strict=True)]
    steps = [x for x in getattr(problem, "copies", ()) if isinstance(x, GemmProblem | ReduceProblem)]
    depths, stored_types = list(map(_depth, (*steps, problem))), [x.writes[0].dtype for x in steps]
    sums = reference.gemm.multilinear(_product(options), factors, depths, dtype, stored_types)
    acc_dtype = problem.acc_dtype if isinstance(problem, GemmProblem) else problem.reduce_op.term
    return [finished(sums.with_dtype(acc_dtype), call.formulas, call)]


def _product(options: Any) -> Callable[..., Any]:
    if isinstance(options, EinsumOptions):
        return partial(np.einsum, options.subscripts, optimize=True)
    if isinstance(options, TensordotOptions):
        return partial(np.tensordot, axes=options.axes)
    if isinstance(options, DotOptions):
        return np.dot
    return partial(np.matmul, axes=list(options.axes)) if options.axes else np.matmul


def _depth(step: Problem) -> int:
    return step.work // max(step.writes[0].size, 1)

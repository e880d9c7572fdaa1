"""What a reduced product must give, by `ckcupy.reference`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished, through
from ckcupy.ops.gemm_reduce.problem import GemmReduceProblem
from ckcupy.reference import Expected
from ckcupy.runtime.dtypes import F64


def expected(problem: GemmReduceProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    (a, b), op, axis = call.inputs, options.op, options.axis
    product = reference.gemm.bilinear(np.matmul, a, b, a.shape[-1], call.outs[0].dtype).with_dtype(problem.acc_dtype)
    terms = through(product, call.formulas[:1], product.value.shape, F64)
    terms = replace(terms, value=np.broadcast_to(terms.value, product.value.shape))
    if options.k is None:
        values = reference.reduce.reduced(terms, op, [axis % product.value.ndim])
        positions = reference.search.first_extreme(abs(terms) if op == "absmax" else terms, axis, largest=op != "min")
    else:
        values, positions = reference.search.best(terms, options.k, axis, largest=op == "max")
    values = values.with_dtype(problem.reduce_op.value)
    return [finished(values, call.formulas[1:], call), *(Expected(positions, out.dtype) for out in call.outs[1:])]

"""What a reduction must give, by `ckcupy.reference`."""

from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import accumulated, finished, terms_of, through
from ckcupy.ops.reduce.problem import ReduceProblem
from ckcupy.reference import Estimate, Expected
from ckcupy.runtime.dtypes import F64, is_float

_OTHER_NAMES = {"Product": "prod", "Variance": "var"}  # of the reference's operators


def expected(problem: ReduceProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    op, terms = options.operator, terms_of(call, problem.shape)
    name = _OTHER_NAMES.get(op.reduce_op, op.reduce_op.lower())
    if options.casts_freely and options.has_values and options.dtype is not None and not op.is_real:
        terms = terms.astype(F64 if is_float(np.dtype(options.dtype)) else options.dtype)
    terms, results = op.term(terms) if op.term else terms, []
    if options.has_values:
        how = {"keepdims": options.keepdims, "propagate_nan": options.propagate_nan}
        if problem.mask:
            value = reference.reduce.reduced_where(terms, name, problem.axes, call.inputs[1], options.ddof, **how)
        else:
            value = reference.reduce.reduced(terms, name, problem.axes, **how)
            if options.ddof:
                value = value * (np.float64(problem.divisor + options.ddof) / problem.divisor)
        value = accumulated(op.finish(value) if op.finish else value, problem.reduce_op.value, op.is_extreme, call)
        if options.casts_freely and not is_float(dtype := call.outs[0].dtype):  # it wraps, as NumPy's does
            results.append(
                finished(through(value, call.formulas[1:], call.outs[0].shape, dtype).astype(dtype), (), call)
            )
        else:
            results.append(finished(value, call.formulas[1:], call))
    if options.has_indices:
        compared = terms.value.astype(problem.reduce_op.term)  # terms that round to one value are ties
        places = reference.reduce.indices(compared, name, problem.axes, propagate_nan=options.propagate_nan)
        results.append(Expected(Estimate(places.reshape(call.outs[-1].shape), 0.0, 0.0), call.outs[-1].dtype))
    return results

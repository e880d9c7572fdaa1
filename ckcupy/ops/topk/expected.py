"""What a top-k must give, by `ckcupy.reference`."""

from typing import Any

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished, terms_of
from ckcupy.ops.topk.problem import TopKProblem
from ckcupy.reference import Expected


def expected(problem: TopKProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    shape = list(call.outs[0].shape)
    shape[options.axis] = problem.shape[-1]
    terms = terms_of(call, tuple(shape))
    values, positions = reference.search.best(terms, options.k, options.axis, largest=options.largest)
    values = values.with_dtype(problem.reduce_op.term)
    return [finished(values, call.formulas[1:], call), *(Expected(positions, out.dtype) for out in call.outs[1:])]

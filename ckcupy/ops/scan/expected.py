"""What a scan must give, by `ckcupy.reference`."""

from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import entering
from ckcupy.ops.scan.problem import ScanProblem
from ckcupy.reference import Expected
from ckcupy.runtime.dtypes import F64, is_float


def expected(problem: ScanProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    dtype, terms = call.outs[0].dtype, entering(np.atleast_1d(call.inputs[0]), call.outs[0].dtype)
    if options.dtype is not None and not (is_float(terms.dtype) and is_float(np.dtype(options.dtype))):
        terms = terms.astype(F64 if is_float(np.dtype(options.dtype)) else options.dtype)
    return [Expected(reference.reduce.scanned(terms, options.op, options.axis), dtype)]

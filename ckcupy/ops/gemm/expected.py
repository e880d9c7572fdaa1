"""What a GEMM must give, by `ckcupy.reference`."""

from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import finished
from ckcupy.ops.gemm.int4 import PackedInt4
from ckcupy.ops.gemm.problem import GemmProblem
from ckcupy.reference import Expected


def expected(problem: GemmProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    a, b = (
        PackedInt4(x, packing).unpack() if packing else x
        for x, packing in zip(call.inputs, options.packings, strict=True)
    )
    sums = reference.gemm.bilinear(np.matmul, a, b, problem.k, problem.e.dtype)
    return [finished(sums.with_dtype(problem.acc_dtype), call.formulas, call)]

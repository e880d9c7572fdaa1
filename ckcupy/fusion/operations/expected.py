"""What a function that is one kernel must give: its own value in float64, within the rounding of its result's size."""

from typing import Any

import numpy as np

from ckcupy.ops.call import Call
from ckcupy.reference import Estimate, Expected
from ckcupy.runtime.dtypes import F32, F64, is_float

ROUNDINGS = 64  # by which the arithmetic of a few dozen steps may err, in units of the largest result's last place


def expected(problem: Any, call: Call) -> list[Expected]:
    wide = [x.astype(F64) if isinstance(x, np.ndarray) and is_float(x.dtype) else x for x in call.inputs]
    values = call.options.function(*wide)  # type: ignore[attr-defined]
    references = []
    for value, out in zip(values if isinstance(values, tuple | list) else [values], call.outs, strict=True):
        epsilon = float(np.finfo(F64 if out.dtype == F64 else F32).eps)
        error = ROUNDINGS * epsilon * np.abs(value).max(initial=0) if is_float(out.dtype) else 0
        references.append(Expected(Estimate(value, error, epsilon), out.dtype))
    return references

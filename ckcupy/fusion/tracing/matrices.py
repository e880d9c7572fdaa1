"""NumPy's functions on a matrix's diagonals and triangles."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ckcupy.fusion.tracing.recorder import Recorder
from ckcupy.fusion.tracing.scalars import is_number
from ckcupy.fusion.tracing.writes import assigned


def _band(keeps: Callable[[Any, Any], Any], tape: Recorder, m: Any, k: Any = 0) -> Any:
    """Records a matrix that has zeros wherever `keeps(column, row + k)` is false. A vector stands for every row."""
    x = tape.as_array(m)
    rows, columns = (tape.positions((x.shape * 2)[-2:], axis) for axis in (0, 1))
    return np.where(keeps(columns, rows + k), x, np.zeros_like(x, shape=()))


def _diag(tape: Recorder, v: Any, k: int = 0) -> Any:
    x, k = tape.as_array(v), operator.index(k)
    if x.ndim == 2:
        return x.diagonal(k)
    if x.ndim != 1:
        raise ValueError(f"np.diag takes a vector or a matrix, and is given an array of shape {x.shape}")
    return _band(operator.eq, tape, np.pad(x, (max(k, 0), max(-k, 0))) if k else x, k)


def _fill_diagonal(tape: Recorder, a: Any, val: Any) -> None:
    """Adds a step to a formula that computes the matrix. Of a matrix in memory, only the diagonal is written."""
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"an array of shape {a.shape} has no diagonal; it needs two axes, or more of one length")
    length = min(a.shape)
    if not is_number(val):  # NumPy repeats the values, or leaves some out
        val = tape.as_array(val).ravel()
        val = val[:length] if val.size == 1 or val.size >= length else val[tape.positions((length,), 0)]
    if a.ndim == 2 and tape.is_formula(a):
        values = np.expand_dims(assigned(a, (length,), val), 1 if len(a) == length else 0)
        a[...] = np.where(tape.positions(a.shape, 0) == tape.positions(a.shape, 1), values, a)
    else:
        np.einsum("i" * a.ndim + "->i", a[(slice(length),) * a.ndim])[...] = val


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "tril": functools.partial(_band, operator.le),
    "triu": functools.partial(_band, operator.ge),
    "diag": _diag,
    "fill_diagonal": _fill_diagonal,
    "trace": lambda tape, a, offset=0, axis1=0, axis2=1, dtype=None: a.diagonal(offset, axis1, axis2).sum(-1, dtype),
}

"""Compares a fused function with the plain one."""

import numpy as np

import ckcupy as ck
from ckcupy.runtime.dtypes import BF16, is_float

TOLERANCES = {np.dtype(name): x for name, x in {"f2": 2e-3, BF16: 2e-2, "f4": 2e-5, "c8": 2e-5}.items()}


def on_target(x):
    return ck.asarray(x.copy(order="K")) if isinstance(x, np.ndarray) else x


def widened(x):
    if not isinstance(x, np.ndarray):
        return x
    return x.astype("c16" if x.dtype.kind == "c" else "f8" if is_float(x.dtype) else x.dtype)


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [] if results is None else [results]


def check(function, *args, reference=None):
    """The types and shapes must be NumPy's, and the values those of the function on float64 arrays."""
    reference, own, wide = reference or function, list(map(on_target, args)), list(map(widened, args))
    plain = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    with np.errstate(all="ignore"):
        typed, exact = ([*as_list(reference(*each)), *each] for each in (plain, wide))
    for result, model, value in zip([*as_list(ck.fuse(function)(*own)), *own], typed, exact, strict=True):
        result, model, value = map(np.asarray, (ck.asnumpy(result), model, value))
        assert (result.dtype, result.shape) == (model.dtype, model.shape)
        if model.dtype.kind in "biu":
            np.testing.assert_array_equal(result, model)
            continue
        tolerance = TOLERANCES.get(model.dtype, 1e-12)
        scale = abs(value[np.isfinite(value)]).max(initial=0)
        np.testing.assert_allclose(widened(result), value, rtol=tolerance, atol=tolerance * scale)


def kernels(function, *args):
    """The kind of each kernel, such as "gemm" or "rows"."""
    explanation = ck.explain(ck.fuse(function), *map(on_target, args))
    return ["gemm reduced" if "reduced" in x.problem else x.problem.split()[1] for x in explanation.kernels]

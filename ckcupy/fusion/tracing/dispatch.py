"""Finds what records a call, by the name of the NumPy or CuPy function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.composites import COMPOSITES
from ckcupy.formula.operations import ALIASES, OPERATIONS, TraceError
from ckcupy.fusion.tracing import (
    complex,
    indexing,
    joins,
    library,
    masks,
    matrices,
    products,
    reductions,
    scatter,
    shapes,
    statistics,
    stencils,
    writes,
)
from ckcupy.fusion.tracing.arrays import Traced, refuse_call
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.scalars import is_number, sample

# These take real and complex arrays alike.
_FOR_ANY_TYPE: dict[str, Callable[..., Any]] = {
    **shapes.CREATION,
    **joins.FUNCTIONS,
    **stencils.FUNCTIONS,
    **matrices.FUNCTIONS,
    **products.FUNCTIONS,
    **statistics.FUNCTIONS,
    **scatter.FUNCTIONS,
    "update": writes.update,
    "copyto": writes.copyto,
    "complex": complex.make_complex,
    "angle": lambda tape, z, deg=False: np.arctan2(z.imag, z.real) * (180 / np.pi if deg else 1),
    "angle_deg": lambda tape, z: np.angle(z, deg=True),
    "result_type": lambda tape, *values: np.result_type(
        *(x.dtype if isinstance(x, Traced) else sample(x) for x in values)
    ),
}
_FOR_REAL_TYPES: dict[str, Callable[..., Any]] = {
    **shapes.FUNCTIONS,
    **indexing.FUNCTIONS,
    **reductions.FUNCTIONS,
    **library.FUNCTIONS,
    "assign": writes.write,
}
_ARGUMENT_COUNTS = {  # of the ufuncs, after which CuPy's may be given `out`
    **{name: 1 + ("{1}" in operation.code) for name, operation in OPERATIONS.items()},
    "where": 3,
    "clip": 3,
}


def apply(tape: Recorder, name: str, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if masks.is_masked_call(name, arguments, options):
        return masks.apply(tape, name, arguments, options)
    if name == "ck":
        return _package_function(tape, *arguments, **options)
    if name == "cupy_copy":  # the ufunc by which `cupy.copyto` copies
        return writes.copyto(tape, arguments[1], arguments[0], "unsafe", options.get("_where", True))
    if name.endswith(".outer"):
        a, b = map(tape.as_array, arguments)
        return apply(tape, name.removesuffix(".outer"), (a[(..., *[None] * b.ndim)], b), options)
    if name in _FOR_ANY_TYPE:
        return _call(name, _FOR_ANY_TYPE[name], tape, arguments, options)
    if name in _FOR_REAL_TYPES and not any(map(is_complex, arguments)):
        return _call(name, _FOR_REAL_TYPES[name], tape, arguments, options)
    if name in _FOR_REAL_TYPES:
        out = options.pop("out", None)
        return writes.store(tape, complex.apply(tape, name, arguments, options), out)
    return _ufunc(tape, name, arguments, **options)


def _call(
    name: str, function: Callable[..., Any], tape: Recorder, arguments: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Calls a function, and stores its result if it has no `out` of its own."""
    try:
        return function(tape, *arguments, **options)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
    if "out" not in options or "out" in inspect.signature(function).parameters:
        refuse_call(f"{name} with {', '.join(f'{key}=' for key in options) or 'those arguments'}")
    out = options.pop("out")
    return writes.store(tape, _call(name, function, tape, arguments, options), out)


def _ufunc(
    tape: Recorder,
    name: str,
    arguments: Sequence[Any],
    /,
    *,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    **options: Any,
) -> Any:
    known_as = "positive" if name == "conj" else ALIASES.get(name, name)
    if len(arguments) > (count := _ARGUMENT_COUNTS.get(known_as, len(arguments))):
        arguments, out = arguments[:count], tuple(arguments[count:])
    if dtype is not None:
        arguments = [x if is_number(x) else tape.as_array(x).astype(dtype, copy=False) for x in arguments]
    if any(map(is_complex, arguments)):
        result = complex.apply(tape, name, arguments, options)
    elif known_as in COMPOSITES:
        result = _call(name, COMPOSITES[known_as], tape, arguments, options)
    elif known_as in OPERATIONS and not options:
        result = tape.record(known_as, *arguments)
    else:
        refuse_call(name)
    if where is not True:
        (old,) = out if isinstance(out, tuple) else (out,)
        if old is None:
            raise TraceError(f"the function calls {name} with where= but no out=; use np.where")
        result = np.where(where, result.astype(old.dtype, casting=casting), old)
    return writes.store(tape, result, out, casting)


def _package_function(tape: Recorder, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Records one of the package's functions. One that is only NumPy's is recorded as that, which fuses better."""
    name = function.__name__
    is_numpys = name in (*reductions.FUNCTIONS, "vector_norm", "ascontiguousarray", "copyto")
    if is_numpys and not (kwargs.get("instance") or kwargs.get("epilogue")):
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        first, *options = ((key, value) for key, value in given.items() if key not in ("instance", "epilogue"))
        return apply(tape, name, [first[1]], dict(options))
    return library.record_call(tape, function, *args, **kwargs)

"""Products and reductions of Dask arrays of CuPy chunks, for data that is larger than one GPU.

Partial results keep the type in which they were summed, and are converted once, so the answers are those of the plain
functions on the whole array. A graph that is built while emulating emulates on its workers too.
"""

import builtins
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import ckcupy as ck
from ckcupy.formula.binding import BoundFormula, bind
from ckcupy.formula.index import Index
from ckcupy.ops.call import Call, Fallback, Lowered
from ckcupy.runtime.current import emulate_if, emulated_chip, target_of
from ckcupy.runtime.dtypes import DType, is_float
from ckcupy.runtime.host import refuse_masked
from ckcupy.runtime.target import Array

try:
    import dask.array as da
except ImportError as error:
    raise ImportError("ckcupy.dask needs Dask; install it, or ckcupy's `dask` extra") from error

__all__ = ["matmul", "max", "mean", "min", "sum", "vector_norm"]

FAN_IN = 4  # partial results that one task combines, along each axis
_OPS = {"Sum": "sum", "Mean": "sum", "Max": "max", "Min": "min"}


def matmul(a: Any, b: Any, *, dtype: Any = None, epilogue: Any = None) -> Any:
    """Returns `ck.matmul` of Dask arrays, as a Dask array.

    The epilogue is applied once, after the sum over the chunks of K. Its operands may be Dask arrays.
    """
    formula = bind(epilogue)
    a, b = _chunked("a", a), _chunked("b", b)
    if formula:
        named = zip(formula.names, formula.operands, strict=True)
        operands = (x if np.isscalar(x) or isinstance(x, Index) else _chunked(name, x) for name, x in named)
        formula = formula._replace(operands=tuple(operands))
    _, lowered = _rehearsed(ck.matmul, a, b, dtype=dtype, epilogue=formula)
    (result,), problem = lowered.results, lowered.problem

    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    batches = [f"batch {axis}" for axis in range(builtins.max(a.ndim, b.ndim) - 2)]
    parts = da.blockwise(
        _on_worker(_partial_product, problem.acc_dtype),  # type: ignore[attr-defined]
        ("k", *batches, "m", "n"),
        *(a, (*batches[len(batches) + 2 - a.ndim :], "m", "k")),
        *(b, (*batches[len(batches) + 2 - b.ndim :], "k", "n")),
        adjust_chunks={"k": 1},
        meta=_meta(a, len(batches) + 3, problem.acc_dtype),  # type: ignore[attr-defined]
    )
    sums = _combined(parts, partial(ck.reduce, op="sum"), (0,))
    return _finished(_without(sums, (0, *(sums.ndim + axis for axis in added))), formula, result.dtype)


def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """Returns `ck.sum` of a Dask array, as a Dask array."""
    return _reduced(ck.sum, a, axis=axis, dtype=dtype, keepdims=keepdims)


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """Returns `ck.mean` of a Dask array, as a Dask array."""
    return _reduced(ck.mean, a, axis=axis, dtype=dtype, keepdims=keepdims)


def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Returns `ck.max` of a Dask array, as a Dask array."""
    return _reduced(ck.max, a, axis=axis, keepdims=keepdims)


def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Returns `ck.min` of a Dask array, as a Dask array."""
    return _reduced(ck.min, a, axis=axis, keepdims=keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    """Returns `ck.vector_norm` of a Dask array, as a Dask array."""
    return _reduced(ck.vector_norm, x, axis=axis, keepdims=keepdims, ord=ord)


def _reduced(function: Any, x: Any, **options: Any) -> Any:
    x = _chunked("the input", x)
    call, lowered = _rehearsed(function, x, **options)
    problem: Any = lowered.problem
    (result,), operator, wide = lowered.results, call.options.operator, problem.reduce_op.term  # type: ignore[attr-defined]
    op, divisor, dtype = _OPS[operator.reduce_op], problem.divisor, result.dtype

    def term(x: Any) -> Any:
        x = operator.term(x) if operator.term else x.astype(bool) if op == "sum" and dtype.kind == "b" else x
        return x.astype(wide)

    def average(total: Any) -> Any:
        return total / divisor if is_float(dtype) else (total / divisor).astype(dtype)

    if problem.reduce_op.order:  # the powers could overflow, so the parts are norms, and their norm is the result
        first = then = partial(_wide_norm, order=problem.reduce_op.order, dtype=wide)
        finish = None
    else:
        first, then = partial(ck.reduce, op=op, dtype=wide, pre=term), partial(ck.reduce, op=op)
        finish = average if operator.reduce_op == "Mean" else operator.finish
    total = _combined(_each_reduced(x, first, problem.axes, wide), then, problem.axes)
    return _finished(_without(total, () if options["keepdims"] else problem.axes), bind(finish), dtype)


def _chunked(name: str, x: Any) -> Any:
    """Returns `x` as a Dask array with no empty chunks."""
    x = x if isinstance(x, da.Array) else da.from_array(x, asarray=False)
    refuse_masked(name, type(x._meta))
    if math.isnan(x.size):
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes() first")
    if isinstance(x._meta, np.ndarray) and not emulated_chip():
        raise TypeError(f"{name} has NumPy chunks; move them to the GPU with its to_backend('cupy')")
    return x.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in x.chunks), method="tasks")


def _rehearsed(function: Any, *arrays: Any, **options: Any) -> tuple[Call, Lowered]:
    """Poses the call on arrays that take no memory. That finds its types and its errors, with no GPU."""

    def hollow(x: Any) -> Any:
        return np.broadcast_to(np.empty((), x.dtype), x.shape) if isinstance(x, da.Array) else x

    with ck.emulate():
        call = function.make_call(*arrays, **options)[0].map(hollow)
        lowered = call.lower()
    if isinstance(lowered, Fallback):
        raise TypeError(f"{lowered.reason}; use dask.array's own {function.__name__}")
    return call, lowered


def _combined(parts: Any, reduce: Callable[..., Array], axes: Sequence[int]) -> Any:
    """Reduces partial results in a tree of a fixed shape, so that the same graph gives the same bits."""
    reduce = partial(reduce, dtype=parts.dtype)
    while any(parts.shape[axis] > 1 for axis in axes):
        parts = _each_reduced(parts.rechunk(dict.fromkeys(axes, FAN_IN), method="tasks"), reduce, axes, parts.dtype)
    return parts


def _each_reduced(x: Any, reduce: Callable[..., Array], axes: Sequence[int], dtype: DType) -> Any:
    chunks = tuple((1,) * len(sizes) if axis in axes else sizes for axis, sizes in enumerate(x.chunks))
    on_chunk = _on_worker(reduce, axis=axes, keepdims=True)
    return x.map_blocks(on_chunk, chunks=chunks, meta=_meta(x, x.ndim, dtype))


def _without(x: Any, axes: Sequence[int]) -> Any:
    """Drops axes of length 1."""
    return x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))] if axes else x


def _finished(sums: Any, formula: BoundFormula | None, dtype: DType) -> Any:
    arguments = []
    for operand in (sums, *(formula.operands if formula else ())):
        x = _positions(operand, sums) if isinstance(operand, Index) else operand
        arguments += [x, tuple(range(x.ndim))[::-1] if isinstance(x, da.Array) else None]
    convert = _on_worker(_converted, formula and formula._replace(operands=()), dtype)
    return da.blockwise(convert, arguments[1], *arguments, meta=_meta(sums, sums.ndim, dtype))


def _positions(index: Index, like: Any) -> Any:
    """Returns the positions in the whole array, since `ck.index` itself would count from each chunk's start."""
    axis = index.axis_of(like.ndim)
    positions = da.arange(like.shape[axis], chunks=(like.chunks[axis],), like=like._meta)
    return positions[(..., *[None] * (like.ndim - 1 - axis))]


def _meta(like: Any, ndim: int, dtype: DType) -> Array:
    return np.empty_like(like._meta, dtype, shape=(0,) * ndim)


def _on_worker(function: Callable[..., Array], *arguments: Any, **options: Any) -> Callable[..., Array]:
    return partial(_run, emulated_chip(), partial(function, *arguments, **options))


def _run(chip: str | None, function: Callable[..., Array], *chunks: Any) -> Array:
    with emulate_if(chip):
        return function(*chunks)


def _partial_product(sums: DType, a: Array, b: Array) -> Array:
    return ck.matmul(a, b, dtype=sums)[None]


def _wide_norm(x: Array, order: float, dtype: DType, **options: Any) -> Array:
    is_narrow = is_float(x.dtype) and x.dtype != dtype
    return ck.vector_norm(_converted(None, dtype, x) if is_narrow else x, ord=order, **options)


def _converted(formula: BoundFormula | None, dtype: DType, sums: Array, *operands: Any) -> Array:
    sums = np.asarray(sums) if np.isscalar(sums) else sums
    target = target_of("a chunk", sums)
    with target.activate():
        out = target.empty(sums.shape, dtype)
    ck.copyto(out, sums, "unsafe", epilogue=formula and formula._replace(operands=operands))
    return out

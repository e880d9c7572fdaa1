"""NumPy's products. One that uses each element of a formula only once is a sum, so that the formula is never stored."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ckcupy.formula.operations import TraceError
from ckcupy.functions import contractions
from ckcupy.functions.matmul import matmul
from ckcupy.fusion.tracing.arrays import DO_IT_OUTSIDE, TracedArray, TracedComplex
from ckcupy.fusion.tracing.library import record_call
from ckcupy.fusion.tracing.recorder import Recorder, is_complex
from ckcupy.fusion.tracing.reductions import MAX_UNROLLED
from ckcupy.fusion.tracing.scalars import rank_of
from ckcupy.fusion.tracing.shapes import with_rank
from ckcupy.fusion.tracing.writes import store
from ckcupy.runtime.dtypes import F32, is_float, promote


def sum_of_products(factors: Sequence[Any], axis: Any) -> Any:
    """Multiplies arrays that broadcast together, and sums. As in a GEMM, no product of floats is rounded to 16 bits."""
    dtype = promote(*(x.dtype for x in factors))
    first = factors[0].astype(promote(dtype, F32) if is_float(dtype) else dtype, copy=False)
    products = functools.reduce(operator.mul, factors[1:], first)
    return products.sum(axis) if is_complex(products) else products.sum(axis, dtype)


def _are_floats(arrays: Sequence[Any]) -> bool:
    return is_float(promote(*(x.dtype for x in arrays)))


def _matmul(tape: Recorder, a: Any, b: Any, out: Any = None, *, function: Any = matmul, **options: Any) -> Any:
    a, b = tape.as_array(a), tape.as_array(b)
    if function is contractions.dot and 0 in (a.ndim, b.ndim):
        return store(tape, a * b, out)
    if is_complex(a) or is_complex(b):
        return store(tape, _complex_product(functools.partial(_matmul, tape, function=function, **options), a, b), out)
    result = _matmul_as_sum(tape, a, b) if not options and _are_floats((a, b)) else None
    return store(tape, record_call(tape, function, a, b, **options) if result is None else result, out)


def _matmul_as_sum(tape: Recorder, a: Any, b: Any) -> Any:
    """Returns a sum of products if the operands are vectors, or a formula and a few vectors, or else None."""
    if b.ndim == 1 and a.shape[-1:] == b.shape and (a.ndim == 1 or tape.is_formula(a)):
        return sum_of_products((a, b), -1)
    if a.ndim == 1 and a.shape == b.shape[-2:-1] and tape.is_formula(b):
        return sum_of_products((b, a[:, None]), -2)
    if b.ndim == 2 and a.shape[-1:] == b.shape[:1] and b.shape[1] <= MAX_UNROLLED and tape.is_pairwise(a):
        return sum_of_products((a[..., None], b), -2)
    return None


def _complex_product(multiply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    def parts(x: Any) -> list[tuple[TracedArray, int]]:
        return [(x.real, 0), (x.imag, 1)] if is_complex(x) else [(x, 0)]

    sums: list[Any] = [0, 0]
    for x, i in parts(a):
        for y, j in parts(b):
            sums[i ^ j] = sums[i ^ j] - multiply(x, y) if i & j else sums[i ^ j] + multiply(x, y)
    return a.tape.apply("complex", sums, {})


def _einsum(tape: Recorder, *operands: Any, optimize: Any = True, out: Any = None, **options: Any) -> Any:
    """Records an einsum, always in the best order."""
    subscripts, *arrays = (x if isinstance(x, str | list | tuple) else tape.as_array(x) for x in operands)
    if isinstance(subscripts, str) and not options:
        arrays = list(map(tape.as_array, arrays))
        if len(arrays) == 2 and any(map(is_complex, arrays)):
            return store(tape, _complex_product(functools.partial(_einsum, tape, subscripts), *arrays), out)
        for form in _einsum_as_view, _einsum_as_sum:
            if (result := form(tape, subscripts.replace(" ", ""), arrays)) is not None:
                return store(tape, result, out)
    return record_call(tape, contractions.einsum, subscripts, *arrays, optimize=optimize or True, out=out, **options)


def _einsum_as_view(tape: Recorder, subscripts: str, arrays: Sequence[Any]) -> Any:
    """Returns the view that NumPy gives if one array's axes are only moved, or else None."""
    given, arrow, wanted = subscripts.replace("...", "").partition("->")
    if len(arrays) != 1 or not (set(given) <= set(wanted) if arrow else len(set(given)) == len(given)):
        return None
    if is_complex(x := arrays[0]):
        return TracedComplex(*(_einsum_as_view(tape, subscripts, [part]) for part in x.parts))
    return x.at(x.layout.viewed(lambda array: np.einsum(subscripts, array)))


def _einsum_as_sum(tape: Recorder, subscripts: str, arrays: Sequence[Any]) -> Any:
    """Returns a sum of products if one operand is a formula that has every index, or else None."""
    given, arrow, wanted = subscripts.partition("->")
    terms = given.split(",")
    if not (arrow and "".join(terms).isalpha() and list(map(len, terms)) == [x.ndim for x in arrays]):
        return None
    if not _are_floats(arrays) or any(len(set(term)) < len(term) for term in (*terms, wanted)):
        return None
    for indices, largest in zip(terms, arrays, strict=True):
        if set(indices) >= set("".join(terms) + wanted) and tape.is_formula(largest):
            factors = [_with_indices(x, term, indices) for term, x in zip(terms, arrays, strict=True)]
            sums = sum_of_products(factors, tuple(axis for axis, index in enumerate(indices) if index not in wanted))
            return _with_indices(sums, "".join(index for index in indices if index in wanted), wanted)
    return None


def _with_indices(x: Any, own: str, indices: str) -> Any:
    """Returns a view whose axes are those of `indices`. One that the array lacks has length 1."""
    moved = x.transpose([own.index(index) for index in indices if index in own])
    return moved[tuple(slice(None) if index in own else None for index in indices)]


def _tensordot(tape: Recorder, a: Any, b: Any, axes: Any = 2) -> Any:
    def multiply(x: Any, y: Any) -> Any:
        return record_call(tape, contractions.tensordot, x, y, axes)

    a, b = tape.as_array(a), tape.as_array(b)
    return _complex_product(multiply, a, b) if is_complex(a) or is_complex(b) else multiply(a, b)


def _inner(tape: Recorder, a: Any, b: Any) -> Any:
    return a * b if 0 in (rank_of(a), rank_of(b)) else _tensordot(tape, a, b, (-1, -1))


def _outer(tape: Recorder, a: Any, b: Any, out: Any = None) -> Any:
    return store(tape, tape.as_array(a).ravel()[:, None] * tape.as_array(b).ravel(), out)


def _kron(tape: Recorder, a: Any, b: Any) -> Any:
    a, b = tape.as_array(a), tape.as_array(b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return blocks.reshape(tuple(map(operator.mul, a.shape, b.shape)))


def _vecdot(tape: Recorder, a: Any, b: Any, axis: int = -1) -> Any:
    a, b = (np.moveaxis(tape.as_array(x), axis, -1) for x in (a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vectors of lengths {a.shape[-1]} and {b.shape[-1]} have no dot product")
    return sum_of_products((a.conj(), b), -1)


def _cross(tape: Recorder, a: Any, b: Any) -> Any:
    a, b = tape.as_array(a), tape.as_array(b)
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise ValueError(f"np.cross is given shapes {a.shape} and {b.shape}; the last axis of each must have length 3")
    (ax, ay, az), (bx, by, bz) = (np.moveaxis(x, -1, 0) for x in (a, b))
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)


def _multi_dot(tape: Recorder, arrays: Sequence[Any]) -> Any:
    """Multiplies a chain in the order that takes the fewest multiply-adds, as NumPy does."""
    first, *_, last = chain = list(map(tape.as_array, arrays))
    if len(chain) == 2:
        return np.dot(first, last)
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in chain[1:-1]):
        raise np.linalg.LinAlgError(f"a chain has shapes {[x.shape for x in chain]}; all but its ends must be matrices")
    sides = [first.shape[0] if first.ndim > 1 else 1, *(x.shape[0] for x in chain[1:])]
    sides.append(last.shape[1] if last.ndim > 1 else 1)

    @functools.cache
    def best(start: int, end: int) -> tuple[int, int]:
        """Returns the least cost of the product of `chain[start:end]`, and where that is split."""
        costs = (
            (best(start, split)[0] + best(split, end)[0] + sides[start] * sides[split] * sides[end], split)
            for split in range(start + 1, end)
        )
        return min(costs, default=(0, start))

    def product(start: int, end: int) -> Any:
        split = best(start, end)[1]
        return chain[start] if split == start else product(start, split) @ product(split, end)

    return product(0, len(chain))


def _matrix_power(tape: Recorder, a: Any, n: int) -> Any:
    x, n = tape.as_array(a), operator.index(n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError(f"an array of shape {x.shape} has no matrix power; its matrices must be square")
    if n < 0:
        raise TraceError(f"the function inverts a matrix, which cannot be traced; {DO_IT_OUTSIDE}")
    if n == 0:
        return np.full_like(x, tape.positions(x.shape[-2:], 0) == tape.positions(x.shape[-2:], 1))
    power = x
    for bit in f"{n:b}"[1:]:
        power = power @ power @ x if bit == "1" else power @ power
    return power


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "matmul": _matmul,
    "dot": functools.partial(_matmul, function=contractions.dot),
    "matvec": lambda tape, a, b: _matmul(tape, a, tape.as_array(b)[..., None])[..., 0],
    "vecmat": lambda tape, a, b: _matmul(tape, tape.as_array(a).conj()[..., None, :], b)[..., 0, :],
    "einsum": _einsum,
    "tensordot": _tensordot,
    "inner": _inner,
    "outer": _outer,
    "kron": _kron,
    "vecdot": _vecdot,
    "vdot": lambda tape, a, b: _vecdot(tape, tape.as_array(a).ravel(), tape.as_array(b).ravel()),
    "cross": _cross,
    "multi_dot": _multi_dot,
    "matrix_power": _matrix_power,
}

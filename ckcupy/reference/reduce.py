"""Reference reductions and poolings."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ckcupy.reference.estimate import Estimate

_PADDING, _OVERHANG = -1, -2  # in place of an index
_EXTREMES: dict[str, tuple[Any, Any]] = {"min": (np.min, np.nanmin), "max": (np.max, np.nanmax)}


def exactly(x: NDArray[Any], result_type: Any) -> Estimate:
    """Returns an input with no error, as it enters a computation whose result has that type."""
    is_whole = x.dtype.kind in "biu"
    is_wide = np.dtype(np.float64) in (x.dtype, np.dtype(result_type))
    wide = np.float64 if not is_whole else np.uint64 if x.dtype.kind == "u" else np.int64
    return Estimate(x.astype(wide), 0.0, float(np.finfo(np.float64 if is_wide else np.float32).eps))


def reduced(
    x: Estimate, op: str, axes: Sequence[int], *, keepdims: bool = False, propagate_nan: bool = True
) -> Estimate:
    """Applies one of `ck.reduce`'s operators, or "var". A sum of K terms may err by 4 sqrt(K) eps sum(|terms|)."""
    over: dict[str, Any] = {"axis": tuple(axes), "keepdims": keepdims}
    count = math.prod(x.value.shape[axis] for axis in axes)
    if op in ("mean", "var", "norm1", "norm2", "logsumexp"):
        x = Estimate(x.value.astype(np.float64), x.error, x.epsilon)
    growth = 4 * math.sqrt(count) * x.epsilon * (x.value.dtype.kind == "f")
    error = np.broadcast_to(x.error, x.value.shape)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if op in _EXTREMES:
            return Estimate(_EXTREMES[op][not propagate_nan](x.value, **over), error.max(**over), x.epsilon)
        if op in ("sum", "mean"):
            total = Estimate(x.value.sum(**over), error.sum(**over) + growth * abs(x.value).sum(**over), x.epsilon)
            return total if op == "sum" else total / np.float64(count)
        if op == "prod":
            return Estimate(value := x.value.prod(**over), growth * abs(value), x.epsilon)
        if op == "var":
            return Estimate(value := x.value.var(**over), (growth + 8 * x.epsilon) * value, x.epsilon)
        if op == "logsumexp":
            value = np.logaddexp.reduce(x.value, **over)
            inherited = np.where(np.isfinite(x.value), error, 0).max(**over, initial=0)
            return Estimate(value, inherited + growth + 4 * x.epsilon * (1 + abs(value)), x.epsilon)
        if op == "norm2":
            root: Any = np.sqrt(reduced(x * x, "sum", axes, keepdims=keepdims))
            return root  # type: ignore[no-any-return]
        return reduced(
            abs(x), {"absmax": "max", "norm1": "sum"}[op], axes, keepdims=keepdims, propagate_nan=propagate_nan
        )


def reduced_where(x: Estimate, op: str, axes: Sequence[int], where: Any, ddof: float = 0, **options: Any) -> Estimate:
    """Returns `reduced` of the terms at which `where` is true. The least or largest of no terms is the type's limit."""
    where, is_float = np.broadcast_to(where, x.value.shape), x.value.dtype.kind == "f"
    count = where.sum(tuple(axes), keepdims=options["keepdims"])
    if op == "var":
        deviations = x - reduced_where(x, "mean", axes, where, keepdims=True).value
        return reduced_where(deviations * deviations, "sum", axes, where, **options) / np.maximum(count - ddof, 0.0)  # type: ignore[no-any-return]
    value = x.value.astype(np.float64 if op == "mean" else np.int64 if x.value.dtype == bool else x.value.dtype)
    low, high = (
        (-np.inf, np.inf) if is_float or op == "mean" else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    )
    neutral = np.array({"prod": 1, "min": high, "max": low}.get(op, 0), value.dtype)
    chosen = Estimate(np.where(where, value, neutral), np.where(where, x.error, 0), x.epsilon)
    return reduced(chosen, "sum", axes, **options) / count if op == "mean" else reduced(chosen, op, axes, **options)


def scanned(x: Estimate, op: str, axis: int | None) -> Estimate:
    """Returns the running "sum" or "prod". Each element may err as much as a reduction of its terms."""
    counts = np.cumsum(np.ones(x.value.shape), axis)
    with np.errstate(all="ignore"):
        value = np.cumsum(x.value, axis) if op == "sum" else np.cumprod(x.value, axis)
        size = np.cumsum(abs(x.value), axis) if op == "sum" else abs(value)
        return Estimate(value, 4 * np.sqrt(counts) * x.epsilon * size if value.dtype.kind == "f" else 0.0, x.epsilon)


def segment_sums(x: Estimate, labels: NDArray[Any], count: int) -> Estimate:
    """Returns the sum of the rows that have each label from 0 up to `count`."""
    is_counted = (labels >= 0) & (labels.astype(np.float64) < count)

    def sums(terms: NDArray[Any]) -> NDArray[Any]:
        np.add.at(totals := np.zeros((count, *terms.shape[1:]), terms.dtype), labels[is_counted], terms[is_counted])
        return totals

    with np.errstate(all="ignore"):
        growth = 4 * np.sqrt(sums(np.ones(x.value.shape))) * x.epsilon * (x.value.dtype.kind == "f")
        return Estimate(sums(x.value), growth * sums(abs(x.value)), x.epsilon)


def indices(x: NDArray[Any], op: str, axes: Sequence[int], *, propagate_nan: bool = True) -> NDArray[Any]:
    """Returns the row-major position, within the reduced axes, of the first minimum or maximum."""
    rows = np.moveaxis(exactly(x, x.dtype).value, sorted(axes), range(x.ndim - len(axes), x.ndim))
    rows = rows.reshape(*rows.shape[: x.ndim - len(axes)], math.prod(x.shape[axis] for axis in axes))
    rows = abs(rows) if op == "absmax" else rows
    best = reduced(exactly(rows, rows.dtype), op[-3:], [-1], keepdims=True, propagate_nan=propagate_nan).value
    return np.asarray(np.argmax((rows == best) | (np.isnan(rows) & np.isnan(best)), axis=-1))


def pool(
    x: NDArray[Any],
    op: str,
    result_type: Any,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[Sequence[int]],
    dilation: Sequence[int] = (1, 1),
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Estimate:
    """Returns the "max" or "avg" of each window, or the position of its first "argmax". Channels are last."""
    taps = _taps(x.shape[1:-1], window, stride, padding, dilation, ceil_mode=ceil_mode)
    pixels, axis = exactly(x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1]), result_type), x.ndim - 1
    if op == "avg":
        terms = np.where(taps[..., None] >= 0, pixels.value[:, np.maximum(taps, 0)], 0).astype(np.float64)
        counts = divisor or (taps >= (_PADDING if count_include_pad else 0)).sum(axis=-1, keepdims=True)
        return reduced(Estimate(terms, 0.0, pixels.epsilon), "sum", [axis]) / counts  # type: ignore[no-any-return]
    taps = np.sort(np.where(taps >= 0, taps, taps.max(axis=-1, keepdims=True)))  # a repeat changes no maximum
    terms = pixels.value[:, taps]
    value = terms.max(axis) if op == "max" else np.take_along_axis(taps[None], terms.argmax(axis), axis)
    return Estimate(value, 0.0, pixels.epsilon)


def _taps(
    image: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    padding: Any,
    dilation: Sequence[int],
    *,
    ceil_mode: bool,
) -> NDArray[Any]:
    """Returns, for each output, the indices in the image of its window's elements."""
    places = np.pad(np.arange(math.prod(image)).reshape(image), padding, constant_values=_PADDING)
    spans, sides = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilation, strict=True)], range(len(image))
    for side in sides if ceil_mode else ():
        extra = (spans[side] - places.shape[side]) % stride[side]
        if places.shape[side] + extra - spans[side] < padding[side][0] + image[side]:
            places = np.pad(places, [(0, extra * (axis == side)) for axis in sides], constant_values=_OVERHANG)
    taps = sliding_window_view(places, tuple(spans))[tuple(slice(None, None, step) for step in (*stride, *dilation))]
    return taps.reshape(*taps.shape[: len(image)], -1)

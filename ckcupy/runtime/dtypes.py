"""The element types that kernels know, and NumPy's rules for them, extended to bfloat16."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
BYTE: DType = np.dtype("uint8")
F16: DType = np.dtype("float16")
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype("float32")
F64: DType = np.dtype("float64")
I8: DType = np.dtype("int8")
I32: DType = np.dtype("int32")
I64: DType = np.dtype("int64")
U64: DType = np.dtype("uint64")
INDEX: DType = np.dtype([("index", I64)])  # of the array that a `ck.index` stands for, which lies in no memory

CPP_NAMES: dict[DType, str] = {
    BOOL: "bool",
    F16: "f16",
    BF16: "bf16",
    F32: "float",
    F64: "double",
    **{np.dtype(f"{sign}{size}"): f"{sign}{8 * size}" for sign in "iu" for size in (1, 2, 4, 8)},
}
COMPLEX_TYPES = np.dtype("complex64"), np.dtype("complex128")  # which products take as pairs of floats

CASTINGS = "no", "equiv", "safe", "same_kind", "unsafe"


def as_dtype(dtype: Any) -> DType:
    """Reads a `dtype=` argument."""
    try:
        known: DType = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype is {dtype!r}, which is no NumPy type; pass one such as numpy.float32") from None
    return known


def require_kernel_type(name: str, dtype: DType) -> None:
    if dtype not in CPP_NAMES:
        raise TypeError(f"{name} is of type {dtype}, which no kernel has; use a float, integer or bool type")


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BF16


def is_same_kind(source: DType, destination: DType) -> bool:
    """Tells whether NumPy's "same_kind" rule allows a conversion. bfloat16 is a float like the others."""
    return is_float(destination) or (not is_float(source) and bool(np.can_cast(source, destination, "same_kind")))


def promote(*dtypes: DType) -> DType:
    """Returns NumPy's promotion of some types, extended to bfloat16.

    bfloat16 stays itself beside the types that it holds exactly, and counts as float32 beside the others.
    """
    if BF16 not in dtypes:
        return np.result_type(*dtypes)
    others = [x for x in dtypes if x != BF16]
    return BF16 if all(x.itemsize == 1 for x in others) else np.result_type(F32, *others)


def can_cast(source: DType, destination: DType, casting: Any) -> bool:
    """Applies NumPy's casting rules. bfloat16 holds the same integer types as float16, and float32 holds it."""
    if source == destination or casting in ("no", "equiv"):
        return source == destination
    if casting == "safe" and destination == BF16:
        return source.itemsize == 1
    return bool(np.can_cast(F32 if source == BF16 else source, F16 if destination == BF16 else destination, casting))

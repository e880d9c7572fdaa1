"""NumPy's type promotion, for the values in a formula. It follows NumPy 2, whichever NumPy is installed."""

import functools
from typing import Any, NamedTuple

from ckcupy.formula.index import Index
from ckcupy.formula.operations import OPERATIONS, Rule, TraceError
from ckcupy.runtime.dtypes import BF16, BOOL, F16, F32, F64, I8, I64, U64, DType, is_float, promote


class ValueType(NamedTuple):
    """A value's dtype. A Python scalar is weak, as NumPy calls it: beside an array of its kind it takes that type."""

    dtype: DType
    is_weak: bool = False
    is_index: bool = False  # whether it is a `ck.index`, which is weak although it differs from element to element


WEAK_TYPES: dict[type, ValueType] = {
    bool: ValueType(BOOL, True),
    int: ValueType(I64, True),
    float: ValueType(F64, True),
}
_TYPES_BY_CLASS = {**WEAK_TYPES, Index: ValueType(I64, is_weak=True, is_index=True)}


def type_of(operand: Any) -> ValueType:
    """Returns the type of an array, of a scalar or of an index."""
    return _TYPES_BY_CLASS.get(type(operand)) or _strong_type(operand.dtype)


_strong_type = functools.cache(ValueType)


@functools.cache
def common_type(types: tuple[ValueType, ...], default_float: DType) -> DType:
    """Returns the dtype in which values meet.

    Where NumPy would go to float64 although no array is float64, the answer is `default_float`.
    """
    strong = [each.dtype for each in types if not each.is_weak]
    weak = [each.dtype for each in types if each.is_weak]
    dtype = functools.reduce(promote, strong, BOOL)
    if F64 in weak and dtype.kind != "f":
        dtype = F32 if dtype == BF16 else F64  # ml_dtypes widens bfloat16 beside a Python float
    elif I64 in weak and dtype == BOOL:
        dtype = I64
    return default_float if dtype == F64 and not {F64, U64} & set(strong) else dtype


@functools.cache
def argument_type(name: str, types: tuple[ValueType, ...], default_float: DType) -> DType:
    """Returns the dtype to which an operation converts its arguments."""
    rule, common = OPERATIONS[name].rule, common_type(types, default_float)
    if rule is Rule.TRUTH:
        return BOOL
    if is_float(common):
        if rule in (Rule.BITS, Rule.SHIFT):
            raise TraceError(
                f"the formula applies {name} to a float; use it on integers, or on comparisons in brackets, "
                "as in (x > 0) & (x < 1)"
            )
        return common
    if rule is Rule.DOUBLE:
        return default_float
    if rule is Rule.REAL:
        integers = [each.dtype for each in types if not each.is_weak and each.dtype != BOOL] or [common]
        smallest = functools.reduce(promote, integers, F16)
        return default_float if smallest == F64 else smallest
    return I8 if rule in (Rule.NUMBER, Rule.SHIFT) and common == BOOL else common

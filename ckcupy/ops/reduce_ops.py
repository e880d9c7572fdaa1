"""Describes the reduction operators of kernels/reduce/ops.h, which pooling uses too."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ckcupy.runtime.dtypes import F16, F32, F64, I32, I64, U64, DType, is_float
from ckcupy.runtime.program import template
from ckcupy.runtime.tensors import Tensor

EXTREMES = "Min", "Max"
_STATE_TERMS = {  # if not 1
    **dict.fromkeys(["Variance", "MaskedVariance", "WelfordMean", "TwoNorm"], 4),
    **dict.fromkeys(["MaskedMean", "PowerNorm", "LogSumExp", "SumExp"], 2),
}
_STORED_NAMES = {"Sum": "total", "Min": "least", "Max": "largest"}  # in the keys of the tuning store
_COUNT_BITS = 32  # of a float's exponents, those that a sum of many terms may use up


class Operator(NamedTuple):
    """An operator of `ck.reduce` is a kernel's reduction operator, with a function before it and one after."""

    reduce_op: str  # as in kernels/reduce/ops.h, or one of EXTREMES
    term: Callable[[Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None
    is_real: bool = False  # whether integers give floats
    order: float | None = None  # if it is the root of a sum of powers

    @property
    def is_extreme(self) -> bool:
        return self.reduce_op in EXTREMES

    def result_type(self, element: DType) -> DType:
        """Returns the type that NumPy gives the result."""
        if is_float(element) or self.is_real:
            return element if is_float(element) else F64
        return element if self.is_extreme else U64 if element.kind == "u" else I64

    def term_type(self, term: DType, real: DType) -> DType:
        """Returns the accumulator's type, when floats accumulate in `real`. Integers stay exact if they can."""
        if is_float(term):
            return real_type(term, real)
        if self.is_extreme:
            return I32 if term.itemsize < I32.itemsize else term
        if self.reduce_op == "Variance" or (self.is_real and term.itemsize == I64.itemsize):
            return F64
        return U64 if term.kind == "u" else I64


OPERATORS = {
    "sum": Operator("Sum"),
    "prod": Operator("Product"),
    "min": Operator("Min"),
    "max": Operator("Max"),
    "absmax": Operator("Max", np.abs),
    "mean": Operator("Mean", is_real=True),
    "norm1": Operator("Sum", lambda x: np.abs(x * 1.0), is_real=True),
    "norm2": Operator("Sum", lambda x: np.square(x * 1.0), np.sqrt, is_real=True, order=2),
    "logsumexp": Operator("LogSumExp", lambda x: x * 1.0, is_real=True),
}


class ReduceOp(NamedTuple):
    """This names one of the kernel's reduction operators, with its template parameters."""

    name: str
    term: DType
    propagate_nan: bool = True
    has_index: bool = False
    fast_math: bool = False
    order: float | None = None  # of a PowerNorm

    @property
    def value(self) -> DType:
        return F64 if self.name.endswith("Mean") and not is_float(self.term) else self.term

    @property
    def stored_name(self) -> str:
        return _STORED_NAMES.get(self.name, self.name.lower())

    @property
    def header(self) -> str:
        return "reduce/norms.h" if self.name.endswith("Norm") else "reduce/ops.h"

    def definition(self, index_type: str) -> str:
        if self.name == "PowerNorm":
            return template(self.name, self.term, f"0x{struct.pack('>d', self.order).hex()}ull")
        if self.name in ("Mean", "LogSumExp", "SumExp"):
            return template(self.name, self.term, self.fast_math)
        if self.name not in EXTREMES:
            return template(self.name, self.term)
        order = template("MinMax", self.term, self.name == "Max", self.propagate_nan)
        return template("ArgMinMax", order, index_type) if self.has_index else order

    def state_bytes(self, index_type: str) -> int:
        if self.has_index:
            return 2 * max(self.term.itemsize, 4 if index_type == "u32" else 8)
        return self.term.itemsize * _STATE_TERMS.get(self.name, 1)

    def state_type(self, index_type: str = "u32") -> DType:
        """Returns an untyped dtype of a state's size, for arrays of states in the workspace."""
        return np.dtype(f"V{self.state_bytes(index_type)}")


class WholeReduction(NamedTuple):
    """A reduction of all of an operation's result to one element, which that operation computes as it stores."""

    reduce_op: ReduceOp
    divisor: float
    result: Tensor


def real_type(*involved: DType) -> DType:
    return F64 if F64 in involved else F32


def powers_stay_in_range(element: DType, order: float, real: DType) -> bool:
    """Tells whether that power of any elements of a type can be summed in `real`, with no overflow or underflow."""
    if is_float(element) and element != F16:
        return abs(order) <= 1
    widest_exponent = 24 if element == F16 else 8 * element.itemsize  # float16's is that of its least subnormal
    return abs(order) * widest_exponent <= np.finfo(real).maxexp - _COUNT_BITS

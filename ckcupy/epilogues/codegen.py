"""Gives a trace its types, and writes it as a C++ function object. Nothing that the user named reaches the C++.

Inside a formula a value is a bool, a 64-bit integer or a float. Floats are as wide as the sum, unless the formula asks
for float64 with `astype`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckcupy.epilogues.operations import OPERATIONS, Rule
from ckcupy.epilogues.tracer import Reference, Trace, TraceError
from ckcupy.runtime.dtypes import BOOL, F32, F64, I64, U64, DType, is_float
from ckcupy.runtime.program import cpp
from ckcupy.runtime.tensors import Scalar, Tensor

_WIDER = [BOOL, I64, U64, F32, F64]


@dataclass(frozen=True)
class TypedFormula:
    inputs: tuple[DType, ...]  # the types in which the sum and the operands enter
    result: DType  # of the value that it returns
    is_float: bool  # whether it was a float before it was fitted to the output
    cost: int  # roughly, in instructions for each element
    body: tuple[str, ...]

    def definition(self, name: str) -> str:
        parameters = ", ".join(f"{cpp(dtype)} x{index}" for index, dtype in enumerate(self.inputs))
        lines = "".join(f"    {line}\n" for line in self.body)
        return f"struct {name} {{\n  CK_DEVICE {cpp(self.result)} operator()({parameters}) const {{\n{lines}  }}\n}};"


def identity(dtype: DType) -> TypedFormula:
    """No formula: the value is converted as `astype` would, so integers wrap."""
    return TypedFormula((dtype,), dtype, is_float(dtype), 0, ("return x0;",))


def specialise(trace: Trace, first: DType, operands: Sequence[Tensor | Scalar], output: DType) -> TypedFormula:
    """Types a formula of a value of type `first`. For an integer `output` it rounds to nearest even, and saturates."""
    real = F64 if first.itemsize == 8 or output == F64 else F32
    writer = _Writer(real, quick=output.itemsize <= 2)
    return writer.write(trace, first, operands, output if output.kind in "iu" else None)


def specialise_term(trace: Trace, first: DType, operands: Sequence[Tensor | Scalar], real: DType) -> TypedFormula:
    """Types a formula whose value is not a result but goes on to be summed, with floats of type `real`."""
    return _Writer(real, quick=False).write(trace, first, operands, None)


class _Term(NamedTuple):
    code: str
    dtype: DType
    is_weak: bool = False  # a Python number, which takes its neighbour's signedness

    def to(self, dtype: DType) -> str:
        return self.code if dtype == self.dtype else f"convert<{cpp(dtype)}>({self.code})"


class _Writer:
    def __init__(self, real: DType, *, quick: bool) -> None:
        self._real = real
        self._quick = quick
        self._values: list[_Term] = []
        self.lines: list[str] = []
        self.cost = 0

    def write(
        self, trace: Trace, first: DType, operands: Sequence[Tensor | Scalar], bounds: DType | None
    ) -> TypedFormula:
        inputs = self.enter(first), *(self.enter(x.dtype, is_weak=isinstance(x, Scalar)) for x in operands)
        for operation, *arguments in trace.steps:
            self.step(operation, arguments)
        result = self.term(trace.result)
        dtype, code = (
            (result.dtype, result.code) if bounds is None else (bounds, f"saturate<{cpp(bounds)}>({result.code})")
        )
        return TypedFormula(inputs, dtype, is_float(result.dtype), self.cost, (*self.lines, f"return {code};"))

    def enter(self, dtype: DType, *, is_weak: bool = False) -> DType:
        self._values.append(_Term(f"x{len(self._values)}", self._widened(dtype), is_weak))
        return self._values[-1].dtype

    def term(self, reference: Reference) -> _Term:
        if isinstance(reference, int):
            return self._values[reference]
        if reference in ("True", "False"):
            return _Term(reference.lower(), BOOL)
        if reference.lstrip("-").isdigit() and -(2**63) <= (whole := int(reference)) < 2**64:
            dtype = I64 if whole < 2**63 else U64
            return _Term(f"{cpp(dtype)}({whole}{'ull' if abs(whole) >= 2**63 else ''})", dtype, is_weak=True)
        return _Term(f"{cpp(self._real)}({_float_literal(float(reference))})", self._real)

    def step(self, operation: str, arguments: Sequence[Any]) -> None:
        if operation == "astype":
            value, dtype = self.term(arguments[0]), arguments[1]
            wide = F64 if dtype == F64 else self._widened(dtype)
            self._define(wide, _Term(value.to(dtype), dtype).to(wide), 2)
        elif operation == "astype_of":
            value, like = map(self.term, arguments)
            self._define(like.dtype, value.to(like.dtype), 1)
        elif operation == "where":
            condition, *choices = map(self.term, arguments)
            dtype = _common_type(choices)
            self._define(dtype, f"{condition.to(BOOL)} ? {choices[0].to(dtype)} : {choices[1].to(dtype)}", 1)
        elif operation == "power" and arguments[1] in ("2", "3", "4", "2.0", "3.0", "4.0"):
            terms = [self.term(argument) for argument in arguments]
            dtype, factors = _common_type(terms), int(arguments[1][0])
            self._define(dtype, " * ".join([terms[0].to(dtype)] * factors), factors - 1)
        else:
            self._apply(operation, [self.term(argument) for argument in arguments])

    def _apply(self, name: str, terms: list[_Term]) -> None:
        operation = OPERATIONS[name]
        dtype = self._argument_type(name, _common_type(terms))
        code = "{0}" if operation.rule is Rule.ROUNDING and not is_float(dtype) else operation.code
        code = code.format(*(term.to(dtype) for term in terms), T=cpp(dtype), quick=cpp(self._quick))
        is_approximable = "{quick}" in operation.code
        cost = operation.cost * (2 if is_approximable and not self._quick else 1) * (3 if dtype == F64 else 1)
        self._define(BOOL if operation.is_test else dtype, code, cost, is_weak=all(term.is_weak for term in terms))

    def _argument_type(self, name: str, common: DType) -> DType:
        rule = OPERATIONS[name].rule
        if rule in (Rule.BITS, Rule.SHIFT) and is_float(common):
            raise TraceError(
                f"the formula applies {name} to a float; use it on integers, or on comparisons in brackets, "
                "as in (x > 0) & (x < 1)"
            )
        if rule is Rule.TRUTH:
            return BOOL
        if rule is Rule.REAL and not is_float(common):
            return self._real
        return I64 if rule in (Rule.NUMBER, Rule.SHIFT) and common == BOOL else common

    def _define(self, dtype: DType, code: str, cost: int, *, is_weak: bool = False) -> None:
        self._values.append(_Term(f"x{len(self._values)}", dtype, is_weak))
        self.lines.append(f"const {cpp(dtype)} {self._values[-1].code} = {code};")
        self.cost += cost

    def _widened(self, dtype: DType) -> DType:
        return self._real if is_float(dtype) else dtype if dtype in (BOOL, U64) else I64


def _common_type(terms: Sequence[_Term]) -> DType:
    widest = max((term.dtype for term in terms), key=_WIDER.index)
    mixes_signs = widest == U64 and any(term.dtype == I64 and not term.is_weak for term in terms)
    return F64 if mixes_signs else widest


def _float_literal(number: float) -> str:
    if math.isnan(number):
        return "math::not_a_number()"
    return repr(number).replace("inf", "math::infinity()")

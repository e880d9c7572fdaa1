"""Writes a trace as a C++ function object. Nothing that the user named reaches the C++.

The trace has NumPy's type for each value, and the C++ computes in a type that is at least as wide: integers in 64
bits, so that they stay exact, and floats in `real` or in float64.
"""

import functools
from typing import NamedTuple

from ckcupy.formula.fingerprint import fingerprint
from ckcupy.formula.operations import COMPARISONS, OPERATIONS, SMALL_POWERS
from ckcupy.formula.promotion import WEAK_TYPES, ValueType
from ckcupy.formula.trace import Constant, Reference, Step, Trace
from ckcupy.runtime.dtypes import BOOL, F32, F64, I64, U64, DType, is_float
from ckcupy.runtime.program import cpp, float_literal
from ckcupy.runtime.records import record

FORMULAS_KEPT = 256


@record
class TypedFormula:
    inputs: tuple[DType, ...]  # the types in which the accumulator and the operands enter
    result: DType  # of the value that it returns
    is_float: bool  # whether it was a float before it was fitted to the output
    cost: int  # roughly, in instructions for each element
    body: tuple[str, ...]
    fingerprint: tuple[str, ...] = ("return x0;",)  # by which the tuning store knows it

    def definition(self, name: str) -> str:
        parameters = ", ".join(f"{cpp(dtype)} x{index}" for index, dtype in enumerate(self.inputs))
        lines = "".join(f"    {line}\n" for line in self.body)
        return f"struct {name} {{\n  CK_DEVICE {cpp(self.result)} operator()({parameters}) const {{\n{lines}  }}\n}};"


@functools.cache
def identity(dtype: DType) -> TypedFormula:
    """Returns the formula that changes nothing. Its value is then converted as `astype` would, so integers wrap."""
    return TypedFormula((dtype,), dtype, is_float(dtype), 0, ("return x0;",))


@functools.lru_cache(FORMULAS_KEPT)
def specialise(trace: Trace, first: DType, real: DType, output: DType | None = None) -> TypedFormula:
    """Returns a trace's C++.

    Args:
        first: The type in which the kernel holds the value of the first parameter.
        real: The narrowest type in which floats are computed.
        output: The type of the array that the value is stored in, unless it goes on to be reduced. For an integer
            type the value is rounded to nearest even, and saturated.
    """
    return Writer(real, quick=output is not None and output.itemsize <= 2).write(trace, first, output)


def _as_used(trace: Trace, index: int) -> ValueType:
    """Returns an operand's type. A Python float enters as float32 if it only meets narrower arrays."""
    own = trace.inputs[index]
    if own != WEAK_TYPES[float] or trace.result == index:
        return own
    uses = [step for step in trace.steps if index in step.arguments]
    is_narrowed = all(
        step.dtype != F64 and step.operation in OPERATIONS and not OPERATIONS[step.operation].is_test for step in uses
    )
    return ValueType(F32, is_weak=True) if is_narrowed else own


class Term(NamedTuple):
    """A C++ expression, and its C++ type."""

    code: str
    dtype: DType
    is_scalar: bool = False  # whether it is made of Python scalars alone, and so is the same for every element

    def to(self, dtype: DType) -> "Term":
        return self if dtype == self.dtype else Term(f"convert<{cpp(dtype)}>({self.code})", dtype, self.is_scalar)


class Writer:
    """Writes one formula. If `quick`, its value is too narrow to show the error of an approximate function."""

    def __init__(self, real: DType, *, quick: bool) -> None:
        self._real, self._quick = real, quick
        self._values: list[Term] = []
        self.lines: list[str] = []  # one for each step
        self._cost = 0

    def write(self, trace: Trace, first: DType, output: DType | None = None) -> TypedFormula:
        inputs, value = self.write_steps(trace), self.term(trace.result)
        result, code = value.dtype, value.code
        if output is not None and output.kind in "iu":
            result, code = output, f"saturate<{cpp(output)}>({code})"
        body, known_as = (*self.lines, f"return {code};"), fingerprint(trace, first, self._real, output)
        return TypedFormula(inputs, result, is_float(value.dtype), self._cost, body, known_as)

    def write_steps(self, trace: Trace) -> tuple[DType, ...]:
        """Writes a line for each step, and returns the types in which the inputs enter."""
        inputs = tuple(self.enter(_as_used(trace, index)) for index in range(len(trace.inputs)))
        for step in trace.steps:
            self.step(step)
        return inputs

    def enter(self, value: ValueType) -> DType:
        is_scalar = value.is_weak and not value.is_index
        self._values.append(Term(f"x{len(self._values)}", self._widened(value.dtype), is_scalar))
        return self._values[-1].dtype

    def term(self, reference: Reference) -> Term:
        if isinstance(reference, int):
            return self._values[reference]
        dtype = self._widened(reference.type.dtype)
        return Term(f"{cpp(dtype)}({_literal(reference)})", dtype, reference.type.is_weak)

    def step(self, step: Step) -> None:
        terms = list(map(self.term, step.arguments))
        if step.is_weak and step.dtype == F64 and not all(term.is_scalar for term in terms):
            step = step._replace(dtype=self._real)  # an index forces no float64 on a Python float
        dtype = self._widened(step.dtype)
        if step.operation in ("astype", "astype_of"):
            terms, cost = terms[:1], 2 if step.operation == "astype" else 1
            value = terms[0].to(step.dtype).to(dtype)
        elif step.operation == "where":
            condition, chosen, other = (x.to(to).code for x, to in zip(terms, (BOOL, dtype, dtype), strict=True))
            value, cost = Term(f"{condition} ? {chosen} : {other}", dtype), 1
        elif step.operation == "gather":
            value, cost = Term(f"gather<{cpp(step.dtype)}>({terms[0].code}, {terms[1].code})", step.dtype).to(dtype), 4
        elif step.operation == "power" and (factors := SMALL_POWERS.get(getattr(step.arguments[1], "text", ""))):
            value, cost = Term(" * ".join([terms[0].to(dtype).code] * factors), dtype), factors - 1
        else:
            value, cost = self._operation(step, terms)
        is_scalar = all(term.is_scalar for term in terms)
        self._values.append(Term(f"x{len(self._values)}", value.dtype, step.is_weak and is_scalar))
        self.lines.append(f"const {cpp(value.dtype)} {self._values[-1].code} = {value.code};")
        self._cost += 0 if is_scalar else cost  # the compiler takes it out of the loop over elements

    def _operation(self, step: Step, terms: list[Term]) -> tuple[Term, int]:
        dtype = self._widened(step.dtype)
        is_16_bit_tanh = step.operation == "tanh" and self._quick and step.dtype.itemsize == 2 and dtype == F32
        operation = OPERATIONS["tanh_16_bit" if is_16_bit_tanh else step.operation]
        code, held = operation.code, [term.dtype for term in terms]
        if operation.integer_code and not is_float(held[0]):
            code, dtype = operation.integer_code, dtype if not is_float(dtype) else held[0]
        elif step.operation in COMPARISONS and set(held) == {I64, U64}:
            return _compare_across_signs(code, terms), 2
        elif step.operation in COMPARISONS and is_float(step.dtype):
            terms = [term.to(step.dtype) if term.is_scalar else term for term in terms]  # or `x == 0.1` is never true
        elif is_float(dtype) and all(term.is_scalar for term in terms):
            dtype = F64
        code = code.format(*(term.to(dtype).code for term in terms), T=cpp(dtype), quick=cpp(self._quick))
        value = Term(code, BOOL if operation.is_test else dtype)
        if step.operation == "invert":
            value = value.to(step.dtype).to(dtype)
        is_accurate_form = "{quick}" in operation.code and not self._quick
        return value, operation.cost * (2 if is_accurate_form else 1) * (3 if dtype == F64 else 1)

    def _widened(self, dtype: DType) -> DType:
        if is_float(dtype):
            return F64 if dtype == F64 else self._real
        return dtype if dtype in (BOOL, U64) else I64


def _compare_across_signs(code: str, terms: list[Term]) -> Term:
    """Compares an int64 with a uint64 exactly: a negative number is less than all of the other type."""
    signed = next(term for term in terms if term.dtype == I64)
    if_negative = code.format(*(-1 if term is signed else 0 for term in terms))
    return Term(f"{signed.code} < 0 ? {if_negative} : {code.format(*(term.to(U64).code for term in terms))}", BOOL)


def _literal(constant: Constant) -> str:
    if is_float(constant.type.dtype):
        return float_literal(float(constant.text))
    if constant.type.dtype == BOOL:
        return constant.text.lower()
    return f"{constant.text}ull" if abs(int(constant.text)) >= 2**63 else constant.text

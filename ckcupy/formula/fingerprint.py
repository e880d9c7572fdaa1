"""The text by which the tuning store knows a formula. Users' stores depend on every character, so it must not change.

It reads like C++ in which all floats have one type, because format 1 of the store began as a digest of generated code.
It is never compiled. tests/tuning/format_1 guards it.
"""

from typing import NamedTuple

from ckcupy.formula.operations import OPERATIONS, SMALL_POWERS, Rule
from ckcupy.formula.trace import Reference, Step, Trace
from ckcupy.runtime.dtypes import BOOL, F32, F64, I64, U64, DType, is_float
from ckcupy.runtime.program import cpp, float_literal

_NARROWEST_FIRST = [BOOL, I64, U64, F32, F64]
_ROUNDINGS = "floor", "ceil", "trunc", "rint"


class _Value(NamedTuple):
    text: str
    dtype: DType
    is_scalar: bool = False

    def to(self, dtype: DType) -> str:
        return self.text if dtype == self.dtype else f"convert<{cpp(dtype)}>({self.text})"


def fingerprint(trace: Trace, first: DType, real: DType, output: DType | None) -> tuple[str, ...]:
    """Returns the lines of a formula's fingerprint. The arguments are those of `specialise`."""

    def widened(dtype: DType) -> DType:
        return real if is_float(dtype) else dtype if dtype in (BOOL, U64) else I64

    def look_up(reference: Reference) -> _Value:
        return values[reference] if isinstance(reference, int) else _constant(reference.text, real)

    def describe(step: Step) -> _Value:
        arguments = list(map(look_up, step.arguments))
        if step.operation == "astype":
            wide = F64 if step.dtype == F64 else widened(step.dtype)
            return _Value(_Value(arguments[0].to(step.dtype), step.dtype).to(wide), wide)
        if step.operation == "astype_of":
            return _Value(arguments[0].to(arguments[1].dtype), arguments[1].dtype)
        if step.operation == "where":
            dtype = _common_type(arguments[1:])
            return _Value(f"{arguments[0].to(BOOL)} ? {arguments[1].to(dtype)} : {arguments[2].to(dtype)}", dtype)
        if step.operation == "power" and (factors := SMALL_POWERS.get(getattr(step.arguments[1], "text", ""))):
            dtype = _common_type(arguments)
            return _Value(" * ".join([arguments[0].to(dtype)] * factors), dtype)
        return _operation(step.operation, arguments, real, quick=output is not None and output.itemsize <= 2)

    values = [_Value("x0", widened(first))]
    values += [_Value(f"x{number}", widened(x.dtype), x.is_weak) for number, x in enumerate(trace.inputs[1:], 1)]
    lines = []
    for step in trace.steps:
        value = describe(step)
        values.append(value._replace(text=f"x{len(values)}"))
        lines.append(f"const {cpp(value.dtype)} {values[-1].text} = {value.text};")
    result = look_up(trace.result).text
    if output is not None and output.kind in "iu":
        result = f"saturate<{cpp(output)}>({result})"
    return *lines, f"return {result};"


def _constant(text: str, real: DType) -> _Value:
    if text in ("True", "False"):
        return _Value(text.lower(), BOOL)
    if text.lstrip("-").isdigit() and -(2**63) <= (whole := int(text)) < 2**64:
        dtype = I64 if whole < 2**63 else U64
        return _Value(f"{cpp(dtype)}({whole}{'ull' if abs(whole) >= 2**63 else ''})", dtype, is_scalar=True)
    return _Value(f"{cpp(real)}({float_literal(float(text))})", real)


def _operation(name: str, arguments: list[_Value], real: DType, *, quick: bool) -> _Value:
    (rule, code, _, is_test, _), dtype = OPERATIONS[name], _common_type(arguments)
    if name in _ROUNDINGS:
        code = code if is_float(dtype) else "{0}"
    elif rule is Rule.TRUTH:
        dtype = BOOL
    elif (rule in (Rule.REAL, Rule.DOUBLE) or name == "reciprocal") and not is_float(dtype):
        dtype = real
    elif rule in (Rule.NUMBER, Rule.SHIFT) and dtype == BOOL:
        dtype = I64
    text = code.format(*(x.to(dtype) for x in arguments), T=cpp(dtype), quick=cpp(quick))
    return _Value(text, BOOL if is_test else dtype, all(x.is_scalar for x in arguments))


def _common_type(values: list[_Value]) -> DType:
    widest = max((x.dtype for x in values), key=_NARROWEST_FIRST.index)
    return F64 if widest == U64 and any(x.dtype == I64 and not x.is_scalar for x in values) else widest

"""What a formula can do: each operation under NumPy's name for it, with its C++ and its typing rule."""

from enum import Enum, auto
from typing import NamedTuple


class TraceError(TypeError):
    """A formula did something that cannot be turned into a kernel."""


class Rule(Enum):
    """The type that an operation's arguments are converted to. Their common type is where each rule starts."""

    ANY = auto()  # even bool
    NUMBER = auto()  # bool becomes an integer
    REAL = auto()  # bool and integers become the smallest float that holds them
    DOUBLE = auto()  # bool and integers become float64
    BITS = auto()  # floats are refused
    SHIFT = auto()  # floats are refused, and bool becomes an integer
    TRUTH = auto()  # everything becomes bool


class Operation(NamedTuple):
    rule: Rule
    code: str  # {0} and {1} are the arguments; {T} is their type; {quick} allows an approximation
    cost: int = 1  # roughly, in instructions
    is_test: bool = False  # the result is bool, not of the arguments' type
    integer_code: str = ""  # if integers need other code than floats


def _library(names: str, arguments: str, cost: int) -> dict[str, Operation]:
    return {
        name: Operation(Rule.REAL, f"math::{name.replace('arc', 'a')}({arguments})", cost) for name in names.split()
    }


_GATES = "sigmoid", "silu", "fast_gelu"
COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}

# An operation's `code` is part of the fingerprints by which the tuning store knows formulas.
OPERATIONS: dict[str, Operation] = {
    "add": Operation(Rule.ANY, "{0} + {1}"),
    "subtract": Operation(Rule.NUMBER, "{0} - {1}"),
    "multiply": Operation(Rule.ANY, "{0} * {1}"),
    "divide": Operation(Rule.DOUBLE, "{0} / {1}", 12),
    "reciprocal": Operation(Rule.NUMBER, "1 / {0}", 10, integer_code="math::absolute({0}) == 1 ? {0} : 0"),
    "floor_divide": Operation(Rule.NUMBER, "math::floor_divide({0}, {1})", 100),
    "remainder": Operation(Rule.NUMBER, "math::floored_remainder({0}, {1})", 80),
    "fmod": Operation(Rule.NUMBER, "math::truncated_remainder({0}, {1})", 80),
    "power": Operation(Rule.NUMBER, "math::power({0}, {1})", 80),
    "negative": Operation(Rule.NUMBER, "-{0}"),
    "positive": Operation(Rule.NUMBER, "{0}", 0),
    "square": Operation(Rule.NUMBER, "{0} * {0}"),
    "absolute": Operation(Rule.ANY, "math::absolute({0})"),
    "sign": Operation(Rule.NUMBER, "math::sign({0})", 4),
    "maximum": Operation(Rule.ANY, "math::maximum({0}, {1})", 2),
    "minimum": Operation(Rule.ANY, "math::minimum({0}, {1})", 2),
    "fmax": Operation(Rule.ANY, "{0} > {1} || {1} != {1} ? {0} : {1}", 2),
    "fmin": Operation(Rule.ANY, "{0} < {1} || {1} != {1} ? {0} : {1}", 2),
    "heaviside": Operation(Rule.REAL, "{0} == 0 ? {1} : {0} != {0} ? {0} : {T}({0} > 0)", 4),
    **{name: Operation(Rule.ANY, f"math::{name}({{0}})", integer_code="{0}") for name in ("floor", "ceil", "trunc")},
    "rint": Operation(Rule.REAL, "math::rint({0})", integer_code="{0}"),
    **_library("fabs", "{0}", 1),
    **_library("copysign", "{0}, {1}", 1),
    **_library("exp exp2 sqrt", "{0}", 10),
    **_library("expm1 log log2 log10 log1p tanh cbrt erf", "{0}", 25),
    **_library("erfc arcsin arccos arctan sinh cosh arcsinh arccosh arctanh", "{0}", 45),
    **_library("sin cos tan", "{0}", 100),
    **_library("arctan2 hypot logaddexp", "{0}, {1}", 50),
    **{name: Operation(Rule.ANY, f"{{0}} {sign} {{1}}", is_test=True) for name, sign in COMPARISONS.items()},
    "isnan": Operation(Rule.REAL, "{0} != {0}", is_test=True),
    "isinf": Operation(Rule.REAL, "math::fabs({0}) == math::infinity()", is_test=True),
    "isfinite": Operation(Rule.REAL, "math::fabs({0}) < math::infinity()", is_test=True),
    "signbit": Operation(Rule.REAL, "math::copysign({T}(1), {0}) < 0", is_test=True),
    "logical_and": Operation(Rule.TRUTH, "{0} && {1}"),
    "logical_or": Operation(Rule.TRUTH, "{0} || {1}"),
    "logical_xor": Operation(Rule.TRUTH, "{0} != {1}"),
    "logical_not": Operation(Rule.TRUTH, "!{0}"),
    "bitwise_and": Operation(Rule.BITS, "{0} & {1}"),
    "bitwise_or": Operation(Rule.BITS, "{0} | {1}"),
    "bitwise_xor": Operation(Rule.BITS, "{0} ^ {1}"),
    "invert": Operation(Rule.BITS, "{0} ^ {T}(-1)"),
    "left_shift": Operation(Rule.SHIFT, "math::shift_left({0}, {1})", 3),
    "right_shift": Operation(Rule.SHIFT, "math::shift_right({0}, {1})", 3),
    "gcd": Operation(Rule.SHIFT, "math::gcd({0}, {1})", 400),
    "count_bits": Operation(Rule.SHIFT, "math::count_bits({0})", 40),
    "i0": Operation(Rule.DOUBLE, "math::i0({0})", 300),
    **{name: Operation(Rule.DOUBLE, f"math::{name}<{{quick}}>({{0}})", 8) for name in _GATES},
    "gelu": Operation(Rule.DOUBLE, "math::gelu({0})", 50),
    "tanh_16_bit": Operation(Rule.REAL, "math::tanh_16_bit({0})", 7),  # where NumPy would round to 16 bits
    "fast_exp": Operation(Rule.REAL, "fast_exp({0})", 2),  # for `ck.fuse`, where NumPy would round to 16 bits
    "divide_by_shared": Operation(Rule.DOUBLE, "math::divide_by_shared({0}, {1})", 5),  # for `ck.fuse`, in float16
    "divide_by_any_shared": Operation(Rule.DOUBLE, "math::divide_by_any_shared({0}, {1})", 6),  # the same in bfloat16
    "reciprocal_sqrt": Operation(Rule.REAL, "math::reciprocal_sqrt({0})", 5),  # for `ck.fuse`
    "sqrt_of_normal": Operation(Rule.REAL, "sqrt_of_normal({0})", 5),  # for `ck.cdist`, in float32
    "wrap_index": Operation(Rule.NUMBER, "wrap_index({0}, {1})", 3),  # for `ck.fuse`, from kernels/core/gather.h
}

# The constant exponents that become so many factors of a product.
SMALL_POWERS = {spelling: factors for factors in (2, 3, 4) for spelling in (f"{factors}", f"{factors}.0")}

# Other names for the same, from CuPy, SciPy and older NumPy.
ALIASES = {
    "true_divide": "divide",
    "mod": "remainder",
    "bitwise_not": "invert",
    "expit": "sigmoid",
    "conjugate": "positive",
}

"""Guards a formula's trace, so that a warm call need not run the formula again.

A guard is a hashable copy of all that a function can read: its code, its defaults, and the present values of the
globals and closure variables that its bytecode names. Functions among those values are guarded in turn. Two functions
with equal guards give equal traces. A function that can reach anything else, such as a clock or an arbitrary object,
has no guard, and is traced at every call.
"""

import dis
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ckcupy.formula.binding import BuiltIn, Formula
from ckcupy.formula.composites import COMPOSITES
from ckcupy.formula.operations import ALIASES, OPERATIONS

MAX_DEPTH = 12  # of calls and containers, which also ends any cycle
MAX_ITEMS = 64  # in a container; tracing is cheaper than copying a larger one

_ATOMS = frozenset({type(None), bool, int, str, bytes, range})
_PURE_BUILTINS = (
    *(abs, all, any, bool, callable, dict, divmod, enumerate, float, int, isinstance, len, list, map, max, min, pow),
    *(range, reversed, round, sorted, str, sum, tuple, zip, functools.reduce, TypeError, ValueError),
)
_PURE = {id(x) for x in (*_PURE_BUILTINS, np.dtype, np.finfo, np.iinfo, np.issubdtype, ml_dtypes.finfo)}
_TRACEABLE = {*OPERATIONS, *COMPOSITES, *ALIASES}
_ARRAY_FUNCTION = type(np.where)
_UNGUARDABLE_OPCODES = "IMPORT_", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_BUILD_CLASS"


class NoGuardError(Exception):
    """A value may change, or may act, in a way that no guard would show."""


class _Read(NamedTuple):
    """One value that a function names, such as `np.tanh` or `settings.slope`."""

    name: str
    cell: int | None  # its place in the closure, unless it is a global
    follow: Callable[[Any], Any] | None  # gets the attributes that follow the name


def guard(value: Any, depth: int = 0) -> Any:
    """Returns the guard of a function, or of a value that one reads. It raises `NoGuardError` if there is none."""
    kind = type(value)
    if kind in _ATOMS:
        return kind, value
    if issubclass(kind, BuiltIn):
        return value
    if kind is float:
        return kind, value.hex()  # which tells -0.0 from 0.0, and makes NaN equal to itself
    if kind is np.ufunc and value.ntypes > 1:  # np.frompyfunc wraps any function in a ufunc with one loop
        return value
    if kind is _ARRAY_FUNCTION and value.__name__ in _TRACEABLE:
        return value
    if depth == MAX_DEPTH:
        raise NoGuardError
    if kind is Formula:
        return kind, guard(value.__wrapped__, depth + 1)
    if kind is FunctionType:
        return value if _is_library_function(value) else _function_guard(value, depth + 1)
    if kind in (tuple, list, dict) and len(value) <= MAX_ITEMS:
        return kind, *[guard(x, depth + 1) for x in (value.items() if kind is dict else value)]
    if kind is functools.partial:
        return kind, guard((value.func, value.args, value.keywords, vars(value)), depth + 1)
    if isinstance(value, np.number | np.bool_ | ml_dtypes.bfloat16):
        return kind, value.tobytes()
    if _is_constant(value):
        return kind, value
    raise NoGuardError


def _is_constant(value: Any) -> bool:
    """Tells whether an object never changes, and if it can be called, depends on its arguments alone."""
    kind = type(value)
    return (
        id(value) in _PURE
        or isinstance(value, np.dtype)
        or (kind is BuiltinFunctionType and value.__self__ is math)
        or (kind is type and issubclass(value, np.generic) and value.__module__ in ("numpy", "ml_dtypes"))
        or (kind.__name__ == "ufunc" and kind.__module__.startswith("cupy."))
    )


def _is_library_function(function: FunctionType) -> bool:
    """Tells whether it is one of the package's activations, or a function of CuPy's that the tracer knows."""
    module: str = function.__globals__.get("__name__") or ""
    return module == "ckcupy.epilogues.activations" or (module.startswith("cupy.") and function.__name__ in _TRACEABLE)


def _function_guard(function: Any, depth: int) -> Hashable:
    code, names = function.__code__, function.__globals__
    found: list[Hashable] = [code]
    for name, cell, follow in _reads(code):
        try:
            if cell is not None:
                value = function.__closure__[cell].cell_contents
            else:
                value = names[name] if name in names else function.__builtins__[name]
            value = follow(value) if follow else value
        except Exception:  # the function may never reach this read; if it does, tracing will report it
            raise NoGuardError from None
        found.append(guard(value, depth))
    if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
        found.append(guard((function.__defaults__, function.__kwdefaults__, function.__dict__), depth))
    return tuple(found)


def _reads(code: CodeType) -> list[_Read]:
    if (reads := _reads_if_guardable(code)) is None:
        raise NoGuardError
    return reads


@functools.lru_cache(1024)
def _reads_if_guardable(code: CodeType) -> list[_Read] | None:
    try:
        paths = dict.fromkeys(_paths(code, code.co_freevars))
    except NoGuardError:
        return None
    return [
        _Read(name, cell, operator.attrgetter(".".join(attributes)) if attributes else None)
        for name, cell, *attributes in paths
    ]


def _paths(code: CodeType, closure: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    """Yields each global or closure variable that the code loads: its name, its cell, and the attributes after it."""
    path: tuple[Any, ...] = ()
    for instruction in dis.get_instructions(code):
        opcode, name = instruction.opname, instruction.argval
        is_attribute, is_in_closure = opcode in ("LOAD_ATTR", "LOAD_METHOD"), "_DEREF" in opcode and name in closure
        is_written = is_in_closure and opcode != "LOAD_DEREF"
        if opcode.startswith(_UNGUARDABLE_OPCODES) or is_written or (is_attribute and name.startswith("__")):
            raise NoGuardError
        if is_attribute and path:
            path += (name,)
        elif opcode != "EXTENDED_ARG":
            yield from [path] if path else []
            path = (name, closure.index(name)) if is_in_closure else (name, None) if opcode == "LOAD_GLOBAL" else ()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):  # a nested function, or a comprehension
            yield from _paths(constant, closure)

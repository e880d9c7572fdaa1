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
from dataclasses import dataclass
from inspect import isdatadescriptor
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ckcupy.formula.binding import BuiltIn, Formula
from ckcupy.formula.composites import COMPOSITES
from ckcupy.formula.index import Index, index
from ckcupy.formula.operations import ALIASES, OPERATIONS

MAX_DEPTH = 12  # of calls and containers, which also ends any cycle
MAX_ITEMS = 64  # in a container; tracing is cheaper than copying a larger one

_ATOMS = frozenset({type(None), bool, int, str, bytes, range, type(...), Index})
_PURE_BUILTINS = (
    *(abs, all, any, bool, callable, dict, divmod, enumerate, float, int, isinstance, len, list, map, max, min, pow),
    *(complex, range, reversed, round, slice, sorted, str, sum, tuple, zip, functools.reduce),
    *(AssertionError, TypeError, ValueError),
)
_PURE = {id(x) for x in (*_PURE_BUILTINS, np.dtype, np.finfo, np.iinfo, np.issubdtype, ml_dtypes.finfo, index)}
_PURE |= {id(np.errstate), id(np.broadcast_shapes)}
_ARRAY_FUNCTION = type(np.where)
_CREATION = {
    *("arange", "array", "asarray", "diag_indices", "empty", "eye", "full", "identity", "indices", "linspace"),
    *("ones", "tri", "zeros"),
}
_PURE |= {id(getattr(np, name)) for name in _CREATION}
_PURE_IN_CUPY = {*OPERATIONS, *COMPOSITES, *ALIASES, *_CREATION, "norm"}
_PURE_IN_CUPY |= {name for name, value in vars(np).items() if type(value) is _ARRAY_FUNCTION}
_UNCHANGING_CLASSES = "builtins", "collections", "types", "ckcupy.formula.binding"  # by their modules
_BOOKKEEPING = {  # what Python, dataclasses and named tuples put in a class, and what only makes an object
    *("__module__", "__doc__", "__slots__", "__annotations__", "__firstlineno__", "__static_attributes__"),
    *("__init__", "__post_init__", "__new__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__"),
    *("__dataclass_fields__", "__dataclass_params__", "__match_args__", "__replace__", "__orig_bases__"),
    *("_fields", "_field_defaults", "_make", "_replace", "_asdict", "__getnewargs__", "__slotnames__", "_abc_impl"),
}
_LIBRARIES = "cupy.", "ckcupy."
_UNGUARDABLE_OPCODES = "IMPORT_", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_BUILD_CLASS"


class NoGuardError(Exception):
    """A value may change, or may act, in a way that no guard would show."""


class Decorator:
    """The base of callables that give what their `__wrapped__` gives, and whose guard is therefore that function's."""

    __wrapped__: Callable[..., Any]


class _Read(NamedTuple):
    """One value that a function names, such as `np.tanh` or `settings.slope`."""

    name: str
    cell: int | None  # its place in the closure, unless it is a global
    follow: Callable[[Any], Any] | None  # gets the attributes that follow the name


@dataclass(eq=False, slots=True)
class _Reads:
    """All that one code object names. Equal code objects share one of these, for as long as it is cached."""

    values: list[_Read]


def guard(value: Any, depth: int = 0) -> Any:
    """Returns the guard of a function, or of a value that one reads. It raises `NoGuardError` if there is none."""
    kind = type(value)
    if kind is FunctionType and depth < MAX_DEPTH and id(value) not in _PURE:
        return _function_guard(value, depth + 1)
    if kind in _ATOMS:
        return kind, value
    if kind is _ARRAY_FUNCTION or id(value) in _PURE or issubclass(kind, BuiltIn):
        return value
    if kind is float:
        return kind, value.hex()  # which tells -0.0 from 0.0, and makes NaN equal to itself
    if kind is np.ufunc and value.ntypes > 1:  # np.frompyfunc wraps any function in a ufunc with one loop
        return value
    if kind is BuiltinFunctionType and type(value.__self__) is np.ufunc:  # such as np.add.reduce
        return guard(value.__self__), value.__name__
    if depth == MAX_DEPTH:
        raise NoGuardError
    if kind is Formula or issubclass(kind, Decorator):
        return kind, guard(value.__wrapped__, depth + 1)
    if kind in (tuple, list, dict) and len(value) <= MAX_ITEMS:
        return kind, *[guard(x, depth + 1) for x in (value.items() if kind is dict else value)]
    if kind is functools.partial:
        return kind, guard((value.func, value.args, value.keywords, vars(value)), depth + 1)
    if kind is type and value.__bases__ == (tuple,) and hasattr(value, "_fields"):
        return value, class_guard(value, depth)
    if kind is complex:
        return kind, repr(value)
    if kind is slice:
        return kind, guard((value.start, value.stop, value.step), depth + 1)
    if issubclass(kind, np.number | np.bool_ | ml_dtypes.bfloat16):
        return kind, value.tobytes()
    if _is_constant(value):
        return kind, value
    raise NoGuardError


def class_guard(kind: type, depth: int = 0) -> Hashable:
    """Returns the guards of the methods and attributes that an object gets from its class."""
    own = (vars(base) for base in kind.__mro__ if base.__module__ not in _UNCHANGING_CLASSES)
    members = (x for each in own for name, x in each.items() if name not in _BOOKKEEPING and not isdatadescriptor(x))
    getters = (x.fget for base in kind.__mro__ for x in vars(base).values() if isinstance(x, property))
    return tuple(guard(getattr(x, "__func__", x), depth + 1) for x in (*members, *getters))


def _is_constant(value: Any) -> bool:
    """Tells whether an object never changes, and if it can be called, depends on its arguments alone."""
    kind = type(value)
    return (
        isinstance(value, np.dtype)
        or (kind is BuiltinFunctionType and value.__self__ is math)
        or (kind is type and issubclass(value, np.generic) and value.__module__ in ("numpy", "ml_dtypes"))
        or (kind.__name__ == "ufunc" and kind.__module__.startswith("cupy."))
    )


def _is_library_function(function: FunctionType, module: str) -> bool:
    """Tells whether it is one of the package's functions or activations, or one of CuPy's that keeps no state."""
    if module.startswith("cupy."):
        return function.__name__ in _PURE_IN_CUPY and not module.startswith(("cupy.random", "cupy._io"))
    return module == "ckcupy.epilogues.activations" or (module.startswith("ckcupy.") and hasattr(function, "make_call"))


def _function_guard(function: Any, depth: int) -> Hashable:
    code, names = function.__code__, function.__globals__
    if (module := names.get("__name__") or "").startswith(_LIBRARIES) and _is_library_function(function, module):
        return function  # type: ignore[no-any-return]
    if (reads := _reads(code)) is None:
        raise NoGuardError
    found: list[Hashable] = [reads]  # which stands for the code, and is quicker to hash
    for name, cell, follow in reads.values:
        try:
            if cell is not None:
                value = function.__closure__[cell].cell_contents
            else:
                value = names[name] if name in names else function.__builtins__[name]
            value = follow(value) if follow else value
        except Exception:  # the function may never reach this read; if it does, tracing will report it
            raise NoGuardError from None
        found.append(value if type(value) is _ARRAY_FUNCTION else guard(value, depth))
    if function.__defaults__ or function.__kwdefaults__ or function.__dict__:
        found.append(guard((function.__defaults__, function.__kwdefaults__, function.__dict__), depth))
    return tuple(found)


@functools.lru_cache(1024)
def _reads(code: CodeType) -> _Reads | None:
    """Returns what the code names, or None if it cannot be guarded."""
    try:
        paths = dict.fromkeys(_paths(code, code.co_freevars))
    except NoGuardError:
        return None
    return _Reads(
        [
            _Read(name, cell, operator.attrgetter(".".join(attributes)) if attributes else None)
            for name, cell, *attributes in paths
        ]
    )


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

"""A user's function as a formula, and a formula with its operands bound, ready to be passed as `epilogue=`."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ckcupy.formula.index import Index
from ckcupy.formula.operations import TraceError
from ckcupy.formula.promotion import ValueType, type_of
from ckcupy.formula.trace import Trace
from ckcupy.formula.tracer import trace
from ckcupy.runtime.dtypes import CPP_NAMES, DType
from ckcupy.runtime.host import is_cupy_array
from ckcupy.runtime.pytorch import is_gpu_tensor

MAX_OPERANDS = 16
_COMPILED_IN = str, np.dtype  # beside None and functions

# The types of operands that are bound as they are. Those of GPU arrays join when they are first seen.
_plain_types: set[type] = {float, bool, Index}


class StaticOperand(NamedTuple):
    """An argument that is compiled in."""

    place: int
    name: str
    value: Any


class Formula:
    """What `@ck.epilogue` makes. Call it with the operands; `__wrapped__` is the function itself."""

    __wrapped__: Callable[..., Any]
    __name__: str

    def __init__(self, function: Callable[..., Any], *, is_decorated: bool = True) -> None:
        if not callable(function):
            raise TypeError(
                f"the formula is {function!r}; pass a function, or a formula with its operands, "
                "such as ck.epilogues.bias(b)"
            )
        self.__name__ = "formula"
        functools.update_wrapper(self, function, updated=())
        self._is_decorated = is_decorated
        self._names: dict[tuple[int, tuple[str, ...]], tuple[str, ...]] = {}

    def __call__(self, *operands: Any, **named: Any) -> "BoundFormula":
        form = len(operands), tuple(named) if named else ()
        names = self._names.get(form) or self._names.setdefault(form, self._name_operands(*form))
        values = (*operands, *named.values()) if named else operands
        if len(values) <= MAX_OPERANDS and _plain_types.issuperset(map(type, values)):
            return _new_bound_formula((self, names, values, form[1], ()))
        _plain_types.update(type(x) for x in values if is_cupy_array(x) or is_gpu_tensor(x))
        constants: tuple[StaticOperand, ...] = ()
        if any(map(_is_constant, values)):
            constants = tuple(
                StaticOperand(place, names[place], x) for place, x in enumerate(values) if _is_constant(x)
            )
            names = tuple(name for name, x in zip(names, values, strict=True) if not _is_constant(x))
            values = tuple(x for x in values if not _is_constant(x))
        if len(values) > MAX_OPERANDS:
            raise ValueError(f"{self.__name__} is given {len(values)} operands; a formula takes at most {MAX_OPERANDS}")
        return BoundFormula(self, names, tuple(map(_plain_operand, names, values)), form[1], constants)

    def __reduce__(self) -> Any:
        """Pickles a decorated function's formula by its name, since that name no longer means the function.

        Another process has another `__main__`, so a formula from there is pickled as its function, which cloudpickle
        sends whole.
        """
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:
            if self.__module__ != "__main__":
                return self.__name__
            self.__wrapped__.__qualname__ = f"{self.__name__}.__wrapped__"  # where plain pickle finds it
        return type(self), (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<ckcupy formula {self.__name__}>"

    def trace(self, bound: "BoundFormula", inputs: tuple[ValueType, ...], default_float: DType) -> Trace:
        """Runs the function on stand-ins of these types. What it reads may have changed since the last time."""
        try:
            return trace(bound.evaluate, inputs, default_float, bound.operands)
        except TraceError as error:
            if culprit := next((x for x in bound.constants if f"uses {x.value!r}," in str(error)), None):
                raise TraceError(f"{culprit.name} is a {type(culprit.value).__name__}: {error}") from None
            raise

    @property
    def _spelling(self) -> str:
        """Returns how a user writes this formula with operands, for error messages."""
        if self.__name__ == "<lambda>":
            return "ck.epilogue(lambda ...)"
        return self.__name__ if self._is_decorated else f"ck.epilogue({self.__name__})"

    def _name_operands(self, positional: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
        """Checks that the function can be called so, and says what each operand is to be called in messages."""
        labels = [str(place) for place in range(1, positional + 1)]
        if inspect.isfunction(self.__wrapped__):
            signature = inspect.signature(self.__wrapped__)
            try:
                bound = signature.bind("0", *labels, **dict.fromkeys(keywords))
            except TypeError as error:
                raise TypeError(
                    f"{self.__name__}{signature}: {error}; the first parameter is the operation's result, "
                    f"and the rest are passed in, as in `epilogue={self._spelling}(...)`"
                ) from None
            parameters = {label: name for name, label in bound.arguments.items() if isinstance(label, str)}
            labels = [parameters.get(label, label) for label in labels]
        return tuple(f"operand {label} of {self.__name__}" for label in (*labels, *keywords))


class BuiltIn(Formula):
    """One of the package's own formulas. It reads nothing but its arguments, so it is traced once for their types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._traces: dict[Hashable, Trace] = {}

    def trace(self, bound: "BoundFormula", inputs: tuple[ValueType, ...], default_float: DType) -> Trace:
        if bound.constants:
            return super().trace(bound, inputs, default_float)
        key = bound.keywords, inputs, default_float
        return self._traces.get(key) or self._traces.setdefault(key, super().trace(bound, inputs, default_float))


class BoundFormula(NamedTuple):
    formula: Formula
    names: tuple[str, ...]
    operands: tuple[Any, ...]  # arrays, scalars and indices
    keywords: tuple[str, ...]  # by which the last arguments are passed
    constants: tuple[StaticOperand, ...] = ()

    def evaluate(self, first: Any, *operands: Any) -> Any:
        """Calls the user's function itself, on `first` and on these values of the operands."""
        for place, _, constant in self.constants:
            operands = *operands[:place], constant, *operands[place:]
        if not self.keywords:
            return self.formula.__wrapped__(first, *operands)
        count = len(operands) - len(self.keywords)
        return self.formula.__wrapped__(
            first, *operands[:count], **dict(zip(self.keywords, operands[count:], strict=True))
        )

    def trace(self, first: ValueType, default_float: DType) -> Trace:
        return self.formula.trace(self, (first, *map(type_of, self.operands)), default_float)


_new_bound_formula = functools.partial(tuple.__new__, BoundFormula)


def epilogue(function: Callable[..., Any]) -> Formula:
    """Makes a NumPy function of one element into a formula that is fused into a kernel.

    Its first parameter is the operation's result, in the accumulator's type. The others are operands: arrays that
    broadcast against the result, scalars, or `ck.index`. An operand that is None, a string, a dtype or a function is
    compiled in.

        @ck.epilogue
        def scaled(acc, bias, scale):
            return np.maximum(acc * scale + bias, 0)

        e = ck.matmul(a, b, epilogue=scaled(bias, 0.5))
    """
    return Formula(function)


def bind(formula: Any) -> BoundFormula | None:
    """Reads an `epilogue=` argument. A function or formula that takes no operands may be passed as it is."""
    if formula is None or isinstance(formula, BoundFormula):
        return formula
    return (formula if isinstance(formula, Formula) else Formula(formula, is_decorated=False))()


def _is_constant(argument: Any) -> bool:
    return argument is None or callable(argument) or isinstance(argument, _COMPILED_IN)


def _plain_operand(name: str, operand: Any) -> Any:
    """Returns a scalar as one of Python's own types or of NumPy's, and anything else as it is."""
    if getattr(operand, "ndim", 0) or type(operand) is float or hasattr(operand, "tape"):
        return operand
    if type(operand) is np.ndarray:
        operand = operand[()]
    if isinstance(operand, np.generic):
        is_kept = operand.dtype in CPP_NAMES and operand.dtype.kind != "b"
        return operand if is_kept else float(operand) if operand.dtype.kind == "f" else operand.item()
    if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
        raise OverflowError(f"{name} is {operand}, which does not fit in int64; pass it as a float")
    return next((kind(operand) for kind in (bool, int, float) if isinstance(operand, kind)), operand)

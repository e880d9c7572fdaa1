"""A user's function as a formula, and a formula with its operands bound, ready to be passed as `epilogue=`."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ckcupy.epilogues.tracer import Trace, python_scalar, trace

MAX_OPERANDS = 16


class Formula:
    """What `@ck.epilogue` makes. Call it with the operands; `__wrapped__` is the function itself."""

    __wrapped__: Callable[..., Any]
    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"the formula is {function!r}; pass a function, or a formula with its operands, "
                "such as ck.epilogues.bias(b)"
            )
        self.__name__ = "formula"
        functools.update_wrapper(self, function, updated=())
        self._names: dict[tuple[int, tuple[str, ...]], tuple[str, ...]] = {}

    def __call__(self, *operands: Any, **named: Any) -> "BoundFormula":
        form = len(operands), tuple(named)
        names = self._names.get(form) or self._names.setdefault(form, self._name_operands(*form))
        values = tuple(map(_plain_operand, names, (*operands, *named.values())))
        return BoundFormula(self, names, values, form[1])

    def __reduce__(self) -> Any:
        """A decorated function's name now means the formula, so it is the formula that is pickled by name.

        Another process has another `__main__`. From there the function goes instead, which cloudpickle sends whole.
        """
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:
            if self.__module__ != "__main__":
                return self.__name__
            self.__wrapped__.__qualname__ = f"{self.__name__}.__wrapped__"  # where plain pickle finds it
        return type(self), (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<ckcupy formula {self.__name__}>"

    def _name_operands(self, positional: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
        """Checks that the function can be called so, and says what each operand is to be called in messages."""
        if (count := positional + len(keywords)) > MAX_OPERANDS:
            raise ValueError(f"{self.__name__} is given {count} operands; a formula takes at most {MAX_OPERANDS}")
        labels = [str(place) for place in range(1, positional + 1)]
        if inspect.isfunction(self.__wrapped__):
            signature = inspect.signature(self.__wrapped__)
            try:
                bound = signature.bind("0", *labels, **dict.fromkeys(keywords))
            except TypeError as error:
                raise TypeError(
                    f"{self.__name__}{signature}: {error}; the first parameter is the sum, "
                    f"and the rest are passed in, as in `epilogue={self.__name__}(...)`"
                ) from None
            parameters = {label: name for name, label in bound.arguments.items() if isinstance(label, str)}
            labels = [parameters.get(label, label) for label in labels]
        return tuple(f"operand {label} of {self.__name__}" for label in (*labels, *keywords))


class BoundFormula(NamedTuple):
    formula: Formula
    names: tuple[str, ...]
    operands: tuple[Any, ...]  # arrays, and Python scalars
    keywords: tuple[str, ...]  # by which the last operands are passed

    def evaluate(self, first: Any, *operands: Any) -> Any:
        """The function itself, with these in place of the operands."""
        if not self.keywords:
            return self.formula.__wrapped__(first, *operands)
        count = len(operands) - len(self.keywords)
        return self.formula.__wrapped__(
            first, *operands[:count], **dict(zip(self.keywords, operands[count:], strict=True))
        )

    def trace(self) -> Trace:
        return trace(self.evaluate, 1 + len(self.operands))


def epilogue(function: Callable[..., Any]) -> Formula:
    """Makes a NumPy function of one element into a formula that is fused into a kernel.

    Its first parameter is the operation's result, at the width in which it was summed. The others are operands: arrays
    that broadcast against the result, or scalars.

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
    return (formula if isinstance(formula, Formula) else Formula(formula))()


def _plain_operand(name: str, operand: Any) -> Any:
    if hasattr(operand, "ndim") and operand.ndim:
        return operand
    scalar = python_scalar(operand)
    if isinstance(scalar, int) and not -(2**63) <= scalar < 2**63:
        raise OverflowError(f"{name} is {scalar}, which does not fit in int64; pass it as a float")
    return operand if scalar is None else scalar

"""Readers for the small arguments that many operations take."""

import operator
from collections.abc import Collection
from typing import Any, TypeVar

from ckcupy.runtime.dtypes import BOOL, CASTINGS, DType, can_cast
from ckcupy.runtime.tensors import Scalar, Tensor

T = TypeVar("T")
Mask = TypeVar("Mask", bound=Tensor | Scalar)


def integers(name: str, values: Any, count: int) -> tuple[int, ...]:
    wanted = "an integer" if count == 1 else f"{count} integers"
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} is {values!r}; it must be {wanted}") from None
    if len(numbers) != count:
        raise ValueError(f"{name} is {values!r}; it must be {wanted}")
    return numbers


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None


def positive_pair(name: str, value: Any) -> tuple[int, int]:
    """Reads two positive integers, or one that stands for both."""
    values = value if isinstance(value, Collection) else (value,)
    first, second = integers(name, (*values, *values) if len(values) == 1 else values, 2)
    if min(first, second) < 1:
        raise ValueError(f"{name} is {value!r}; it must be positive")
    return first, second


def one_of(name: str, value: Any, choices: Collection[T]) -> T:
    if isinstance(choices, range):
        if integer(name, value) not in choices:
            raise ValueError(f"{name} is {value!r}; it must be from {choices[0]} to {choices[-1]}")
        return value  # type: ignore[no-any-return]
    for choice in choices:
        if value == choice:
            return choice
    raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}")


def refuse_parameters(method: str, **unwanted: Any) -> None:
    """Raises an error if an instance is given a tuning parameter that its method lacks."""
    for name, value in unwanted.items():
        if value is not None:
            raise ValueError(f"method {method!r} takes no {name}; leave it out")


def as_mask(where: Mask) -> Mask:
    if where.dtype != BOOL:
        raise TypeError(f"{where.name} is {where.dtype}, but it must be bool; pass a comparison, such as where != 0")
    return where


def require_casting(x: Tensor, dtype: DType, casting: Any) -> None:
    if not can_cast(x.dtype, dtype, one_of("casting", casting, CASTINGS)):
        raise TypeError(f"{x.name} is {x.dtype}, and casting={casting!r} forbids its conversion to {dtype}")

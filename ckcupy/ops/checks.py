"""Readers for the small arguments that many operations take."""

import operator
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")


def integers(name: str, values: Any, count: int) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name} is {values!r}; it must be {count} integers") from None
    if len(numbers) != count:
        raise ValueError(f"{name} is {values!r}; it must be {count} integers")
    return numbers


def positive_pair(name: str, value: Any) -> tuple[int, int]:
    """Two integers, or one that stands for both."""
    first, second = integers(name, value if isinstance(value, Collection) else (value, value), 2)
    if min(first, second) < 1:
        raise ValueError(f"{name} is {value!r}; it must be positive")
    return first, second


def one_of(name: str, value: Any, choices: Collection[T]) -> T:
    for choice in choices:
        if value == choice:
            return choice
    raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, choices))}")

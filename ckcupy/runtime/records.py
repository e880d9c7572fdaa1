"""Frozen dataclasses for the descriptions that planning makes by the hundred, such as tensors and problems.

A `record` is several times as quick to make, to `replace` and to hash as a frozen dataclass. Only the type checker
keeps it from being changed.
"""

import dataclasses
import functools
import operator
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

if TYPE_CHECKING:
    from dataclasses import replace
    from functools import cached_property

    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True)
    def record(cls: type[T]) -> type[T]: ...

else:

    def record(cls: type[T]) -> type[T]:
        cls = dataclasses.dataclass(cls)
        cls._values = operator.attrgetter(*(field.name for field in dataclasses.fields(cls)))
        cls._places = {field.name: place for place, field in enumerate(dataclasses.fields(cls))}
        cls._hash, cls.__hash__ = None, _hash_once
        return cls

    class cached_property(functools.cached_property):
        """This is the standard one without the lock that it has before Python 3.12."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value

    def replace(original: Any, **changes: Any) -> Any:
        """Returns a copy of a record with some fields changed, and without its cached properties."""
        values = [*original._values(original)]
        for name, value in changes.items():
            values[original._places[name]] = value
        return type(original)(*values)


def _hash_once(self: Any) -> int:
    if self._hash is None:
        self._hash = hash(self._values(self))
    return self._hash  # type: ignore[no-any-return]


__all__ = ["cached_property", "record", "replace"]

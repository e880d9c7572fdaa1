"""Placeholders for what a traced function returns, which each call turns into its own arrays and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ckcupy.fusion.layout import Layout
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.records import record
from ckcupy.runtime.target import Array, Target
from ckcupy.runtime.tensors import Shape


@dataclass(slots=True)
class Run:
    """What one call has.

    Attributes:
        given, arrays: Its arrays, as the caller passed them and as the target sees them.
        buffers: The arrays that are allocated for the caller.
        addresses: Those of the buffers, of the arrays, and of the trace's constants.
    """

    target: Target
    given: Sequence[Any]
    arrays: Sequence[Array]
    buffers: Sequence[Array]
    addresses: Sequence[int]
    scalars: Sequence[Any]

    def value_of(self, x: Any) -> Any:
        return x.value_in(self) if isinstance(x, Placeholder) else x


class Placeholder:
    def value_in(self, run: Run) -> Any:
        raise NotImplementedError


@record
class ScalarResult(Placeholder):
    place: int

    def value_in(self, run: Run) -> Any:
        return run.scalars[self.place]


@record
class ArgumentResult(Placeholder):
    number: int

    def value_in(self, run: Run) -> Any:
        return run.given[self.number]


@record
class ArrayResult(Placeholder):
    """A view of one of the buffers that the call allocates, or of one of its arguments. Strides count bytes."""

    number: int
    is_argument: bool
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int
    is_packed: bool

    @classmethod
    def of(cls, number: int, dtype: DType, layout: Layout, itemsize: int, is_argument: bool) -> "ArrayResult":
        strides = tuple(stride * itemsize for stride in layout.strides)
        is_packed = not is_argument and layout == Layout.packed(layout.shape) and dtype.itemsize == itemsize
        return cls(number, is_argument, dtype, layout.shape, strides, layout.offset * itemsize, is_packed)

    def value_in(self, run: Run) -> Any:
        buffer = (run.arrays if self.is_argument else run.buffers)[self.number]
        if self.is_packed and buffer.shape == self.shape:
            return buffer
        if 0 in self.shape:
            return run.target.empty(self.shape, self.dtype)
        return run.target.view(buffer, self.shape, self.strides, self.dtype, self.offset)

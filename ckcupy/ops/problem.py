"""What an operation is asked to do, and which of its arrays may not overlap."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from ckcupy.formula.codegen import TypedFormula
from ckcupy.ops.epilogue import Epilogue
from ckcupy.runtime.dtypes import DType
from ckcupy.runtime.parameters import RuntimeArgs
from ckcupy.runtime.records import cached_property
from ckcupy.runtime.tensors import Tensor


class Problem(ABC):
    """A subclass is a record that holds sizes, strides and types, and no address."""

    epilogue: Epilogue

    @property
    @abstractmethod
    def reads(self) -> Sequence[Tensor]:
        """Returns the arrays of which any element may be needed for any result."""

    @property
    @abstractmethod
    def work(self) -> int:
        """Returns the number of multiply-adds, or of elements."""

    @property
    @abstractmethod
    def summary(self) -> str:
        """Names the operation, its sizes and its options. Stored winners are found by this text, so it is frozen."""

    @property
    def elementwise_reads(self) -> Sequence[Tensor]:
        """Returns the arrays of the result's shape, of which each element is needed for one result."""
        return self.epilogue.arrays

    @property
    def writes(self) -> Sequence[Tensor]:
        return self.epilogue.outputs

    @property
    def formulas(self) -> Sequence[TypedFormula]:
        return (self.epilogue.formula,)

    @property
    def stored_as(self) -> "Problem":
        """Returns the problem under which this one's winner is stored."""
        return self

    @property
    def bucket(self) -> "Problem":
        """Returns the problem that is ranked in this one's place, and in that of others of nearly the same size."""
        return self

    @property
    def can_gain_epilogue(self) -> bool:
        """Tells whether an epilogue that was added to its call would see the values that it stores now."""
        return True

    @property
    def sibling_key(self) -> Hashable:
        """Returns a value that is equal for problems which one launch can compute from the same inputs, or None."""
        return None

    def with_siblings(self, others: Sequence[Any]) -> "Problem":
        """Returns a problem that computes its epilogue's first inputs itself. They are the results of the `others`."""
        raise NotImplementedError

    @property
    def reduces_in(self) -> DType | None:
        """Returns the type in which its kernel could also reduce its whole result, or None if it cannot."""
        return None

    def with_reductions(self, reductions: Sequence[Any]) -> "Problem":
        """Returns a problem that also computes these `WholeReduction`s of its result."""
        raise NotImplementedError

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return *self.reads, *self.elementwise_reads, *self.writes

    @property
    def has_results(self) -> bool:
        return any(out.size for out in self.writes)


class Hazards:
    """Finds arrays whose memory a launch might overwrite before it has read them."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    @cached_property
    def _pairs(self) -> list[Any]:
        problem = self._problem
        return [
            (written, read, is_elementwise and _same_layout(written, read))
            for written in problem.writes
            for is_elementwise, group in ((False, problem.reads), (True, problem.elementwise_reads))
            for read in group
            if written.size and read.size
        ]

    def first(self, args: RuntimeArgs) -> tuple[Tensor, Tensor] | None:
        """Returns an output and an input that may overlap. An elementwise input that is the output is no hazard."""
        for written, read, may_be_same in self._pairs:
            gap = args[read.buffer] + read.offset - args[written.buffer] - written.offset
            if written.span[0] - read.span[1] < gap < written.span[1] - read.span[0] and not (may_be_same and gap == 0):
                return written, read
        return None


def _same_layout(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.strides, a.dtype.itemsize) == (b.shape, b.strides, b.dtype.itemsize)

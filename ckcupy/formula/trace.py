"""The record of what a formula does to one element, with NumPy's type for every value.

A trace is hashable. A call whose formula has a new guard (guards.py), or none, makes the trace again and compares it
with those that were compiled. That is why a global or closure value can change without giving a stale result.
"""

from typing import NamedTuple, TypeAlias

from ckcupy.formula.promotion import ValueType
from ckcupy.runtime.dtypes import DType


class Constant(NamedTuple):
    """A number that is compiled in. It is kept as Python writes it, so that -0.0 and NaN compare as they should."""

    text: str
    type: ValueType


# An integer refers to an input or, counting on from the inputs, to the result of a step.
Reference: TypeAlias = int | Constant


class Step(NamedTuple):
    """One operation. Beside those in `OPERATIONS` there are "where", "astype", "astype_of" another value,
    and "gather", which loads from an address and an offset.
    """

    operation: str
    arguments: tuple[Reference, ...]
    dtype: DType  # to which NumPy converts the arguments
    is_weak: bool = False  # whether the result is a Python scalar, as the arguments are


class Trace(NamedTuple):
    inputs: tuple[ValueType, ...]  # the first parameter, then the operands
    steps: tuple[Step, ...]
    result: Reference
    result_type: ValueType

    def then(self, other: "Trace") -> "Trace":
        """Returns the trace of `other` applied to this one's result. Its operands are this one's, then the other's."""
        own_inputs, other_inputs = len(self.inputs), len(other.inputs)

        def own(x: Reference) -> Reference:
            return x + other_inputs - 1 if isinstance(x, int) and x >= own_inputs else x

        def others(x: Reference) -> Reference:
            if not isinstance(x, int):
                return x
            if x == 0:
                return own(self.result)
            return x + own_inputs - 1 + (len(self.steps) if x >= other_inputs else 0)

        steps = (
            *(step._replace(arguments=tuple(map(own, step.arguments))) for step in self.steps),
            *(step._replace(arguments=tuple(map(others, step.arguments))) for step in other.steps),
        )
        return Trace(self.inputs + other.inputs[1:], steps, others(other.result), other.result_type)

"""One instance on one problem: how it is checked, how it is made smaller, and how it is written as Python."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import ckcupy as ck
from ckcupy.cli.selftest import wrong_result
from ckcupy.formula.binding import BoundFormula
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.samples import Sample, SampleArray
from ckcupy.tuning.trial import Trial

ALIGNED = 16  # elements; a length that stays a multiple of this usually keeps its kernel


class Check(NamedTuple):
    sample: Sample
    instance: str

    def op_for(self, argument: Argument[Any]) -> DeviceOperation[Any]:
        op: DeviceOperation[Any] = getattr(ck, self._class_name).named(self.instance, argument.target.chip)
        return op

    def failure(self) -> str | None:
        """Says how the instance's result differs from float64. A problem that is not valid, or is declined, passes."""
        try:
            argument = self.sample.argument()
        except (TypeError, ValueError):  # shrinking has left lengths that do not fit together
            return None
        op = self.op_for(argument)
        return wrong_result(Trial(argument, verify=True), op) if op.is_supported_argument(argument) else None

    def shrunk(self, fails: Callable[["Check"], bool]) -> Iterator["Check"]:
        """Yields ever smaller checks that fail. All axes of one length shrink together, so that they still match."""
        for length in sorted(self._lengths()):
            shorter = (self._with_length(length, new) for new in _shorter_lengths(length))
            if check := next(filter(fails, shorter), None):
                yield check
                yield from check.shrunk(fails)
                return

    def as_python(self) -> str:
        args, kwargs = self.sample.arguments
        values = [*map(_spelled, args), *(f"{name}={_spelled(x)}" for name, x in kwargs.items())]
        return "\n".join(
            [
                "import ckcupy as ck",
                *(f"from {x.__module__} import {x.__name__}" for x in args if inspect.isfunction(x)),
                "from ckcupy.ops.samples import sample_array",
                "",
                f"argument = ck.{self.sample.operation.__name__}.make_argument(",
                *(f"    {value}," for value in values),
                ")",
                f"ck.{self._class_name}.named({self.instance!r}, argument.target.chip).run(argument)",
            ]
        )

    @property
    def _class_name(self) -> str:
        return self.instance.partition("_")[0]

    def _lengths(self) -> set[int]:
        lengths: set[int] = set()
        self.sample.arguments.map(lambda array: lengths.update(array.shape))
        return lengths

    def _with_length(self, old: int, new: int) -> "Check":
        def resized(array: SampleArray) -> SampleArray:
            return replace(array, shape=tuple(new if length == old else length for length in array.shape))

        return self._replace(sample=self.sample._replace(arguments=self.sample.arguments.map(resized)))


def _shorter_lengths(length: int) -> list[int]:
    half = length // 2
    return sorted(x for x in {1, ALIGNED, half // ALIGNED * ALIGNED, half} if 0 < x < length)


def _spelled(value: Any) -> str:
    if isinstance(value, BoundFormula):
        return f"ck.epilogues.{value.formula.__name__}({', '.join(map(repr, value.operands))})"
    return value.__name__ if inspect.isfunction(value) else repr(value)

"""Runs instances on one argument, each from the same start, and judges what they leave."""

import contextlib
import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ckcupy.functions import store
from ckcupy.functions.dispatch import forget_choices
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.expected import expected_results
from ckcupy.reference import Comparison, Expected
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.timing import StreamConfig

T = TypeVar("T")
_POISON = 0xFF  # a NaN in every float type


@dataclass
class Measurement:
    """How one instance did."""

    instance: str
    declined: str | None = None  # the reason
    milliseconds: float = 0.0
    tflops: float = 0.0
    gb_per_s: float = 0.0
    wrong_elements: int | None = None  # if it was verified

    @property
    def is_usable(self) -> bool:
        return not self.declined and not self.wrong_elements


class Trial:
    """A trial runs instances on one argument, each from the same start.

    An output that is read starts with its present contents, and any other with NaNs, so that no run inherits a right
    answer.
    """

    def __init__(self, argument: Argument[Any], *, verify: bool) -> None:
        self.argument, problem, target = argument, argument.problem, argument.target
        self.expected: list[Expected] = expected_results(argument) if verify else []
        self._verified: list[tuple[bytes, Comparison]] = []
        reused = argument.reused_outputs()
        self._starts = [
            target.scratch_copy(out)
            if any(out is x for x in reused)
            else target.asarray(np.full(out.nbytes, _POISON, np.uint8).view(out.dtype).reshape(out.shape))
            for out in argument.call.outs
        ]
        self.flop = 2 * problem.work

    @cached_property
    def bytes_moved(self) -> int:
        """Returns the bytes that a run must move, with each array counted once."""
        problem, args = self.argument.problem, self.argument.args
        return sum({args[x.buffer]: x.distinct_bytes for x in problem.tensors}.values())

    def measure(self, op: DeviceOperation[Any], config: StreamConfig) -> Measurement:
        if reason := op.is_supported_argument(self.argument).reason:
            return Measurement(op.name, reason)
        outs = self.argument.call.outs
        with self.argument.target.activate(config.stream):
            self.reset()
            measurement = self.timed(op, op.run(self.argument, config))
            if self.expected:
                self._verified = [self._compare(index, asnumpy(out)) for index, out in enumerate(outs)]
                measurement.wrong_elements = sum(found.wrong for found in self.comparisons)
        return measurement

    def reset(self) -> None:
        for out, start in zip(self.argument.call.outs, self._starts, strict=True):
            self.argument.target.copy(out, start)

    @property
    def comparisons(self) -> list[Comparison]:
        """Returns the comparison with the reference, for each output of the last run."""
        return [found for _, found in self._verified]

    def timed(self, op: DeviceOperation[Any], milliseconds: float) -> Measurement:
        rates = (self.flop / 1e9 / milliseconds, self.bytes_moved / 1e6 / milliseconds) if milliseconds else (0.0, 0.0)
        return Measurement(op.name, None, milliseconds, *rates)

    def save(self, best: Measurement) -> None:
        """Stores the winner, so that later calls use it, in this process and in others."""
        key = store.Key.of(self.argument.problem, self.argument.target.chip)
        store.save(store.Entry(key, best.instance, best.milliseconds))
        forget_choices()

    def _compare(self, index: int, result: Any) -> tuple[bytes, Comparison]:
        """Instances often agree bit for bit, and then one comparison serves them all."""
        content = result.tobytes()
        if self._verified and self._verified[index][0] == content:
            return self._verified[index]
        return content, self.expected[index].compare(result)


def compile_in_parallel(runs: Sequence[tuple[DeviceOperation[Any], Argument[Any]]]) -> None:
    """Compiles the runs' kernels side by side. An error is left to be raised when its kernel is run."""

    def build(op: DeviceOperation[Any], argument: Argument[Any]) -> None:
        with contextlib.suppress(RuntimeError):
            if op.is_supported_argument(argument):
                op.plan(argument.problem, argument.target)

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        list(progress(pool.map(lambda run: build(*run), runs), "compiling", len(runs)))
    finally:
        pool.shutdown(cancel_futures=True)


def progress(items: Iterable[T], title: str, count: int | None = None) -> Iterable[T]:
    """Shows a progress bar, on a terminal or in a notebook."""
    from tqdm import tqdm

    return tqdm(items, title, count, leave=False, disable=False if "ipykernel" in sys.modules else None)

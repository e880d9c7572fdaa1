"""DeviceSoftmax and DeviceNormalization."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ckcupy.ops.base import Argument
from ckcupy.ops.checks import one_of
from ckcupy.ops.norm.launches import norm_launch
from ckcupy.ops.norm.lowering import make_norm_call
from ckcupy.ops.norm.problem import DEFAULT_EPS, SOFTMAXES, NormProblem
from ckcupy.ops.registry import register
from ckcupy.ops.row_kernel import RowOperation
from ckcupy.runtime.chips import Chip
from ckcupy.runtime.target import Array


class _Norm(RowOperation[NormProblem]):
    problem_type = NormProblem
    ops: ClassVar[Sequence[str]]
    launch = staticmethod(norm_launch)

    def unsupported_reason(self, problem: NormProblem, chip: Chip) -> str | None:
        if problem.op not in self.ops:
            return f"it computes {' and '.join(self.ops)}, not {problem.op}"
        return super().unsupported_reason(problem, chip)

    @classmethod
    def is_candidate_for(cls, problem: NormProblem) -> bool:
        return problem.op in cls.ops


@register
class DeviceSoftmax(_Norm):
    """One instance of softmax and log-softmax. The default instance takes any problem.

    Args:
        method: How a row is read. "block" and "cluster" (sm_90 and later) read it once, into the registers of a block
            or of a cluster. "two_pass" reads it twice, and so takes a row of any length.
        threads: The number of threads in a block.
        held: The largest number of float32 values that a thread keeps in registers. It keeps half as many of
            float64, or as many if its block reads a contiguous row once.
        trips: The largest number of times that a thread fills those registers for one row. With more than one, the row
            is read a second time, from the caches.
    """

    ops = SOFTMAXES

    @staticmethod
    def make_argument(
        x: Array, out: Array, axis: Any = -1, *, log: bool = False, **options: Any
    ) -> Argument[NormProblem]:
        """Returns the argument for `ck.softmax`, whose keywords it takes, or with `log` for `ck.log_softmax`."""
        return Argument.of(make_norm_call(SOFTMAXES[bool(log)], x, out, axis=axis, **options))


@register
class DeviceNormalization(_Norm):
    """One instance of layer norm and RMS norm. It takes `DeviceSoftmax`'s keywords."""

    ops = tuple(DEFAULT_EPS)

    @staticmethod
    def make_argument(
        x: Array, out: Array, weight: Array = None, bias: Array = None, *, op: str = "layer_norm", **options: Any
    ) -> Argument[NormProblem]:
        """Returns the argument for `op`, which is "layer_norm" or "rms_norm". It takes that function's keywords."""
        options.setdefault("eps", DEFAULT_EPS[one_of("op", op, DEFAULT_EPS)])
        return Argument.of(make_norm_call(op, x, out, weight, bias, **options))

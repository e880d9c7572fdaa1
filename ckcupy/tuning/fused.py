"""Tunes each kernel of a fused function, on the values that the kernels before it have computed."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ckcupy.functions.dispatch import choose
from ckcupy.fusion.buffers import Place
from ckcupy.fusion.call import FusedCall
from ckcupy.fusion.fused import Fused
from ckcupy.fusion.program import Compilation
from ckcupy.fusion.results import Run
from ckcupy.ops import registry
from ckcupy.ops.base import Argument, DeviceOperation
from ckcupy.ops.call import Call
from ckcupy.reference import Estimate, Expected
from ckcupy.runtime.dtypes import BYTE, F32, F64, is_float
from ckcupy.runtime.host import asnumpy
from ckcupy.runtime.target import Array
from ckcupy.runtime.tensors import Tensor
from ckcupy.runtime.timing import StreamConfig
from ckcupy.tuning.contest import contest
from ckcupy.tuning.result import Tunings
from ckcupy.tuning.trial import Trial

ROUNDINGS = 256  # by which two orders of summation may differ, in units of the largest result's last place


class _KernelArgument(Argument[Any]):
    def reused_outputs(self) -> list[Array]:
        return list(self.call.outs)


def tune_fused(
    function: Fused,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    config: StreamConfig | None,
    *,
    verify: bool,
    save: bool,
) -> Tunings:
    call = FusedCall.on_device(function.__wrapped__, args, kwargs)
    target, tunings, seen = call.target, Tunings(), set()
    with target.activate(config and config.stream):
        traced = call.trace()
        compilation = Compilation(traced.graph, target.chip)
        run = call.start(traced, compilation.buffers, traced.scalars.values)
        workspace = target.empty((compilation.buffers.workspace_bytes,), BYTE)
        originals = [(x, target.scratch_copy(x)) for x in map(call.arrays.__getitem__, traced.written)]
        try:
            for number, (problem, places, named) in enumerate(compilation.lowered):
                outs = tuple(_array(x, places[int(x.buffer)], run, workspace) for x in problem.writes)
                values = compilation.arguments(number, run, target.address(workspace))
                argument = _KernelArgument(target, problem, Call(None, (), (), (), outs), values)  # type: ignore[arg-type]
                usual = choose(problem, target.chip, named)[0]
                if not named and problem not in seen and problem.has_results and usual.is_supported_argument(argument):
                    trial = _trial(argument, usual, verify=verify)
                    tunings.append(contest(trial, registry.ranked(problem, target.chip), config, save=save))
                    trial.reset()
                seen.add(problem)
                usual.plan(problem, target).run(values)
        finally:
            for x, original in originals:
                target.copy(x, original)
    return tunings


def _array(x: Tensor, place: Place, run: Run, workspace: Array) -> Array:
    owner = {"workspace": [workspace], "result": run.buffers, "argument": run.arrays}[place.source][place.number]
    strides = tuple(stride * x.dtype.itemsize for stride in x.strides)
    return run.target.view(owner, x.shape, strides, x.dtype, place.offset + x.offset)


def _trial(argument: Argument[Any], usual: DeviceOperation[Any], *, verify: bool) -> Trial:
    trial = Trial(argument, verify=False)
    if verify:
        usual.run(argument)
        trial.expected = [_near(np.array(asnumpy(out))) for out in argument.call.outs]
    return trial


def _near(result: Any) -> Expected:
    if not is_float(result.dtype):
        return Expected(Estimate(result, 0, 0), result.dtype)
    value, epsilon = result.astype(F64), float(ml_dtypes.finfo(F64 if result.dtype == F64 else F32).eps)
    return Expected(
        Estimate(value, ROUNDINGS * epsilon * abs(value[np.isfinite(value)]).max(initial=0), epsilon), result.dtype
    )

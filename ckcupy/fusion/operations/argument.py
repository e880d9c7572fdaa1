"""Makes a device operation's argument from a function that is one kernel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ckcupy.fusion.call import FusedCall
from ckcupy.fusion.program import Compilation
from ckcupy.ops.base import Argument
from ckcupy.ops.call import Call, CallSpec


class FunctionOptions(NamedTuple):
    """These are the options of such an argument's call, from which its reference is computed."""

    function: Callable[..., Any]

    def lower(self, spec: CallSpec) -> NoReturn:
        raise TypeError("a fused function is lowered from its trace")


def argument_of(problem_type: type, function: Callable[..., Any], args: Sequence[Any]) -> Argument[Any]:
    call = FusedCall.on_device(function, args, {})
    traced = call.trace()
    compilation = Compilation(traced.graph, call.target.chip)
    kernels = compilation.lowered
    if len(kernels) != 1 or not isinstance(kernels[0].problem, problem_type) or traced.written or traced.constants:
        found = "; ".join(kernel.problem.summary for kernel in kernels) or "nothing"
        raise TypeError(f"the function comes to {found}; it must be one such kernel, which only reads its arguments")
    run = call.start(traced, compilation.buffers, traced.scalars.values)
    outs = call.finish(traced, run)
    outs = tuple(outs) if isinstance(outs, tuple | list) else (outs,)
    names = tuple(f"argument {number}" for number in range(len(args)))
    described = Call(
        FunctionOptions(function), names, tuple(args), (), outs, tuple(f"result {n}" for n in range(len(outs)))
    )
    return Argument(call.target, kernels[0].problem, described, compilation.arguments(0, run, 0))

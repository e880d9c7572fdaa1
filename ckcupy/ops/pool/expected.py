"""What a pooling must give, by `ckcupy.reference`."""

import functools
from typing import Any

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.expected import accumulated, by_images
from ckcupy.ops.pool.problem import PoolProblem
from ckcupy.reference import Estimate, Expected


def expected(problem: PoolProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    layout = options.image_layout("x", call.inputs[0].shape)
    _, taps, stride, dilation, before, after, _ = zip(*problem.window_dims[-layout.rank :], strict=True)
    geometry = taps, stride, list(zip(before, after, strict=True)), dilation
    counting = {"ceil_mode": options.ceil_mode, "count_include_pad": options.count_include_pad}

    def pooled(op: str, x: Any) -> Estimate:
        value = reference.reduce.pool(x, op, call.outs[0].dtype, *geometry, **counting, divisor=options.divisor)
        return accumulated(value, problem.reduce_op.value, op == "max", call)

    calls = {options.op: call, "argmax": call._replace(formulas=(), outs=call.outs[1:])}
    return [by_images(functools.partial(pooled, op), x, layout) for op, x in calls.items() if x.outs]

"""What a convolution and its gradients must give, by `ckcupy.reference`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.conv.lowering import Filters
from ckcupy.ops.conv.problem import AnyConvProblem, ConvProblem
from ckcupy.ops.expected import by_images, finished
from ckcupy.reference import Estimate, Expected


def expected(problem: AnyConvProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    out, filters = call.outs[0], call.inputs[1] if isinstance(problem, ConvProblem) else call.outs[0]
    layout = Filters.of("w", filters.shape, options.layout).layout
    _, _, stride, dilation, before, after, _ = zip(*problem.window_dims[-layout.rank :], strict=True)
    convolution = reference.conv.Convolution(stride, list(zip(before, after, strict=True)), dilation, options.groups)
    lengths = layout.lengths("out", out.shape)

    def channels_last(x: Any) -> Any:
        return np.array(x, ndmin=len(lengths)).transpose(layout.order)

    if not isinstance(problem, ConvProblem):
        x, dy = map(channels_last, call.inputs)
        total = convolution.weights(x, dy, lengths, out.dtype).with_dtype(problem.acc_dtype)
        value, error = (
            np.broadcast_to(y, lengths).transpose(np.argsort(layout.order)) for y in (total.value, total.error)
        )
        return [finished(replace(total, value=value, error=error), call.formulas, call)]

    w = channels_last(filters)

    def sums(x: Any) -> Estimate:
        if problem.is_backward:
            return convolution.backward(x, w, (1, *lengths[1:]), out.dtype).with_dtype(problem.acc_dtype)
        return convolution.forward(x, w, out.dtype).with_dtype(problem.acc_dtype)

    return [by_images(sums, call, layout)]

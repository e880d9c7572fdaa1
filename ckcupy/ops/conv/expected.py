"""What a convolution must give, by `ckcupy.reference`."""

from typing import Any

from ckcupy import reference
from ckcupy.ops.call import Call
from ckcupy.ops.conv.problem import ConvProblem
from ckcupy.ops.expected import by_images, channels_last
from ckcupy.reference import Estimate, Expected


def expected(problem: ConvProblem, call: Call) -> list[Expected]:
    options: Any = call.options
    order, out = channels_last(options.layout), call.outs[0]
    padding = [(dim.before, dim.after) for dim in problem.window_dims]
    convolution = reference.conv.Convolution(options.window.stride, padding, options.window.dilation, options.groups)
    w, shape = call.inputs[1].transpose(order), (1, *(out.shape[axis - len(order)] for axis in order[1:]))

    def sums(x: Any) -> Estimate:
        if problem.is_backward:
            return convolution.backward(x, w, shape, out.dtype).with_dtype(problem.acc_dtype)
        return convolution.forward(x, w, out.dtype).with_dtype(problem.acc_dtype)

    return [by_images(sums, call, options.layout)]

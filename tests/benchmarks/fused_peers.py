"""The training step and the heat stencil, as an expert would write them in CuPy and in PyTorch."""

import cupy

ADAM = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8}


def as_layers(state):
    """Groups a flat list of arrays as docs/examples/training.py takes them."""
    return [(state[start : start + 3], state[start + 3 : start + 6]) for start in range(0, len(state), 6)]


_bias_relu = cupy.ElementwiseKernel("T bias", "T h", "h = max(h + bias, T(0))", "bias_relu")
_error = cupy.ElementwiseKernel("T bias, T y, T scale", "T e", "e = (e + bias - y) * scale", "error")
_masked = cupy.ElementwiseKernel("T h", "T g", "g = h > 0 ? g : T(0)", "masked")
_adam = cupy.ElementwiseKernel(
    "T g, T rate, T correction",
    "T p, T m, T v",
    """
    m = T(0.9) * m + T(0.1) * g;
    v = T(0.999) * v + T(0.001) * g * g;
    p -= rate * m / (sqrt(v * correction) + T(1e-8));
    """,
    "adam",
)


def training_in_cupy(x, y, layers, rate, step):
    inputs = [x]
    for weight, bias in layers[:-1]:
        inputs.append(_bias_relu(bias[0], inputs[-1] @ weight[0]))
    gradient = _error(layers[-1][1][0], y, 2 / y.size, inputs[-1] @ layers[-1][0][0])
    loss = cupy.vdot(gradient, gradient) * (y.size / 4)
    for (weight, bias), h in zip(layers[::-1], inputs[::-1], strict=True):
        gradients = h.T @ gradient, gradient.sum(axis=0)
        gradient = None if h is x else _masked(h, gradient @ weight[0].T)
        for parts, each in zip((weight, bias), gradients, strict=True):
            _adam(each, rate / (1 - 0.9**step), 1 / (1 - 0.999**step), *parts)
    return loss


def training_in_torch(torch, x, y, layers, rate, step):
    inputs = [x]
    for weight, bias in layers[:-1]:
        inputs.append(torch.addmm(bias[0], inputs[-1], weight[0]).relu_())
    gradient = torch.addmm(layers[-1][1][0], inputs[-1], layers[-1][0][0]).sub_(y).mul_(2 / y.numel())
    loss, gradients = torch.dot(gradient.ravel(), gradient.ravel()) * (y.numel() / 4), []
    for number in reversed(range(len(layers))):
        gradients = [inputs[number].T @ gradient, gradient.sum(0), *gradients]
        if number:
            gradient = torch.ops.aten.threshold_backward(gradient @ layers[number][0][0].T, inputs[number], 0)
    values, means, squares = ([parts[index] for layer in layers for parts in layer] for index in range(3))
    if torch.compiler.is_compiling():
        _adam_by_lists(torch, values, gradients, means, squares, rate, step)
    else:
        steps, options = [x.new_full((), step)] * len(values), {"amsgrad": False, "maximize": False, "weight_decay": 0}
        torch._fused_adam_(values, gradients, means, squares, [], steps, lr=rate, **ADAM, **options)
    return loss


def _adam_by_lists(torch, values, gradients, means, squares, rate, step):
    """torch.compile makes one kernel of these."""
    torch._foreach_lerp_(means, gradients, 0.1)
    torch._foreach_mul_(squares, 0.999)
    torch._foreach_addcmul_(squares, gradients, gradients, 0.001)
    roots = torch._foreach_sqrt(squares)
    torch._foreach_div_(roots, (1 - 0.999**step) ** 0.5)
    torch._foreach_add_(roots, 1e-8)
    torch._foreach_addcdiv_(values, means, roots, -rate / (1 - 0.9**step))


_diffused = cupy.ElementwiseKernel(
    "raw T u, int32 rows, int32 columns, T rate",
    "T next",
    """
    const int at = i, row = at / columns, column = at % columns;
    const bool is_inside = row > 0 && row < rows - 1 && column > 0 && column < columns - 1;
    next = is_inside ? u[at] + rate * (u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1] - 4 * u[at]) : u[at];
    """,
    "diffused",
)


def heat_in_cupy(u, rate, steps):
    """It alternates between two arrays, so an even number of steps ends in `u`."""
    other = cupy.empty_like(u)
    for _ in range(steps):
        u, other = _diffused(u, *u.shape, rate, other), u
    return u


def heat_step_in_torch(torch, u, rate):
    """torch.compile makes one pass of a step that returns a new array. Eager PyTorch does better in place."""
    change = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    if torch.compiler.is_compiling():
        return u + rate * torch.nn.functional.pad(change, [1] * 4)
    u[1:-1, 1:-1].add_(change, alpha=rate)
    return u

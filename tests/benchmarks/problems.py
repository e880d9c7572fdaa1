"""Describes problems that are timed against eager PyTorch. It needs neither a GPU nor PyTorch itself."""

import math
from collections.abc import Callable
from typing import NamedTuple

import ckcupy as ck
from ckcupy.runtime.dtypes import I8, I32

TORCH_MODES = {"mirror": "reflect", "nearest": "replicate", "wrap": "circular"}  # by SciPy's names


class Operand(NamedTuple):
    """An array that is contiguous in `shape`, and is then seen with its axes in `order`."""

    shape: tuple
    dtype: object
    scale: float = 1.0
    order: tuple | None = None


class Problem(NamedTuple):
    """`call` takes the arrays, and returns ckcupy's function and arguments. `in_torch` takes the module too."""

    name: str
    operands: list[Operand]
    call: Callable
    in_torch: Callable
    # The float64 reference avoids cuDNN, whose gradients take minutes, unless an im2col matrix would not fit in memory.
    checks_with_cudnn: bool = False

    def arrays(self, make):
        return tuple(make(x).transpose(x.order or tuple(range(len(x.shape)))) for x in self.operands)

    def run(self, *arrays):
        function, args, kwargs = self.call(*arrays)
        results = function(*args, **kwargs)
        return results[0] if isinstance(results, tuple) else results


def matmul(dtype, sizes, layout="mk,nk", *, has_bias=False):
    *batch, m, n, k = sizes
    swapped = (*range(len(batch)), len(batch) + 1, len(batch))
    a = Operand((*batch, m, k), dtype) if layout[:2] == "mk" else Operand((*batch, k, m), dtype, order=swapped)
    b = (
        Operand((*batch, k, n), dtype, k**-0.5)
        if layout[3:] == "kn"
        else Operand((*batch, n, k), dtype, k**-0.5, swapped)
    )

    def call(a, b, *bias):
        options = {"epilogue": ck.epilogues.bias(*bias)} if bias else {"dtype": I32} if dtype == I8 else {}
        return ck.matmul, (a, b), options

    def in_torch(torch, a, b, *bias):
        return torch._int_mm(a, b) if a.dtype == torch.int8 else torch.addmm(*bias, a, b) if bias else a @ b

    name = f"{dtype} matmul {sizes} {layout}{' with a bias' * has_bias}"
    return Problem(name, [a, b, *[Operand((n,), dtype)] * has_bias], call, in_torch)


class Layer(NamedTuple):
    """A convolution. A window that is as large as its stride has no padding, and any other keeps the image's size."""

    x_shape: tuple  # with the channels last
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1

    @property
    def rank(self):
        return len(self.x_shape) - 2

    @property
    def padding(self):
        return 0 if self.taps == self.stride else self.taps // 2

    @property
    def w_shape(self):
        return self.filters, *[self.taps] * self.rank, self.x_shape[-1] // self.groups

    @property
    def y_shape(self):
        sides = ((side + 2 * self.padding - self.taps) // self.stride + 1 for side in self.x_shape[1:-1])
        return self.x_shape[0], *sides, self.filters

    @property
    def terms(self):
        return math.prod(self.w_shape[1:])


def convolution(dtype, layer, layout="NHWC", direction="conv"):
    """`direction` is "conv", "gradient" or "weights"."""
    x, w, y = (_laid_out(shape, layout) for shape in (layer.x_shape, layer.w_shape, layer.y_shape))
    options = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups}
    function, first, second, result = {
        "conv": (ck.conv, x, w, ()),
        "gradient": (ck.conv_backward_data, y, w, (x,)),
        "weights": (ck.conv_backward_weight, x, y, (w,)),
    }[direction]

    def in_torch(torch, *arrays):
        a, b = (_as_nchw(array, layout) for array in arrays)
        if direction == "conv":
            return _from_nchw(getattr(torch.nn.functional, f"conv{layer.rank}d")(a, b, **options), layout)
        like, is_weights = _as_nchw(a.new_empty(*result), layout), direction == "weights"
        geometry = ([size] * layer.rank for size in (layer.stride, layer.padding, 1))
        tensors, wanted = (b, a, like) if is_weights else (a, like, b), [not is_weights, is_weights, False]
        arguments = *tensors, None, *geometry, False, [0] * layer.rank, layer.groups, wanted
        return _from_nchw(torch.ops.aten.convolution_backward(*arguments)[is_weights], layout)

    terms = math.prod(layer.y_shape[:-1]) if direction == "weights" else layer.terms
    window = f"{'x'.join([str(layer.taps)] * layer.rank)}/{layer.stride}, {layer.groups} groups"
    return Problem(
        f"{dtype} {direction} {layer.x_shape} to {layer.filters}, {window}, {layout}",
        [Operand(first, dtype), Operand(second, dtype, terms**-0.5)],
        lambda *arrays: (function, (*arrays, *result), {**options, "layout": layout}),
        in_torch,
    )


def correlation(dtype, shape, taps, mode):
    """The window has so many taps along each axis. PyTorch pads, unless that is with zeros, and then convolves."""

    def in_torch(torch, x, weights):
        functional, radius = torch.nn.functional, taps // 2
        convolve, x, weights = getattr(functional, f"conv{len(shape)}d"), x[None, None], weights[None, None]
        if mode == "constant":
            return convolve(x, weights, padding=radius)[0, 0]
        return convolve(functional.pad(x, [radius] * 2 * len(shape), TORCH_MODES[mode]), weights)[0, 0]

    operands = [Operand(shape, dtype), Operand((taps,) * len(shape), dtype, taps ** (-len(shape) / 2))]
    name = f"{dtype} correlate {shape}, {taps} taps, {mode}"

    def call(*arrays):
        return ck.ndimage.correlate, arrays, {"mode": mode}

    return Problem(name, operands, call, in_torch, checks_with_cudnn=True)


def reduction(dtype, name, shape, axis):
    def in_torch(torch, x):
        function = (
            torch.linalg.vector_norm
            if name == "vector_norm"
            else getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))
        )
        return function(x, dim=axis, **({"correction": 0} if name in ("var", "std") else {}))

    def call(x):
        return getattr(ck, name), (x,), {"axis": axis}

    return Problem(f"{dtype} {name} {shape} over {axis}", [Operand(shape, dtype)], call, in_torch)


def rows(dtype, name, shape, axis=-1):
    """PyTorch's norms take only the last axis."""
    affine = [Operand(shape[-1:], dtype)] * {"layer_norm": 2, "rms_norm": 1}.get(name, 0)
    options = {"eps": 1e-5} if affine else {}

    def in_torch(torch, x, *affine):
        return getattr(torch.nn.functional, name)(x, shape[-1:] if affine else axis, *affine, **options)

    def call(*arrays):
        return getattr(ck, name), arrays, {"axis": axis, **options}

    return Problem(f"{dtype} {name} {shape} along {axis}", [Operand(shape, dtype), *affine], call, in_torch)


def pooling(dtype, name, shape, window, stride, padding, layout):
    options, rank = {"stride": stride, "padding": padding}, len(shape) - 2

    def in_torch(torch, x):
        pool = getattr(torch.nn.functional, f"{name}_pool{rank}d")
        return _from_nchw(pool(_as_nchw(x, layout), window, **options), layout)

    def call(x):
        return getattr(ck, f"{name}_pool"), (x, window), {**options, "layout": layout}

    title = f"{dtype} {name} pool {shape}, {'x'.join([str(window)] * rank)}/{stride}, padding {padding}, {layout}"
    return Problem(title, [Operand(_laid_out(shape, layout), dtype)], call, in_torch)


def copy(dtype, shape, order):
    def call(x):
        return ck.ascontiguousarray, (x,), {}

    return Problem(
        f"{dtype} copy {shape} to {order}", [Operand(shape, dtype, order=order)], call, lambda _, x: x.contiguous()
    )


def scan(dtype, name, shape, axis):
    """A running product's terms lie near 0, so it soon underflows, which costs neither side any time."""
    title, operand = f"{dtype} {name} {shape} along {axis}", Operand(shape, dtype, 0.25)
    return Problem(title, [operand], lambda x: (getattr(ck, name), (x, axis), {}), lambda _, x: getattr(x, name)(axis))


def topk(dtype, shape, k, axis):
    title = f"{dtype} top {k} of {shape} along {axis}"
    return Problem(
        title, [Operand(shape, dtype)], lambda x: (ck.topk, (x, k, axis), {}), lambda _, x: x.topk(k, axis)[0]
    )


def group_norm(dtype, shape, groups, layout):
    def call(x, *affine):
        return ck.group_norm, (x, groups, *affine), {"layout": layout}

    def in_torch(torch, x, *affine):
        return _from_nchw(torch.nn.functional.group_norm(_as_nchw(x, layout), groups, *affine), layout)

    operands = [Operand(_laid_out(shape, layout), dtype), *[Operand(shape[3:], dtype)] * 2]
    return Problem(f"{dtype} group_norm {shape}, {groups} groups, {layout}", operands, call, in_torch)


def segment_sum(dtype, shape):
    """The labels are normal, with a spread of 32, and are read as unsigned bytes."""

    def in_torch(torch, x, labels):
        return x.new_zeros(256, shape[1]).index_add_(0, labels.to(torch.uint8).int(), x)

    def call(x, labels):
        return ck.segment_sum, (x, labels.view("u1"), 256), {}

    return Problem(f"{dtype} segment_sum {shape}", [Operand(shape, dtype), Operand(shape[:1], I8)], call, in_torch)


def search(dtype, name, sizes, k):
    """`name` is "cdist", "nearest", or "matmul_reduce", which finds the largest products."""

    def call(x, y):
        calls = {"cdist": ((x, y), {}), "nearest": ((x, y, k), {}), "matmul_reduce": ((x, y.T, "max"), {"k": k})}
        return getattr(ck, name), *calls[name]

    def in_torch(torch, x, y):
        scores = x @ y.T if name == "matmul_reduce" else torch.cdist(x, y, compute_mode="use_mm_for_euclid_dist")
        if name == "cdist":
            return scores
        is_product = name == "matmul_reduce"
        return scores.topk(k, largest=is_product)[0] if k else scores.amax(1) if is_product else scores.min(1)[0]

    operands = [Operand((count, sizes[2]), dtype) for count in sizes[:2]]
    return Problem(f"{dtype} {name} {sizes}{f', k={k}' * bool(k)}", operands, call, in_torch)


def _laid_out(shape, layout):
    """Takes a shape with its channels last."""
    return shape if layout[-1] == "C" else (shape[0], shape[-1], *shape[1:-1])


def _as_nchw(x, layout):
    return x.movedim(-1, 1) if layout[-1] == "C" else x


def _from_nchw(x, layout):
    return x.movedim(1, -1) if layout[-1] == "C" else x

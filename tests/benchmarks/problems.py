"""Describes problems that are timed against eager PyTorch. It needs neither a GPU nor PyTorch itself."""

import math
from collections.abc import Callable
from typing import NamedTuple

import ckcupy as ck
from ckcupy.runtime.dtypes import I8, I32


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

    x_shape: tuple  # in NHWC
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1

    @property
    def padding(self):
        return 0 if self.taps == self.stride else self.taps // 2

    @property
    def w_shape(self):
        return self.filters, self.taps, self.taps, self.x_shape[3] // self.groups

    @property
    def y_shape(self):
        sides = ((side + 2 * self.padding - self.taps) // self.stride + 1 for side in self.x_shape[1:3])
        return self.x_shape[0], *sides, self.filters

    @property
    def terms(self):
        return math.prod(self.w_shape[1:])


def convolution(dtype, layer, layout="NHWC", *, is_backward=False):
    x_shape, w_shape, y_shape = (_laid_out(x, layout) for x in (layer.x_shape, layer.w_shape, layer.y_shape))
    options = {"stride": layer.stride, "padding": layer.padding, "groups": layer.groups}

    def call(given, w):
        function, arguments = (ck.conv2d_backward_data, [x_shape]) if is_backward else (ck.conv2d, [])
        return function, (given, w, *arguments), {**options, "layout": layout}

    def in_torch(torch, given, w):
        given, w = (_as_nchw(x, layout) for x in (given, w))
        if not is_backward:
            return _from_nchw(torch.nn.functional.conv2d(given, w, **options), layout)
        like, geometry = _as_nchw(given.new_empty(x_shape), layout), ([layer.stride] * 2, [layer.padding] * 2, [1, 1])
        arguments = given, like, w, None, *geometry, False, [0, 0], layer.groups, [True, False, False]
        return _from_nchw(torch.ops.aten.convolution_backward(*arguments)[0], layout)

    operands = [Operand(y_shape if is_backward else x_shape, dtype), Operand(w_shape, dtype, layer.terms**-0.5)]
    window = f"{layer.taps}x{layer.taps}/{layer.stride}, {layer.groups} groups"
    name = f"{dtype} {'gradient' if is_backward else 'conv'} {layer.x_shape} to {layer.filters}, {window}, {layout}"
    return Problem(name, operands, call, in_torch)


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
    options = {"stride": stride, "padding": padding}

    def in_torch(torch, x):
        return _from_nchw(
            getattr(torch.nn.functional, f"{name}_pool2d")(_as_nchw(x, layout), window, **options), layout
        )

    def call(x):
        return getattr(ck, f"{name}_pool2d"), (x, window), {**options, "layout": layout}

    title = f"{dtype} {name} pool {shape}, {window}x{window}/{stride}, padding {padding}, {layout}"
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


def _laid_out(nhwc_shape, layout):
    return tuple(nhwc_shape["NHWC".index(letter)] for letter in layout)


def _as_nchw(x, layout):
    return x.permute(0, 3, 1, 2) if layout == "NHWC" else x


def _from_nchw(x, layout):
    return x.permute(0, 2, 3, 1) if layout == "NHWC" else x

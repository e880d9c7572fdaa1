"""The random calls on which the cost models are fitted.

A case is one line of text, such as `matmul f2 512 96 4096 mk,nk 1 none`: a family, and then the arguments of that
family's function below. The text alone rebuilds the call, so timings can be replayed on a machine with no GPU.
"""

import math
import random

import ckcupy as ck
from ckcupy.functions.dispatch import call_of
from ckcupy.ops.base import Argument
from ckcupy.runtime.dtypes import BF16, F16, F32, F64, I8, I32

TYPES = {"f2": F16, "bf": BF16, "f4": F32, "f8": F64, "i1": I8}
LEAST_MULTIPLY_ADDS, MOST_MULTIPLY_ADDS = 2**27, 2**36
MOST_ELEMENTS = 2**27


def matmul(array, dtype, m, n, k, layout, batch, epilogue):
    batches = (batch,) if batch > 1 else ()
    a = array((*batches, m, k), dtype) if layout[:2] == "mk" else array((*batches, k, m), dtype).swapaxes(-1, -2)
    b = array((*batches, k, n), dtype) if layout[3:] == "kn" else array((*batches, n, k), dtype).swapaxes(-1, -2)
    out = array((*batches, m, n), I32 if dtype == I8 else dtype)
    operands = (array((n,), out.dtype), array((m, n), out.dtype))
    formula = None if epilogue == "none" else getattr(ck.epilogues, epilogue)(*operands)
    return ck.matmul, (a, b), {"out": out, "epilogue": formula}


def conv2d(array, dtype, images, height, width, channels, filters, window, stride, groups, layout, direction):
    def in_layout(*nhwc_shape):
        return array(tuple(nhwc_shape["NHWC".index(letter)] for letter in layout), dtype)

    x, w = in_layout(images, height, width, channels), in_layout(filters, window, window, channels // groups)
    y = in_layout(images, math.ceil(height / stride), math.ceil(width / stride), filters)
    options = {"stride": stride, "padding": window // 2, "groups": groups, "layout": layout}
    if direction == "backward":
        return ck.conv2d_backward_data, (y, w, x.shape), {**options, "out": x}
    return ck.conv2d, (x, w), {**options, "out": y}


def reduce(array, dtype, op, outer, length, inner):
    x, out = array((outer, length, inner), dtype), array((outer, inner), dtype)
    return (ck.var, (x, 1), {"out": out}) if op == "var" else (ck.reduce, (x, op, 1), {"out": out})


def norm(array, dtype, function, outer, length, inner):
    x, out = (array((outer, length, inner), dtype) for _ in range(2))
    return getattr(ck, function), (x,), {"axis": 1, "out": out}


def permute(array, dtype, outer, rows, columns):
    source = array((outer, rows, columns), dtype).swapaxes(1, 2)
    return ck.copyto, (array(source.shape, dtype), source), {}


FAMILIES = {family.__name__: family for family in (matmul, conv2d, reduce, norm, permute)}


def argument_of(case, array):
    """Returns the case's argument, on arrays that `array(shape, dtype)` makes."""
    family, dtype, *words = case.split()
    fn, args, kwargs = FAMILIES[family](array, TYPES[dtype], *(int(x) if x.isdigit() else x for x in words))
    return Argument.of(call_of(fn, args, kwargs)[0])


def random_cases(kind, count, seed):
    """Returns cases of one of the `KINDS`. A family has several kinds, if its calls in real programs differ much."""
    (family, draw_one, _), draw, found = KINDS[kind], random.Random(f"{kind} {seed}"), {}
    while len(found) < count:
        if words := draw_one(draw):
            found[" ".join(map(str, (family, *words)))] = None
    return list(found)


def _length(draw, most):
    """Lengths are log-uniform. Three of four are rounded to a multiple of 8, as most programs' are."""
    length = round(most ** draw.random())
    return length if length < 8 or draw.random() < 0.25 else length // 8 * 8


def _draw_matmul(draw):
    """Most cases are large enough for the choice of instance to matter."""
    dtype = draw.choice(["f2"] * 12 + ["f4", "f4", "f8", "f8", "i1"])
    m, n, k = (_length(draw, 20000) for _ in range(3))
    batch = 1 if draw.random() < 0.85 else _length(draw, 256)
    layout = draw.choice(["mk,kn", "mk,nk", "km,kn", "km,nk"])
    epilogues = ["bias_add_relu", "add_add_fastgelu"] if (dtype, layout, batch) == ("f2", "mk,nk", 1) else []
    least = LEAST_MULTIPLY_ADDS if draw.random() < 0.97 else 0
    fits = least <= batch * m * n * k <= MOST_MULTIPLY_ADDS and batch * max(m * n, m * k, n * k) <= MOST_ELEMENTS
    return fits and (dtype, m, n, k, layout, batch, draw.choice(["none", "none", *epilogues]))


def _draw_thin_matmul(draw):
    """Draws a product with one short side, which streams its large operand from memory through few tiles."""
    dtype, thin = draw.choice(["f2"] * 4 + ["f4", "f8"]), 7 + _length(draw, 200)
    long, k = (500 + _length(draw, 40) * draw.randrange(250, 500) for _ in range(2))
    multiple = draw.choice([1, 8, 8])
    m, n, k = (x + -x % multiple for x in (*draw.sample([thin, long], 2), k))
    layout = draw.choice(["mk,kn", "mk,nk", "mk,kn", "mk,nk", "km,kn", "km,nk"])
    return long * k <= MOST_ELEMENTS and m * n * k >= LEAST_MULTIPLY_ADDS and (dtype, m, n, k, layout, 1, "none")


def _draw_round_matmul(draw):
    dtype = draw.choice(["f2"] * 9 + ["f4", "f8", "i1"])
    m, n, k = (draw.choice([2, 2, 3, 5, 7]) * 2 ** draw.randrange(4, 14) for _ in range(3))
    batch = 1 if draw.random() < 0.85 else 2 ** draw.randrange(1, 8)
    layout = draw.choice(["mk,kn", "mk,nk", "mk,nk", "km,kn"])
    epilogues = ["bias_add_relu", "add_add_fastgelu"] if (dtype, layout, batch) == ("f2", "mk,nk", 1) else []
    most = MOST_MULTIPLY_ADDS * (1 if dtype in ("f4", "f8") else 2)
    fits = 8 * LEAST_MULTIPLY_ADDS <= batch * m * n * k <= most and batch * max(m * n, m * k, n * k) <= MOST_ELEMENTS
    return fits and (dtype, m, n, k, layout, batch, draw.choice(["none", "none", *epilogues]))


def _draw_conv2d(draw):
    images, (height, width) = _length(draw, 256), (6 + _length(draw, 106) for _ in range(2))
    channels, filters = (8 * _length(draw, 256) - (draw.random() < 0.1) for _ in range(2))
    window, stride, is_depthwise = draw.choice([1, 3, 3, 5]), draw.choice([1, 1, 2]), draw.random() < 0.1
    filters, groups = (channels, channels) if is_depthwise else (filters, 1)
    layout, direction = draw.choice(["NHWC", "NHWC", "NCHW"]), draw.choice(["forward", "forward", "backward"])
    pixels, dtype = images * height * width, draw.choice(["f2"] * 7 + ["f4"])
    fits = 2**19 <= pixels * max(channels, filters) <= MOST_ELEMENTS
    fits &= pixels * channels * filters * window**2 // groups <= MOST_MULTIPLY_ADDS
    return fits and (dtype, images, height, width, channels, filters, window, stride, groups, layout, direction)


def _draw_layer(draw):
    """Draws a convolution as networks have them, whose channels double as its image halves."""
    stage, images = draw.randrange(5), 8 * _length(draw, 32)
    side, (channels, filters) = 112 >> stage, (draw.choice([32, 32, 64, 128]) << stage for _ in range(2))
    window, stride, groups = draw.choice([1, 3, 3]), draw.choice([1, 1, 2]), 1
    if window == 3 and draw.random() < 0.4:
        filters, groups = channels, channels // draw.choice([4, 8, 16, 32])
    direction, pixels = draw.choice(["forward", "forward", "backward"]), images * side**2
    fits = pixels * max(channels, filters) <= MOST_ELEMENTS
    fits &= pixels * channels * filters * window**2 // groups <= MOST_MULTIPLY_ADDS
    return fits and ("f2", images, side, side, channels, filters, window, stride, groups, "NHWC", direction)


def _draw_memory_bound(draw, *words, inner=None):
    shape = _length(draw, 2**20), _length(draw, 2**20), inner or _length(draw, 2**14)
    return 2**16 <= math.prod(shape) <= MOST_ELEMENTS and (draw.choice(["f2", "f4", "f4", "f8"]), *words, *shape)


def _draw_reduce(draw):
    return _draw_memory_bound(draw, draw.choice(["sum", "max", "norm2", "var"]), inner=draw.choice([1, None]))


def _draw_norm(draw):
    return _draw_memory_bound(draw, draw.choice(["softmax", "layer_norm", "rms_norm"]), inner=draw.choice([1, 1, None]))


def _draw_permute(draw):
    return _draw_memory_bound(draw, inner=_length(draw, draw.choice([16, 2**14])))


KINDS = {  # each has its family, its draw, and the number of cases that are timed
    "matmul": ("matmul", _draw_matmul, 400),
    "thin_matmul": ("matmul", _draw_thin_matmul, 200),
    "round_matmul": ("matmul", _draw_round_matmul, 100),
    "conv2d": ("conv2d", _draw_conv2d, 160),
    "layer": ("conv2d", _draw_layer, 80),
    "reduce": ("reduce", _draw_reduce, 120),
    "norm": ("norm", _draw_norm, 40),
    "permute": ("permute", _draw_permute, 100),
}
